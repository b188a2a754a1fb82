"""Reuse of a max-pooling's argmax over several training steps.

A step on a few hundred rows would search thousands of reviews, though it changes the filters so
little that most argmax windows stay the same. So every document is searched once, and the next
steps score only the windows that were found. Validation and prediction use an exact search.
"""

from typing import Any, cast

import torch
from torch import Tensor

from recutils.kernels.packed_tokens import PackedTokens
from recutils.nn.text_cnn import ReviewEncoder, Towers


class WindowCache:
    """One tower's argmax windows. ``documents`` has a row of review indices per user or item.

    ``row_counts`` has the number of training rows that read each document.
    """

    def __init__(
        self,
        towers: Towers,
        side: str,
        documents: Tensor,
        reviews: PackedTokens,
        row_counts: Tensor,
    ) -> None:
        self.towers, self.side, self.documents, self.reviews = towers, side, documents, reviews
        self.encoder = cast(ReviewEncoder, towers.encoders[side])
        filter_count, _, width = self.encoder.convolution.weight.shape
        options: dict[str, Any] = {"dtype": torch.int32, "device": documents.device}
        self.best_reviews = torch.empty(len(documents), filter_count, **options)
        self.words = torch.empty(len(documents), 2, filter_count, width, **options)
        self.weights = row_counts * documents.any(1)
        self.refresh()

    @torch.no_grad()
    def refresh(self) -> None:
        """Search with the current weights. The update is in place, as a CUDA graph requires."""
        embedding = self.towers.word_embedding
        found = self.encoder.find_windows(self.documents, self.reviews, embedding, rank_count=2)
        self.best_reviews.copy_(found.reviews[:, 0])
        self.words.copy_(found.words)
        if self.side in self.towers.norms:  # running statistics would lag behind the filters
            features = self.encoder.encode_windows(found.words[:, 0], embedding, found.scores[:, 0])
            norm: Any = self.towers.norms[self.side]
            norm.set_statistics(features, self.weights)

    def encode_documents(self, entities: Tensor, exclude: Tensor) -> Tensor:
        """Return the tower's outputs. The next best window replaces one from review ``exclude``."""
        entities = entities % len(self.documents)  # an unknown id's document is the last
        is_excluded = self.best_reviews.index_select(0, entities) == exclude[:, None]
        best, second_best = self.words.index_select(0, entities).unbind(1)
        words = torch.where(is_excluded[..., None], second_best, best)
        features = self.encoder.encode_windows(words, self.towers.word_embedding)
        return self.towers.project_features(self.side, features, has_text=words[:, 0].any(1))
