"""The base of DeepCoNN and Deep-FRR: documents, their encoding, and cached profiles."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from recutils.core.ids import pad_rows
from recutils.core.interactions import SIDES, Interactions, Side
from recutils.core.parameters import WordVectorSource
from recutils.kernels import PADDING
from recutils.kernels.packed_tokens import PackedTokens
from recutils.models.review import ReviewPredictor
from recutils.nn.cuda_graph import run_branches
from recutils.nn.text_cnn import Towers
from recutils.nn.window_cache import WindowCache
from recutils.text.review_store import EMPTY, DocumentIndex, ReviewStore
from recutils.text.word_vectors import load_word_vectors

TOKENS_PER_BATCH = 2**21  # bounds memory when encoding outside training


class TextCNNPredictor(ReviewPredictor):
    """A model that encodes a user's reviews and an item's with one tower each.

    Its network has ``towers``, and scores user indices, item indices and the towers' two outputs.
    After training, every user and item is encoded once, so ``predict`` runs no convolution.
    """

    word_vectors: WordVectorSource
    fine_tune: bool
    max_reviews: int
    max_words: int
    n_filters: int
    width: int
    n_factors: int
    dropout: float
    standardize: bool
    search_interval: int | None
    per_review: bool = False

    _reviews: PackedTokens | None = None
    _window_caches: dict[Side, WindowCache] | None = None  # only while training
    _default_batch_size: ClassVar = 768
    _max_step_count: ClassVar = 64
    _use_cuda_graph: ClassVar = True

    def _fit_preprocessing(self, train: Interactions) -> None:
        super()._fit_preprocessing(train)
        if self._uses_text():
            seed = self._get_seed()
            self.word_vectors_ = load_word_vectors(self.word_vectors, self.store_, seed=seed)

    def _build_towers(self, linear: bool = False) -> Towers:
        word_embedding = nn.Embedding.from_pretrained(
            torch.tensor(self.word_vectors_), freeze=not self.fine_tune, padding_idx=PADDING
        )
        return Towers(
            word_embedding,
            self.n_filters,
            self.width,
            self.max_reviews if self.per_review else None,
            self.n_factors,
            self.dropout,
            self.standardize,
            linear,
        )

    def _reset_fitted_state(self) -> None:
        super()._reset_fitted_state()
        self._reviews = None
        self._documents: dict[Side, DocumentIndex] = {}

    def _index_reviews(self) -> None:
        self._reviews, self._documents = self._pack_reviews(self.store_), {}
        for side, table_size in zip(SIDES, self._table_sizes, strict=True):
            table = self.store_.index_documents(side, table_size, self.max_reviews).table
            self._documents[side] = DocumentIndex(self._to_tensor(table))

    def _pack_reviews(self, store: ReviewStore) -> PackedTokens:
        lengths = np.minimum(np.diff(store.offsets), self.max_words)
        return PackedTokens(*map(self._to_tensor, (store.tokens, store.offsets[:-1], lengths)))

    def _train_network(self, train: Interactions, valid: Interactions | None) -> None:
        # The other two cases have no one document per user or item to search.
        is_cacheable = not (self.per_review or self.get_input_spec().reads_target_review)
        if self._reviews is not None and self.search_interval is not None and is_cacheable:
            self._window_caches = {}
            for side, table_size in zip(SIDES, self._table_sizes, strict=True):
                documents = self._documents[side].table[:, :-1].long()
                counts = self._to_tensor(np.bincount(train.get_indices(side), minlength=table_size))
                cache = WindowCache(self.network_.towers, side, documents, self._reviews, counts)
                self._window_caches[side] = cache
        try:
            super()._train_network(train, valid)
        finally:
            self._window_caches = None

    def _wrap_epoch(self, batches: Iterable[Tensor], step_count: int) -> Iterator[Tensor]:
        """Refresh the cached windows at equal intervals, and before validation."""
        caches = (self._window_caches or {}).values()
        interval = math.ceil(step_count / math.ceil(step_count / (self.search_interval or 1)))
        for step, batch in enumerate(batches):
            for cache in caches if step % interval == 0 else ():
                cache.refresh()
            yield batch
        for cache in caches:
            cache.refresh()

    def _build_inputs(self, rows: Interactions, training: bool) -> Sequence[Tensor]:
        target_reviews = self._to_tensor(self._find_target_reviews(rows, training))
        return *super()._build_inputs(rows, training), target_reviews

    def _encode_documents(
        self, side: Side, entities: Tensor, target_reviews: Tensor, reviews: PackedTokens | None
    ) -> Tensor:
        """Return one tower's output for each entity. Documents are assembled only here."""
        if reviews is None:
            return torch.zeros(len(entities), 0, device=entities.device)
        if self._window_caches:
            return self._window_caches[side].encode_documents(entities, target_reviews)
        protocol = self.get_input_spec().target_review
        # In this case every target review is EMPTY, so skip the cost of excluding it.
        exclude = None if self.network_.training and protocol == "training" else target_reviews
        documents = self._documents[side].select_reviews(entities, exclude).long()
        if protocol == "always":
            documents = torch.column_stack([target_reviews, documents[:, :-1]])
        return self.network_.towers(side, documents, reviews)

    def _compute_loss(self, inputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        users, items, target_reviews = inputs
        towers = [
            partial(self._encode_documents, side, entities, target_reviews, self._reviews)
            for side, entities in zip(SIDES, (users, items), strict=True)
        ]
        return super()._compute_loss([users, items, *run_branches(towers, users.device)], targets)

    @torch.no_grad()
    def _encode_distinct_documents(
        self, side: Side, entities: Tensor, target_reviews: Tensor, reviews: PackedTokens | None
    ) -> Tensor:
        """Compute ``_encode_documents`` in batches, once for each distinct document."""
        keys, inverse = ((target_reviews << 32) + entities + 1).unique(return_inverse=True)
        batches = keys.split(max(1, TOKENS_PER_BATCH // (self.max_reviews * self.max_words)))
        outputs = [self._encode_documents(side, x % 2**32 - 1, x >> 32, reviews) for x in batches]
        return torch.cat(outputs)[inverse]

    def _build_pair_scorer(self, pairs: Interactions) -> Callable[[], np.ndarray]:
        users, items, target_reviews = self._build_inputs(pairs, training=False)
        reviews = self._reviews
        if self.get_input_spec().reads_target_review:  # these reviews enter no other document
            store = self._extend_store(pairs)
            reviews = self._pack_reviews(store)
            target_reviews = self._to_tensor(store.reviews[-len(pairs) :])

        def score_pairs() -> np.ndarray:
            user_outputs = self._encode_distinct_documents("user", users, target_reviews, reviews)
            item_outputs = self._encode_distinct_documents("item", items, target_reviews, reviews)
            inputs = [users, items, user_outputs, item_outputs]
            return self._run_in_batches(self.network_, inputs).cpu().numpy()

        return score_pairs

    def _score_pairs(self, pairs: Interactions) -> np.ndarray:
        if not self._uses_text() or self.get_input_spec().reads_target_review:
            return super()._score_pairs(pairs)
        scores = self._score_profiles(pairs)
        is_reviewed = self.store_.find_reviews(pairs.users, pairs.items) != EMPTY
        if is_reviewed.any():  # the profiles include these pairs' target reviews
            scores[is_reviewed] = super()._score_pairs(pairs[is_reviewed])
        return scores

    def _score_profiles(self, pairs: Interactions) -> np.ndarray:
        scores = []
        for start in range(0, len(pairs), self._inference_batch_size):
            batch = pairs[start : start + self._inference_batch_size]
            profiles = self.profiles_["user"][batch.users], self.profiles_["item"][batch.items]
            inputs = [self._to_tensor(array) for array in (batch.users, batch.items, *profiles)]
            scores.append(self._run_in_batches(self.network_, inputs).cpu().numpy())
        return np.concatenate(scores) + self._score_biases(pairs)

    def _add_reviews(self, rows: Interactions) -> None:
        """Also encode every profile that is new or has changed."""
        super()._add_reviews(rows)
        previous, self.profiles_ = getattr(self, "profiles_", {}), {}
        for side, table_size in zip(SIDES, self._table_sizes, strict=True):
            cached = previous[side][:-1] if previous else np.zeros((0, self.n_factors), np.float32)
            stale = np.union1d(rows.get_indices(side), np.arange(len(cached), table_size))
            entities = self._to_tensor(stale)
            no_targets = torch.full_like(entities, EMPTY)
            encoded = self._encode_distinct_documents(side, entities, no_targets, self._reviews)
            self.profiles_[side] = pad_rows(cached, table_size)
            self.profiles_[side][stale] = encoded.cpu().numpy()
