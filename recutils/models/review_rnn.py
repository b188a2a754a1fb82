"""A recurrent network over review text, one of the baselines of Liu & Wu's DeepFM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from recutils.core.interactions import Interactions, Side
from recutils.core.parameters import (
    DropoutRate,
    NonNegativeFloat,
    PositiveInt,
    Seed,
    Tokenizer,
    WordVectorSource,
)
from recutils.kernels import PADDING
from recutils.models.fields import FieldPredictor, Loader
from recutils.models.review import TargetReview
from recutils.nn.cuda_graph import run_branches
from recutils.nn.layers import build_mlp
from recutils.nn.pair_mlp import build_pair_mlp
from recutils.text.review_store import DocumentIndex, ReviewStore
from recutils.text.word_vectors import load_word_vectors

MAX_DOCUMENT_LENGTH = 5_000


class DocumentEmbedding(nn.Module):
    """For each right-padded document, the mean state of an LSTM over frozen word vectors."""

    def __init__(self, word_vectors: Tensor, size: int, document_count: int) -> None:
        super().__init__()
        self.word_embedding = nn.Embedding.from_pretrained(word_vectors)
        self.lstms = nn.ModuleList(
            nn.LSTM(word_vectors.shape[1], size, batch_first=True) for _ in range(document_count)
        )

    def forward(self, *documents: Tensor) -> Tensor:
        pairs = zip(self.lstms, documents, strict=True)
        branches = [partial(self._encode_document, *pair) for pair in pairs]
        return torch.stack(run_branches(branches, documents[0].device), dim=1)

    def _encode_document(self, lstm: nn.Module, tokens: Tensor) -> Tensor:
        states, _ = lstm(self.word_embedding(tokens))
        mask = (tokens != PADDING).unsqueeze(-1)
        return (states * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)


class RecurrentNetwork(nn.Module):
    """An MLP on the embeddings of one document, or of a user's and an item's."""

    def __init__(
        self, word_vectors: Tensor, size: int, document_count: int, dropout: float
    ) -> None:
        super().__init__()
        self.embedding = DocumentEmbedding(word_vectors, size, document_count)
        self.mlp = build_mlp([document_count * size, size], dropout)

    def forward(self, *documents: Tensor) -> Tensor:
        return self.mlp(self.embedding(*documents).flatten(1))

    def build_scorer(self, items: Tensor) -> Callable[[Tensor], Tensor]:
        """Return a function from users' fields to their scores for each of these items' fields."""
        score_users = build_pair_mlp(self.mlp, items.flatten(1))
        return lambda users: score_users(users.flatten(1))


@dataclass(kw_only=True, repr=False, eq=False)
class ReviewRNN(FieldPredictor):
    r"""An LSTM reads the words in order, and an MLP turns its mean state into a rating.

    One LSTM reads the user's other reviews and one the item's, giving :math:`h_u` and
    :math:`h_i`. The prediction is :math:`\mu + b_u + b_i + \mathrm{MLP}(h_u, h_i)`, trained on
    squared error. An unknown user or item has an empty document, whose state is zero.

    Parameters
    ----------
    target_review : str or bool
        As for ``DeepFM``. With ``"always"`` or ``True``, one LSTM reads the review being
        rated, as in the paper.
    max_words : int
        The words read in a document, at most 5,000. A user's or an item's document shares them
        equally among its latest ``max_reviews`` reviews, or among fewer if it has fewer.
    max_reviews : int
    state_size : int
        The width of the LSTM and of the MLP's hidden layer.
    word_vectors : str or path
        ``"word2vec"``, ``"glove"``, ``"random"`` or a file. They stay frozen.
    dropout, biases, tokenizer, epochs, patience, batch_size, learning_rate, device, random_state
        As for ``DeepFM``.
    """

    target_review: TargetReview = False
    max_words: PositiveInt = 80
    max_reviews: PositiveInt = 4
    state_size: PositiveInt = 32
    word_vectors: WordVectorSource = "word2vec"
    dropout: DropoutRate = 0.1
    biases: bool = True
    tokenizer: Tokenizer | None = None
    epochs: PositiveInt = 20
    patience: PositiveInt | None = 3
    batch_size: PositiveInt = 128
    learning_rate: NonNegativeFloat = 0.003
    device: str = "auto"
    random_state: Seed | None = 0

    _optimizer_class: ClassVar = torch.optim.Adam
    _inference_batch_size: ClassVar = 2**9

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        if not self.max_reviews <= self.max_words <= MAX_DOCUMENT_LENGTH:
            raise ValueError(
                f"max_words must be from max_reviews ({self.max_reviews}) to "
                f"{MAX_DOCUMENT_LENGTH:,}, not {self.max_words}."
            )

    def _fit_preprocessing(self, train: Interactions) -> None:
        super()._fit_preprocessing(train)
        self.word_vectors_ = load_word_vectors(
            self.word_vectors, self.store_, seed=self._get_seed()
        )

    def _build_network(self) -> nn.Module:
        vectors, count = torch.tensor(self.word_vectors_), 2 if self._uses_stored_reviews() else 1
        return RecurrentNetwork(vectors, self.state_size, count, self.dropout)

    def _build_inputs(self, rows: Interactions, training: bool) -> Sequence[Tensor]:
        return self._build_text_inputs(rows, training)

    def _build_review_loaders(self, store: ReviewStore) -> list[Loader]:
        return [
            lambda reviews: concatenate_review_prefixes(store, reviews[:, None], self.max_words)
        ]

    def _build_profile_loaders(self, side: Side) -> list[Loader]:
        table_size = self._get_id_index(side).table_size
        documents = self.store_.index_documents(side, table_size, self.max_reviews)
        # The model keeps this loader, and a lambda cannot be pickled.
        return [partial(load_documents, self.store_, documents, self.max_words)]


def load_documents(
    store: ReviewStore, index: DocumentIndex, length: int, entities: np.ndarray, exclude: np.ndarray
) -> np.ndarray:
    """Return the tokens of each entity's document, without its review in ``exclude``."""
    return concatenate_review_prefixes(store, index.select_reviews(entities, exclude), length)


def concatenate_review_prefixes(store: ReviewStore, reviews: np.ndarray, length: int) -> np.ndarray:
    """Join equal prefixes of each row's reviews, up to ``length`` tokens, and pad on the right."""
    offsets = store.offsets[reviews]
    lengths = store.offsets[reviews + 1] - offsets
    max_lengths = length // np.maximum(np.count_nonzero(lengths, axis=1, keepdims=True), 1)
    lengths = np.minimum(lengths, max_lengths)
    counts = lengths.ravel()
    shifts = np.repeat(offsets.ravel() - (counts.cumsum() - counts), counts)
    totals = lengths.sum(axis=1, keepdims=True)
    tokens = np.full((len(reviews), totals.max(initial=1)), PADDING, np.int64)
    tokens[np.arange(tokens.shape[1]) < totals] = store.tokens[np.arange(counts.sum()) + shifts]
    return tokens
