"""Variable-length reviews in one flat tensor."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor


@dataclass(frozen=True)
class PackedTokens:
    """Review ``r`` is ``tokens[offsets[r] : offsets[r] + lengths[r]]``."""

    tokens: Tensor
    offsets: Tensor
    lengths: Tensor

    @property
    def arrays(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.tokens, self.offsets, self.lengths

    @cached_property
    def max_length(self) -> int:
        """The length to pad to. It is cached because reading it synchronizes with a GPU."""
        return max(1, int(self.lengths.max()))

    def gather_tokens(self, reviews: Tensor, positions: Tensor) -> Tensor:
        """Return each review's token at each position, or padding outside it. Shapes broadcast."""
        is_inside = (positions >= 0) & (positions < self.lengths[reviews])
        if not len(self.tokens):
            return is_inside.to(self.tokens.dtype)
        return self.tokens[(self.offsets[reviews] + positions) * is_inside] * is_inside
