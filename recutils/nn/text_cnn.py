"""The text CNN that DeepCoNN and Deep-FRR share, with one tower for users and one for items."""

import torch
from torch import Tensor, nn

from recutils.kernels import PADDING, windows, windows_cpu
from recutils.kernels.packed_tokens import PackedTokens

RUNNING_ROW_COUNT = 512  # the running statistics' weight, so a short last batch changes them little


class ReviewEncoder(nn.Module):
    """Convolution over word vectors, ReLU, and each filter's maximum over a document.

    One window is centered on each word. A document without words gives zeros. ``per_review=True``
    takes the maximum over each review separately, and concatenates the results.
    """

    def __init__(self, vector_size: int, n_filters: int, width: int, per_review: bool) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(vector_size, n_filters, width)
        self.per_review = per_review

    def encode_dense(
        self, documents: Tensor, reviews: PackedTokens, embedding: nn.Embedding
    ) -> Tensor:
        """The reference: pad every review to one length, and run ``conv1d`` over them all."""
        positions = torch.arange(reviews.max_length, device=documents.device)
        tokens = reviews.gather_tokens(documents.reshape(-1, 1), positions)
        weight, bias = self.convolution.parameters()
        scores = nn.functional.conv1d(embedding(tokens).mT, weight, bias, padding="same")
        # After the ReLU, a window that is zeroed cannot exceed any other.
        features = (scores.relu() * (tokens != PADDING)[:, None]).max(2).values
        features = features.view(*documents.shape, -1)
        return features.flatten(1) if self.per_review else features.max(1).values

    def forward(self, documents: Tensor, reviews: PackedTokens, embedding: nn.Embedding) -> Tensor:
        """The same outputs and gradients, faster. ``documents`` is (batch, reviews) of indices."""
        groups, inverse = documents.reshape(-1, 1) if self.per_review else documents, None
        if self.per_review and documents.is_cpu:  # on a GPU, unique() synchronizes with the host
            distinct, inverse = documents.unique(return_inverse=True)
            groups = distinct[:, None]
        best = self.find_windows(groups, reviews, embedding)
        features = self.encode_windows(best.words[:, 0], embedding, best.scores[:, 0])
        if inverse is not None:
            features = nn.functional.embedding(inverse, features)
        return features.reshape(len(documents), -1)

    def find_windows(
        self, documents: Tensor, reviews: PackedTokens, embedding: nn.Embedding, rank_count: int = 1
    ) -> windows.Windows:
        """Return each filter's best window in each of a document's ``rank_count`` best reviews."""
        find = windows_cpu.find_windows if documents.is_cpu else windows.find_windows
        return find(documents, reviews, embedding.weight, self.convolution.weight, rank_count)

    def encode_windows(
        self, words: Tensor, embedding: nn.Embedding, scores: Tensor | None = None
    ) -> Tensor:
        """Apply each filter and the ReLU to one window. Without a window, relu(-inf) is 0."""
        filters, bias = self.convolution.parameters()
        if words.is_cpu:
            scores = windows_cpu.ScoreWindows.apply(words, embedding.weight, filters, scores)
        else:
            scores = windows.score_windows(words, embedding.weight, filters)
        return torch.relu(scores + bias)


class Towers(nn.Module):
    """Maps a user's or an item's document to ``size`` values. The sides share only word vectors.

    ``review_count`` is the number of reviews that are pooled separately and concatenated.
    ``None`` takes one maximum over the whole document. ``linear`` omits the dense layer's ReLU.
    """

    def __init__(
        self,
        word_embedding: nn.Embedding,
        n_filters: int,
        width: int,
        review_count: int | None,
        size: int,
        dropout: float,
        standardize: bool,
        linear: bool = False,
    ) -> None:
        super().__init__()
        self.word_embedding, self.size = word_embedding, size
        self.encoders, self.norms, self.dense = nn.ModuleDict(), nn.ModuleDict(), nn.ModuleDict()
        feature_count = n_filters * (review_count or 1)
        for side in ("user", "item"):
            self.encoders[side] = ReviewEncoder(
                word_embedding.embedding_dim, n_filters, width, per_review=review_count is not None
            )
            if standardize:
                self.norms[side] = MaskedBatchNorm(feature_count, affine=False)
            self.dense[side] = nn.Sequential(
                nn.Dropout(dropout),
                nn.Linear(feature_count, size),
                nn.Identity() if linear else nn.ReLU(),
                nn.Dropout(dropout),
            )

    def forward(self, side: str, documents: Tensor, reviews: PackedTokens) -> Tensor:
        """Map review indices, (batch, reviews), to (batch, size)."""
        features = self.encoders[side](documents, reviews, self.word_embedding)
        return self.project_features(side, features, has_text=documents.any(1))

    def project_features(self, side: str, features: Tensor, has_text: Tensor) -> Tensor:
        """Apply the layers that follow the pooling."""
        if side in self.norms:
            features = self.norms[side](features, mask=has_text)
        return self.dense[side](features)


class MaskedBatchNorm(nn.BatchNorm1d):
    """Batch normalization over the rows in ``mask``. The other rows get the mean, zero.

    A maximum over hundreds of windows is large for every document, and its variance between
    documents is small. After training this layer is linear, so the dense layer that follows could
    absorb it: it changes how fast the model learns, not what it can express.
    """

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        if not features.is_cpu:
            return self.normalize_padded(features, mask)
        rows = mask.nonzero().squeeze(1)
        normalized = nn.functional.batch_norm(
            features.index_select(0, rows),
            self.running_mean,
            self.running_var,
            training=self.training and len(rows) > 1,
            momentum=len(rows) / (len(rows) + RUNNING_ROW_COUNT),
        )
        return torch.zeros_like(features).index_copy(0, rows, normalized)

    def set_statistics(self, features: Tensor, weights: Tensor) -> None:
        """Replace the running statistics by the weighted mean and variance of ``features``."""
        assert self.running_mean is not None and self.running_var is not None
        weights = (weights / weights.sum().clamp(min=1)).to(features.dtype)
        self.running_mean.copy_(weights @ features)
        self.running_var.copy_(weights @ (features - self.running_mean).square())

    def normalize_padded(self, features: Tensor, mask: Tensor) -> Tensor:
        """The GPU version. It avoids ``nonzero``, which synchronizes with the host."""
        mean, variance = self.running_mean, self.running_var
        assert mean is not None and variance is not None
        if self.training:
            count = mask.sum().to(features.dtype)
            is_valid, weights = count > 1, mask[:, None] / count.clamp(min=1)
            batch_mean = (features * weights).sum(0)
            batch_var = ((features - batch_mean).square() * weights).sum(0)
            with torch.no_grad():
                momentum = is_valid * count / (count + RUNNING_ROW_COUNT)
                mean.lerp_(batch_mean, momentum)
                variance.lerp_(batch_var * count / (count - 1).clamp(min=1), momentum)
            mean, variance = batch_mean.where(is_valid, mean), batch_var.where(is_valid, variance)
        return (features - mean) * (variance + self.eps).rsqrt() * mask[:, None]
