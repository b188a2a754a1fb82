"""The base of the networks that read reviews: the corpus, and the ``target_review`` protocols."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pandas as pd
from torch import Tensor

from recutils.core.interactions import Interactions
from recutils.core.parameters import Tokenizer, validate_value
from recutils.models.base import InputSpec
from recutils.models.model_file import SavedState
from recutils.models.neural import NeuralPredictor
from recutils.text.reuse import get_or_compute, hash_arrays, hash_texts
from recutils.text.review_store import EMPTY, ReviewStore
from recutils.text.tokens import tokenize

TargetReview = Literal["masked", "training", "always"] | bool


def parse_target_review(value: TargetReview) -> str:
    """Return the protocol that ``value`` names. ``False`` is "masked", and ``True`` "always"."""
    validate_value("target_review", value, TargetReview)
    return value if isinstance(value, str) else "always" if value else "masked"


class ReviewPredictor(NeuralPredictor):
    """Keeps the tokenized reviews in ``store_``, which grows after training and in ``_fold_in``.

    A subclass implements ``_index_reviews``. If it has word vectors, they are ``word_vectors_``,
    and initialize a module called ``word_embedding``.
    """

    target_review: TargetReview = "masked"
    tokenizer: Tokenizer | None = None

    word_vectors_: np.ndarray

    def _index_reviews(self) -> None:
        """Rebuild what is derived from ``store_`` and the ids, so ``predict`` mutates nothing."""
        raise NotImplementedError(f"{type(self).__name__} must implement _index_reviews.")

    def _get_min_word_count(self, review_count: int) -> int:
        return 2

    def _uses_text(self) -> bool:
        return True

    def _uses_stored_reviews(self) -> bool:
        """Whether predictions read ``store_``'s reviews, and not only its vocabulary."""
        return self._uses_text()

    def get_input_spec(self) -> InputSpec:
        if not self._uses_text():
            return InputSpec()
        return InputSpec(uses_text=True, target_review=parse_target_review(self.target_review))

    def _fit(self, train: Interactions, valid: Interactions | None) -> None:
        super()._fit(train, valid)
        if self._uses_stored_reviews():  # add the reviews that were held out for validation
            self._add_reviews(train[self.store_.find_reviews(train.users, train.items) == EMPTY])

    def _fit_preprocessing(self, train: Interactions) -> None:
        super()._fit_preprocessing(train)
        if train.texts is None:
            return
        texts, timestamps = train.texts, train.text_timestamps
        min_count = self._get_min_word_count(len(train))
        arrays = [x for x in (train.users, train.items, timestamps) if x is not None]
        self.store_: ReviewStore = self._get_or_tokenize(
            (hash_texts(texts), hash_arrays(*arrays), min_count),
            lambda: ReviewStore.from_texts(
                texts, train.users, train.items, self._tokenizer, min_count, timestamps
            ),
        )

    def _initialize_network(self) -> None:
        super()._initialize_network()
        if self._uses_stored_reviews():
            self._index_reviews()

    def _fold_in(self, changed: Interactions, items: pd.DataFrame | None) -> None:
        super()._fold_in(changed, items)
        if self._uses_stored_reviews():
            self._add_reviews(changed.drop_blank_texts())

    def _add_reviews(self, rows: Interactions) -> None:
        self.store_ = self._extend_store(rows)
        self._index_reviews()

    def _extend_store(self, rows: Interactions) -> ReviewStore:
        assert rows.texts is not None
        return self.store_.with_texts(
            rows.texts, rows.users, rows.items, self._tokenizer, rows.text_timestamps
        )

    def _find_target_reviews(self, rows: Interactions, training: bool) -> np.ndarray:
        """Return the review to exclude from each row's documents, or ``EMPTY`` for none."""
        spec = self.get_input_spec()
        if not spec.uses_text or (training and spec.target_review == "training"):
            return np.full(len(rows), EMPTY)
        return self.store_.find_reviews(rows.users, rows.items)

    def _get_or_tokenize(self, key: tuple, build_store: Callable[[], ReviewStore]) -> ReviewStore:
        """Cache only the default tokenizer's result: another may have mutable state."""
        return get_or_compute(key, build_store) if self._tokenizer is tokenize else build_store()

    @property
    def _tokenizer(self) -> Tokenizer:
        return self.tokenizer or tokenize

    def _get_saved_state(self) -> SavedState:
        state = super()._get_saved_state()
        for name, weight in self._get_word_embedding_weights().items():
            if np.array_equal(weight.cpu().numpy(), self.word_vectors_):  # do not store them twice
                del state.attributes["network_"][name]
        return state

    def _load_weights(self, weights: dict[str, Tensor]) -> None:
        super()._load_weights(self._get_word_embedding_weights() | weights)

    def _get_word_embedding_weights(self) -> dict[str, Tensor]:
        weights = self.network_.state_dict().items()
        return {name: weight for name, weight in weights if name.endswith("word_embedding.weight")}
