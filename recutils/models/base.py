"""The base classes: input validation, id indexes, prediction, top-n lists and ``with_history``."""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from recutils.core.columns import (
    get_texts,
    get_timestamps,
    get_unix_seconds,
    has_text,
    require_columns,
    validate_ratings,
)
from recutils.core.history import merge_history
from recutils.core.ids import UNKNOWN, IdIndex, PairSet
from recutils.core.interactions import Interactions, RatingScaler, Side, has_duplicates
from recutils.core.parameters import PositiveInt, validate_parameters, validate_value
from recutils.core.ranking import compute_ndcg_and_recall, select_top_k
from recutils.core.side_data import add_side_data_ids
from recutils.data import drop_duplicates
from recutils.models.model_file import SavedState, write_model_file

SECONDS_PER_DAY = 86_400
VALIDATION_FRACTION = 0.1
SCORES_PER_BLOCK = 2**18  # bounds recommend's memory, whatever the number of users
LEAKAGE_LABELS = {"training": "trains on the target review", "always": "reads the target review"}

#: Maps the indices of some users to a (users, items) array of scores.
type ItemScorer = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class InputSpec:
    """What a model reads besides ``user`` and ``item``."""

    requires_ratings: bool = True
    uses_text: bool = False  # in fit and with_history
    uses_time: bool = False  # in predict too
    target_review: str = "masked"  # or a key of LEAKAGE_LABELS

    @property
    def reads_target_review(self) -> bool:
        """Whether ``predict`` reads the review being rated, as only a paper's protocol may."""
        return self.target_review == "always"

    @property
    def leakage_label(self) -> str | None:
        """What ``compare`` prints beside a model that follows a leaky protocol."""
        return LEAKAGE_LABELS.get(self.target_review)


