"""The base of DeepFM, Wide & Deep and the RNN: networks that embed their input as fields."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from recutils.core.ids import UNKNOWN
from recutils.core.interactions import SIDES, Interactions, Side
from recutils.models.model_file import SavedState
from recutils.models.neural import NetworkScorer
from recutils.models.review import ReviewPredictor
from recutils.text.reuse import hash_texts
from recutils.text.review_store import ReviewStore

MAX_RESIDENT_VALUES = 2**27  # 512 MB of GPU memory for each input

#: Maps arrays of indices, one entry per row, to one input of the network.
type Loader = Callable[..., np.ndarray]


@dataclass(frozen=True)
class LazyTensor:
    """The tensor ``loader(*indices)``, materialized one batch at a time."""

    loader: Loader
    indices: Sequence[np.ndarray]
    device: torch.device

    def index_select(self, dim: int, rows: Tensor) -> Tensor:
        return self._load_rows(rows.cpu().numpy())

    def split(self, size: int) -> Iterator[Tensor]:
        return (self._load_rows(slice(n, n + size)) for n in range(0, len(self.indices[0]), size))

    def materialize_if_small(self) -> "Tensor | LazyTensor":
        value_count = len(self.indices[0]) * self._load_rows(slice(256)).shape[1]
        return self._load_rows(slice(None)) if value_count <= MAX_RESIDENT_VALUES else self

    def _load_rows(self, rows: np.ndarray | slice) -> Tensor:
        return torch.from_numpy(self.loader(*(x[rows] for x in self.indices))).to(self.device)


class FieldPredictor(ReviewPredictor):
    """A network that embeds each part of its input as a field, then scores the fields.

    The text is the user's and the item's other reviews or, under the "always" protocol, only the
    review being rated. The network has ``embedding`` and ``build_scorer``, and the fields of an
    unknown user or item are zero.
    """

    _inference_batch_size: ClassVar = 2**11
    _use_cuda_graph: ClassVar = True

    def _build_review_loaders(self, store: ReviewStore) -> list[Loader]:
        """Return, for each text input, a function of review indices in ``store``."""
        raise NotImplementedError

    def _build_profile_loaders(self, side: Side) -> list[Loader]:
        """Return, for each text input, a function of entities and of the reviews to exclude."""
        raise NotImplementedError

    def _get_min_word_count(self, review_count: int) -> int:
        # Rarer words overfit, so the features of training reviews would differ from new ones'.
        return min(5, 1 + review_count // 250)

    def _uses_stored_reviews(self) -> bool:
        return self._uses_text() and not self.get_input_spec().reads_target_review

    def _uses_biases(self) -> bool:
        # Fitted to a user's one rating, a bias absorbs what the target review should explain.
        return self.biases and not self.get_input_spec().reads_target_review

    def _fit_preprocessing(self, train: Interactions) -> None:
        super()._fit_preprocessing(train)
        if self._uses_text() and len(self.store_.vocabulary) <= 2:
            raise ValueError(
                "The 'text' column has no two words that occur "
                f"{self._get_min_word_count(len(train))} or more times, so {type(self).__name__} "
                "has nothing to learn from it. Use a model of ids alone, such as MF()."
            )

    def _reset_fitted_state(self) -> None:
        super()._reset_fitted_state()
        self._profile_loaders: dict[Side, list[Loader]] = {}

    def _index_reviews(self) -> None:
        self._profile_loaders = {side: self._build_profile_loaders(side) for side in SIDES}

    def _build_text_inputs(self, rows: Interactions, training: bool) -> list[Any]:
        inputs = []
        if self._uses_stored_reviews():
            target_reviews = self._find_target_reviews(rows, training)
            for side, loaders in self._profile_loaders.items():
                indices = rows.get_indices(side), target_reviews
                inputs += [LazyTensor(loader, indices, self._device) for loader in loaders]
        elif self._uses_text():
            store = self.store_ if training else self._tokenize_target_reviews(rows)
            loaders = self._build_review_loaders(store)
            inputs = [LazyTensor(loader, [store.reviews], self._device) for loader in loaders]
        # A batch is loaded on the host, which would synchronize with a GPU at every step.
        return inputs if self._device.type == "cpu" else [x.materialize_if_small() for x in inputs]

    def _tokenize_target_reviews(self, rows: Interactions) -> ReviewStore:
        """Return a store of only these rows' texts, in the training vocabulary."""
        assert rows.texts is not None
        texts, vocabulary, ids = rows.texts, self.store_.vocabulary, np.zeros(len(rows), np.int64)
        empty = ReviewStore.from_vocabulary(vocabulary)
        return self._get_or_tokenize(
            (hash_texts(texts), hash_texts(vocabulary.words)),
            lambda: empty.with_texts(texts, ids, ids, self._tokenizer),
        )

    def _build_network_scorer(self) -> NetworkScorer:
        """Embed each user and item once. Each has zeros in the other's fields, so the two add."""
        items = np.arange(len(self.items_))
        score_users = self.network_.build_scorer(
            self._embed_pairs(np.full(len(items), UNKNOWN), items)
        )
        return lambda users: score_users(self._embed_pairs(users, np.full(len(users), UNKNOWN)))

    def _embed_pairs(self, users: np.ndarray, items: np.ndarray) -> Tensor:
        inputs = self._build_inputs(Interactions.from_pairs(users, items), training=False)
        return self._run_in_batches(self.network_.embedding, inputs)

    def _get_saved_state(self) -> SavedState:
        state = super()._get_saved_state()
        if self.get_input_spec().reads_target_review:  # predictions then read no training review
            state.attributes["store_"] = ReviewStore.from_vocabulary(self.store_.vocabulary)
        return state
