"""An MLP on every pair of a user and an item, which is what ``recommend`` spends its time on."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

CPU_BLOCK_VALUES = 2**18  # one block's activations stay in the cache
GPU_BLOCK_VALUES = 2**24


def build_pair_mlp(layers: Iterable[Callable], items: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function from ``users`` to the (users, items) outputs for ``users[u] + items[i]``.

    The first layer is linear, so it runs once per user and once per item, not once per pair. The
    last layer has one output. Dropout is skipped. Call it without gradients.
    """
    first, *others = (x for x in layers if not isinstance(x, nn.Dropout | nn.Flatten))
    assert isinstance(first, nn.Linear)
    item_terms = first(items)
    pair_count = max(
        1, (CPU_BLOCK_VALUES if items.is_cpu else GPU_BLOCK_VALUES) // len(first.weight)
    )

    def score_block(values: Tensor) -> Tensor:
        for layer in others:
            values = layer(values)
        return values[..., 0]

    def score_users(users: Tensor) -> Tensor:
        user_terms = (users @ first.weight.T)[:, None]
        rows = [
            torch.cat([score_block(block + terms) for terms in item_terms.split(pair_count)], dim=1)
            for block in user_terms.split(max(1, pair_count // len(items)))
        ]
        return torch.cat(rows)

    return score_users