class Recommender(BaseEstimator):
    """The base of every model: a scikit-learn estimator on ``user`` and ``item`` columns.

    Subclass :class:`RatingPredictor` or :class:`Ranker`, and implement ``_fit``, ``_score_pairs``
    and ``_fold_in``. Store what is learned in attributes that end in ``_``, which ``save`` writes.
    """

    def _fit(self, train: Interactions, valid: Interactions | None) -> None:
        """Learn from ``train``. ``valid`` may select hyperparameters, but is never trained on."""
        raise NotImplementedError(f"{type(self).__name__} must implement _fit.")

    def _score_pairs(self, pairs: Interactions) -> np.ndarray:
        """Return one score per pair. An index may be ``UNKNOWN``."""
        raise NotImplementedError(f"{type(self).__name__} must implement _score_pairs.")

    def _fold_in(self, changed: Interactions, items: pd.DataFrame | None) -> None:
        """Update a copy whose ``users_``, ``items_`` and ``interactions_`` include ``changed``.

        Each row has its pair's latest rating. A blank text leaves the stored review unchanged.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement _fold_in.")

    def _build_item_scorer(self) -> ItemScorer:
        """Return the function that ``recommend`` ranks by. Override it to be faster."""
        return lambda users: self._score_all_pairs(users, np.arange(len(self.items_)))

    def get_input_spec(self) -> InputSpec:
        """Return which columns the model reads, and whether its protocol leaks."""
        return InputSpec()

    def fit(self, X: pd.DataFrame, y: Any = None, *, valid: pd.DataFrame | None = None) -> Self:
        """Learn from ratings, discarding any earlier fit.

        Parameters
        ----------
        X : DataFrame
            ``user``, ``item``, ``rating``, and ``text`` for a model of reviews. Of two rows for
            one user and item, the latest is kept.
        y : array, optional
            The ratings, in place of ``X["rating"]``.
        valid : DataFrame, optional
            Rows on which to choose regularization or the best epoch; never trained on. Without
            them, a model that has such a choice holds out a tenth of ``X``. ``recommend`` skips
            their items.
        """
        self._reset_fitted_state()
        self._validate_parameters()
        try:
            train = self._encode_training_rows(X, y)
            self._fit(train, None if valid is None else self._encode_validation_rows(valid))
            self.valid_pairs_ = None if valid is None else PairSet.from_frame(valid)
        except BaseException:
            self._reset_fitted_state()  # a partially fitted model must not predict
            raise
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """One finite value for each row's ``user`` and ``item``.

        A rating model's values are ratings, inside the training range.
        """
        check_is_fitted(self)
        pairs = self._encode_pairs(X, "X")
        return self._convert_scores(self._score_pairs(pairs)) if len(pairs) else np.empty(0)

    def score(self, X: pd.DataFrame, y: Any = None) -> float:
        """What scikit-learn's searches maximize: minus the RMSE, or a ranker's NDCG at 10."""
        raise NotImplementedError("Subclass RatingPredictor or Ranker, which implement score.")

    def recommend(self, users: Any, n: int = 10) -> pd.DataFrame:
        """The ``n`` best items that each user has not rated, as ``user``, ``item``, ``score``.

        ``users`` is one id or many. Items are ranked before scores are clipped to the scale.
        An item that the user has in the training rows, in ``valid`` or in a history is skipped.
        """
        check_is_fitted(self)
        validate_value("n", n, PositiveInt)
        self._check_can_rank()
        requested, _ = IdIndex.from_ids(
            list(users) if pd.api.types.is_list_like(users) else [users]
        )
        indices, n = self.users_.get_indices(requested.ids), min(int(n), len(self.items_))
        is_seen, score_items = self._build_seen_mask(requested), self._build_item_scorer()
        items, scores = np.empty((len(indices), n), np.int64), np.empty((len(indices), n))
        block_size = max(1, SCORES_PER_BLOCK // len(self.items_))
        for start in range(0, len(indices), block_size):
            block = slice(start, start + block_size)
            item_scores = score_items(indices[block])
            item_scores[is_seen[block].nonzero()] = -np.inf
            items[block], scores[block] = select_top_k(item_scores, n)
        is_unseen = scores != -np.inf
        return pd.DataFrame(
            {
                "user": requested.ids[is_unseen.nonzero()[0]],
                "item": self.items_.ids[items[is_unseen]],
                "score": self._convert_scores(scores[is_unseen]),
            }
        )

    def with_history(
        self, rows: pd.DataFrame | None = None, items: pd.DataFrame | None = None
    ) -> Self:
        """A copy that also knows ``rows`` and ``items``, without a refit.

        Parameters
        ----------
        rows : DataFrame, optional
            ``user`` and ``item``, new or known, with a ``rating``, a ``text`` or both. For each
            pair, the latest rating and the latest text are kept, and a blank changes nothing. A
            row without a ``timestamp`` is later than every row that the model has.
        items : DataFrame, optional
            Side data indexed by item id. These items join the catalog.
        """
        check_is_fitted(self)
        if rows is None:
            rows = pd.DataFrame({"user": [], "item": [], "rating": []})
        require_columns(rows, ["user", "item"], "rows")
        spec, model = self.get_input_spec(), copy.deepcopy(self)
        if spec.uses_text and "rating" not in rows.columns:
            rows = rows.assign(rating=np.nan)
        ratings = self._get_ratings(rows, None, "rows", allow_blanks=spec.uses_text)
        model.users_ = self.users_.with_ids(rows["user"])
        model.items_ = self.items_.with_ids(rows["item"])
        if items is not None:
            model.items_ = add_side_data_ids(model.items_, items, "item", require_match=False)
        new = Interactions(*model._get_indices(rows), ratings)
        new = self._attach_texts_and_timestamps(new, rows, np.r_[self.interactions_.keys, new.keys])
        # An undated row must not share a session effect with a dated one.
        undated_delay = SECONDS_PER_DAY if spec.uses_time else 0
        model.interactions_, changed = merge_history(self.interactions_, new, undated_delay)
        model._fold_in(changed, items)
        return model

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model to one file, atomically. ``recutils.load_model`` opens it."""
        check_is_fitted(self)
        write_model_file(path, type(self), self._get_saved_state())

    def _get_saved_state(self) -> SavedState:
        """Return what ``save`` writes. Override it to omit what predictions do not need."""
        attributes = {name: value for name, value in vars(self).items() if name.endswith("_")}
        return SavedState(self.get_params(deep=False), attributes)

    def _restore_attributes(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)

    def _reset_fitted_state(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _validate_parameters(self) -> None:
        validate_parameters(self)

    def _check_can_rank(self) -> None:
        if self.get_input_spec().reads_target_review:
            raise ValueError("This model reads the review being rated, so it cannot recommend.")

    def _convert_scores(self, scores: np.ndarray) -> np.ndarray:
        """Convert the output of ``_score_pairs`` to the units that the caller sees."""
        return scores.astype(np.float64)

    def _score_all_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = Interactions.from_pairs(np.repeat(users, len(items)), np.tile(items, len(users)))
        return self._score_pairs(pairs).astype(np.float64).reshape(len(users), -1)

    def _split_validation(
        self, train: Interactions, valid: Interactions | None
    ) -> tuple[Interactions, Interactions | None]:
        """Return the arguments, or without ``valid`` hold out a random tenth of ``train``."""
        valid_count = int(VALIDATION_FRACTION * len(train))
        if valid is not None or valid_count == 0:
            return train, valid
        is_held_out = np.zeros(len(train), dtype=bool)
        generator = np.random.default_rng(getattr(self, "random_state", 0))
        is_held_out[generator.choice(len(train), valid_count, replace=False)] = True
        valid = train[is_held_out]
        if not self.get_input_spec().reads_target_review:
            valid = replace(valid, texts=None)
        return train[~is_held_out], valid

    def _get_seed(self) -> int:
        seed = getattr(self, "random_state", 0)
        return int(np.random.default_rng().integers(2**31) if seed is None else seed)

    def _get_id_index(self, side: Side) -> IdIndex:
        return self.users_ if side == "user" else self.items_

    @property
    def _table_sizes(self) -> tuple[int, int]:
        return self.users_.table_size, self.items_.table_size

    def _get_indices(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return self.users_.get_indices(frame["user"]), self.items_.get_indices(frame["item"])

    def _get_ratings(
        self, frame: pd.DataFrame, y: Any, name: str, allow_blanks: bool = False
    ) -> np.ndarray:
        """Return ``y`` or the ``rating`` column. For a ranker, each row defaults to 1."""
        if not self.get_input_spec().requires_ratings:
            y, allow_blanks = frame.get("rating", np.ones(len(frame))) if y is None else y, True
        elif y is None:
            require_columns(frame, ["rating"], name)
            y = frame["rating"]
        return validate_ratings(y, len(frame), allow_blanks=allow_blanks)

    def _encode_training_rows(self, X: pd.DataFrame, y: Any) -> Interactions:
        uses_text = self.get_input_spec().uses_text
        require_columns(X, ["user", "item", *(["text"] if uses_text else [])], "X")
        if len(X) == 0:
            raise ValueError("X has no rows; it needs at least one.")
        self.users_, users = IdIndex.from_ids(X["user"])
        self.items_, items = IdIndex.from_ids(X["item"])
        train = Interactions(users, items, self._get_ratings(X, y, "X"))
        train = self._attach_texts_and_timestamps(train, X, train.keys)
        if has_duplicates(train.keys):
            train = train[drop_duplicates(X.reset_index(drop=True)).index.to_numpy()]
        self.interactions_ = replace(train, texts=None)
        return train

    def _encode_validation_rows(self, frame: pd.DataFrame) -> Interactions | None:
        valid = self._encode_pairs(frame, "valid")
        valid = replace(valid, ratings=self._get_ratings(frame, None, "valid"))
        is_in_train = pd.Index(valid.keys).isin(self.interactions_.keys)
        if is_in_train.any():  # validating on them would reward overfitting
            logging.getLogger("recutils").warning(
                f"Dropped {is_in_train.sum():,} validation rows that are also training rows."
            )
            valid = valid[~is_in_train]
        return valid if len(valid) else None

    def _encode_pairs(self, frame: pd.DataFrame, name: str) -> Interactions:
        """Return all that a prediction may read of ``frame``: the one guard against leakage."""
        spec = self.get_input_spec()
        require_columns(frame, ["user", "item"] + ["text"] * spec.reads_target_review, name)
        return replace(
            Interactions.from_pairs(*self._get_indices(frame)),
            texts=get_texts(frame) if spec.reads_target_review else None,
            timestamps=get_unix_seconds(frame) if spec.uses_time else None,
        )

    def _attach_texts_and_timestamps(
        self, rows: Interactions, frame: pd.DataFrame, keys: np.ndarray
    ) -> Interactions:
        """Return ``rows`` with the timestamps in ``frame``, and its texts if the model uses them.

        Invalid timestamps are an error only if they would order reviews or duplicate ``keys``.
        """
        spec = self.get_input_spec()
        try:
            timestamps = get_unix_seconds(frame) if spec.uses_time else get_timestamps(frame)
        except ValueError:
            if spec.uses_time or spec.uses_text or has_duplicates(keys):
                raise
            timestamps = None
        if not spec.uses_text:
            return replace(rows, timestamps=timestamps)
        texts = get_texts(frame)
        text_times = None if timestamps is None else np.where(has_text(texts), timestamps, np.nan)
        return replace(rows, texts=texts, timestamps=timestamps, text_timestamps=text_times)

    def _build_seen_mask(self, requested: IdIndex) -> sparse.csr_array:
        """Return a (``requested`` users, items) mask of the pairs that ``recommend`` skips."""
        user_rows = np.full(self.users_.table_size, UNKNOWN)
        user_rows[self.users_.get_indices(requested.ids)] = np.arange(len(requested))
        coordinates = [(user_rows[self.interactions_.users], self.interactions_.items)]
        if self.valid_pairs_ is not None:
            coordinates.append(self.valid_pairs_.encode(requested, self.items_))
        rows, items = map(np.concatenate, zip(*coordinates, strict=True))
        is_known = (rows != UNKNOWN) & (items != UNKNOWN)
        entries = np.ones(is_known.sum(), dtype=bool), (rows[is_known], items[is_known])
        return sparse.csr_array(entries, (len(requested), len(self.items_)))


class RatingPredictor(RegressorMixin, Recommender):
    """A model of ratings. Its ``_score_pairs`` returns z-scores, as defined by ``scaler_``."""

    def score(self, X: pd.DataFrame, y: Any = None) -> float:
        """Minus the RMSE."""
        return -float(np.sqrt(np.mean((self.predict(X) - self._get_ratings(X, y, "X")) ** 2)))

    def _encode_training_rows(self, X: pd.DataFrame, y: Any) -> Interactions:
        train = super()._encode_training_rows(X, y)
        self.scaler_ = RatingScaler.from_ratings(train.ratings)
        return train

    def _convert_scores(self, scores: np.ndarray) -> np.ndarray:
        return self.scaler_.inverse_transform(scores)

    def _check_can_rank(self) -> None:
        super()._check_can_rank()
        if self.scaler_.low == self.scaler_.high:
            raise ValueError(
                f"Every training rating is {self.scaler_.low:g}, as in click data, so "
                f"{type(self).__name__} gives every item the same score and cannot rank them. "
                "It needs ratings that differ."
            )


class Ranker(Recommender):
    """A model of lists. It needs no ``rating`` column, and its scores have no scale."""

    def get_input_spec(self) -> InputSpec:
        return InputSpec(requires_ratings=False)

    def score(self, X: pd.DataFrame, y: Any = None) -> float:
        """NDCG at 10, averaged over the users in ``X``. Every row of ``X`` is relevant."""
        require_columns(X, ["user", "item"], "X")
        ndcg, _ = compute_ndcg_and_recall(self.recommend(X["user"], n=10), X, k=10)
        return float(ndcg.mean())
