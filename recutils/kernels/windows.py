"""Convolution and max-pooling in two steps: find each filter's best window, then score only it.

The search needs no gradient, so the backward pass touches one window per filter and document.
These functions are plain torch. Their shapes do not depend on the values in a tensor, so a GPU
never synchronizes with the host. ``windows_cpu`` has faster ones for a CPU.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from recutils.kernels import PADDING
from recutils.kernels.packed_tokens import PackedTokens

SCORES_PER_BLOCK = 2**26  # 256 MB


class Windows(NamedTuple):
    """For each document and filter, the best window of its best review, then of the next.

    Where a document has too few non-empty reviews, the score is -inf and the words are padding.
    """

    scores: Tensor  # (documents, ranks, filters)
    reviews: Tensor  # (documents, ranks, filters)
    words: Tensor  # (documents, ranks, filters, width)


@torch.no_grad()
def find_windows(
    documents: Tensor, reviews: PackedTokens, vectors: Tensor, filters: Tensor, rank_count: int
) -> Windows:
    """Search each row of review indices. ``filters`` is (filters, vector size, width).

    ``rank_count`` is 1 or 2. A tie goes to the earliest window.
    """
    filter_count, _, width = filters.shape
    documents = nn.functional.pad(documents, (0, rank_count - 1))  # so that every rank exists
    positions = torch.arange(reviews.max_length, device=documents.device)
    shifts = torch.arange(width, device=documents.device) - (width - 1) // 2
    block_size = SCORES_PER_BLOCK // (documents.shape[1] * reviews.max_length * filter_count)
    results = []
    for block in documents.split(max(1, block_size)):
        tokens = reviews.gather_tokens(block.reshape(-1, 1), positions)
        scores = nn.functional.conv1d(vectors[tokens].mT, filters, padding="same")
        scores, centers = scores.masked_fill_((tokens == PADDING)[:, None], -torch.inf).max(2)
        scores, centers = scores.unflatten(0, block.shape), centers.unflatten(0, block.shape)
        scores, order = (
            x[:, :rank_count] for x in scores.sort(dim=1, descending=True, stable=True)
        )
        sources = block[..., None].expand_as(centers).gather(1, order)
        words = reviews.gather_tokens(
            sources[..., None], centers.gather(1, order)[..., None] + shifts
        )
        results.append((scores, sources * scores.isfinite(), words))
    return Windows(*map(torch.cat, zip(*results, strict=True)))


def score_windows(words: Tensor, vectors: Tensor, filters: Tensor) -> Tensor:
    """Map (documents, filters, width) words to each filter's score, or -inf for no window."""
    inputs = nn.functional.embedding(words, vectors, padding_idx=PADDING)
    scores = torch.einsum("nfkd,fdk->nf", inputs, filters)
    return scores.masked_fill(words[..., (words.shape[2] - 1) // 2] == PADDING, -torch.inf)
