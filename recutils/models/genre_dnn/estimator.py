"""Cheng and Gao's genre-preference network: one small classifier for each user."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from recutils.core.ids import UNKNOWN, pad_rows
from recutils.core.interactions import Interactions
from recutils.core.parameters import (
    DropoutRate,
    NonNegativeFloat,
    PositiveInt,
    Seed,
    validate_value,
)
from recutils.models.base import ItemScorer, RatingPredictor
from recutils.models.genre_dnn import features, network, training
from recutils.models.model_file import SavedState
from recutils.nn.devices import fork_seeded_rng, resolve_device

USER_VALIDATION_FRACTION = 0.2
MIN_USER_VALID_ROWS = 10  # fewer rows are too noisy to select one user's epoch
PRIOR_PSEUDOCOUNT = 4.0  # the weight of the class priors in a user's base rates
MAX_WEIGHTS = 2**27  # training holds about eight copies of each
ROWS_PER_CHUNK = 2**16

Decoding = Literal["expectation", "argmax"]


@dataclass(repr=False, eq=False)
class GenreDNN(RatingPredictor):
    r"""A network for each user, from an item's genres to the probability of each rating.

    The preference :math:`P_{ut}` is genre :math:`t`'s share of the genre flags on the items that
    :math:`u` has rated. An item's :math:`n` flags, times :math:`P_u`, pass through two ReLU
    layers of :math:`2n + 1` units to a softmax. Adam minimizes each user's cross-entropy.

    An item needs genres but no ratings. One without genres gets the user's base rates (how often
    they give each rating), and an unknown user gets the global ones. ``with_history`` takes new
    items' genres, and trains networks for only the users in its rows.

    Parameters
    ----------
    items : DataFrame
        Indexed by item id, with a ``genres`` column (``"Action|Comedy"``, or lists) or columns of
        0/1 flags. Every item in it can be recommended.
    decode : {"expectation", "argmax"}
        Predict the expected rating or, as the paper does, the most probable. Needs no refit.
    stopping : {"own", "shared", None}
        With ``"own"``, each user keeps the epoch that is best on their own validation rows, and
        those with under ten such rows share one. ``"shared"`` selects one for all. Without
        ``valid``, a fifth of each history is held out to select it, followed by a refit on all
        rows. ``None`` keeps the last epoch.
    base_rates : bool
        Initialize each softmax at the user's base rates. With ``False``, it is nearly uniform.
    dropout, learning_rate, batch_size
        As in torch. A batch holds one user's rows.
    epochs, patience : int
        Training stops after ``epochs``, or ``patience`` after the best shared epoch.
    device : str
        Where training runs. Prediction is on the CPU.
    random_state : int, optional

    Attributes
    ----------
    classes_ : array
        The rating of each column of ``predict_proba``. Past 11 distinct ratings, bins' means.
    preferences : DataFrame
        :math:`P`, users by genres.
    best_epochs : Series
        The epoch that each user kept.
    history_ : DataFrame
        By epoch, the cross-entropies ``train_loss`` and ``valid_loss``, and the ``valid_rmse`` of
        the expected rating, over all users.
    """

    items: pd.DataFrame | None = None
    decode: Decoding = "expectation"
    stopping: Literal["own", "shared"] | None = "own"
    base_rates: bool = True
    dropout: DropoutRate = 0.2
    learning_rate: NonNegativeFloat = 0.001
    batch_size: PositiveInt = 20
    epochs: PositiveInt = 1000
    patience: PositiveInt | None = 40
    device: str = "auto"
    random_state: Seed | None = 0

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        """For each row's ``user`` and ``item``, the probability of each rating in ``classes_``."""
        check_is_fitted(self)
        return self._compute_probabilities(self._encode_pairs(X, "X"))

    @property
    def classes_(self) -> np.ndarray:
        return self.rating_classes_.values

    @property
    def preferences(self) -> pd.DataFrame:
        return pd.DataFrame(self.preferences_[:-1], self.users_.ids, self.genres_, copy=True)

    @property
    def best_epochs(self) -> pd.Series:
        return pd.Series(self.best_epochs_[:-1], self.users_.ids, name="epoch", copy=True)

    @property
    def _layer_widths(self) -> list[int]:
        hidden_width = 2 * len(self.genres_) + 1
        return [len(self.genres_), hidden_width, hidden_width, len(self.classes_)]

    def _encode_training_rows(self, X: pd.DataFrame, y: Any) -> Interactions:
        if self.items is None:
            raise ValueError("GenreDNN needs each item's genres: GenreDNN(items=data.items).")
        train = super()._encode_training_rows(X, y)
        self.items_, self.genres_, self.item_genres_ = features.encode_catalog(
            self.items, self.items_
        )
        return train

    def _fit(self, train: Interactions, valid: Interactions | None) -> None:
        self.rating_classes_ = features.RatingClasses.from_ratings(train.ratings)
        shapes = [(fan_out, fan_in + 1) for fan_in, fan_out in pairwise(self._layer_widths)]
        max_users = MAX_WEIGHTS // sum(map(np.prod, shapes))
        if len(self.users_) > max_users:
            raise ValueError(
                f"With {len(self.genres_)} genres, GenreDNN can hold networks for {max_users:,} "
                f"users, not {len(self.users_):,}. Fit groups of users separately, or merge genres."
            )
        self.layers_ = [np.zeros((0, *shape), np.float32) for shape in shapes]
        self.preferences_ = np.zeros((0, len(self.genres_)), np.float32)
        self.best_epochs_ = np.zeros(0, np.int64)
        if valid is not None:  # base rates do not depend on the epoch
            valid = valid[self._is_scored_by_network(valid)] or None
        history, self.shared_epoch_ = self._fit_users(train, valid, None)
        self.history_ = pd.DataFrame(history).set_index("epoch")

    def _fold_in(self, changed: Interactions, items: pd.DataFrame | None) -> None:
        self.item_genres_ = pad_rows(self.item_genres_, self.items_.table_size)
        if items is not None:
            updates = features.encode_genre_updates(items, self.genres_)
            self.item_genres_[self.items_.get_indices(updates.index)] = updates.to_numpy(bool)
        if len(changed):
            rows = self.interactions_[np.isin(self.interactions_.users, changed.users)]
            self._fit_users(rows, None, self.shared_epoch_)

    def _fit_users(
        self, rows: Interactions, valid: Interactions | None, shared_epoch: int | None
    ) -> tuple[list[dict[str, float]], int]:
        """Fit the users in ``rows``, and no others. Return the history and the shared epoch."""
        users, table_size, seed = np.unique(rows.users), self.users_.table_size, self._get_seed()
        counts = np.zeros((table_size, len(self.genres_)), np.float32)
        np.add.at(counts, rows.users, self.item_genres_[rows.items].astype(np.float32))
        self.preferences_ = pad_rows(self.preferences_, table_size)
        self.preferences_[users] = (counts / np.maximum(counts.sum(1, keepdims=True), 1))[users]
        self.base_rates_ = self._compute_base_rates(self.interactions_)

        train = rows
        if self.stopping is not None and valid is None:
            is_held_out = _sample_validation_mask(rows.users, np.random.default_rng(seed))
            train, valid = rows[~is_held_out], rows[is_held_out]
        if self.stopping is None or not valid:
            shared_epoch = self.epochs if self.stopping is None else shared_epoch or 0
            epochs = np.full(len(users), shared_epoch)
            layers, history = self._train_networks(train, users, training.FixedEpochs(epochs), seed)
        else:
            examples = self._build_examples(valid, users)
            has_own_epoch = np.bincount(examples.users, minlength=len(users)) >= MIN_USER_VALID_ROWS
            has_own_epoch &= self.stopping == "own"
            callback = training.PerUserEarlyStopping(
                examples, valid.ratings, self.classes_, has_own_epoch, self.patience, shared_epoch
            )
            layers, history = self._train_networks(train, users, callback, seed)
            epochs, shared_epoch = callback.best_epochs, callback.best_pooled_epoch
        if len(train) < len(rows):
            layers, _ = self._train_networks(rows, users, training.FixedEpochs(epochs), seed)

        self.layers_ = [pad_rows(table, table_size) for table in self.layers_]
        for table, layer in zip(self.layers_, layers, strict=True):
            table[users] = layer
        self.best_epochs_ = pad_rows(self.best_epochs_, table_size)
        self.best_epochs_[users] = epochs
        return history, shared_epoch

    def _train_networks(
        self, rows: Interactions, users: np.ndarray, callback: training.PerUserCheckpoint, seed: int
    ) -> tuple[list[np.ndarray], list[dict[str, float]]]:
        generator, device = np.random.default_rng([seed, 1]), resolve_device(self.device)
        layers = network.initialize_layers(len(users), self._layer_widths, generator)
        if self.base_rates:
            layers[-1][:, :, -1] = np.log(self._compute_base_rates(rows)[users])
        with fork_seeded_rng(seed, device):
            return training.train_user_networks(
                layers,
                self._build_examples(rows, users),
                callback,
                epochs=self.epochs,
                batch_size=self.batch_size,
                learning_rate=self.learning_rate,
                dropout=self.dropout,
                generator=generator,
                device=device,
                label=type(self).__name__,
            )

    def _compute_base_rates(self, rows: Interactions) -> np.ndarray:
        """Return each user's class frequencies, smoothed toward the class priors."""
        classes = self.rating_classes_
        counts = np.tile(PRIOR_PSEUDOCOUNT * classes.priors, (self.users_.table_size, 1))
        np.add.at(counts, (rows.users, classes.get_indices(rows.ratings)), 1)
        return counts / counts.sum(axis=1, keepdims=True)

    def _build_inputs(self, pairs: Interactions) -> np.ndarray:
        return self.item_genres_[pairs.items] * self.preferences_[pairs.users]

    def _build_examples(self, rows: Interactions, users: np.ndarray) -> training.Examples:
        labels = self.rating_classes_.get_indices(rows.ratings)
        return training.Examples(users.searchsorted(rows.users), self._build_inputs(rows), labels)

    def _is_scored_by_network(self, pairs: Interactions) -> np.ndarray:
        return (pairs.users != UNKNOWN) & self.item_genres_[pairs.items].any(axis=1)

    def _compute_probabilities(self, pairs: Interactions) -> np.ndarray:
        probabilities = self.base_rates_[pairs.users]
        layers, cpu = list(map(torch.from_numpy, self.layers_)), torch.device("cpu")
        by_user = np.argsort(pairs.users, kind="stable")
        indices = by_user[self._is_scored_by_network(pairs)[by_user]]
        for start in range(0, len(indices), ROWS_PER_CHUNK):
            chunk = indices[start : start + ROWS_PER_CHUNK]
            packed = network.PackedInputs(pairs.users[chunk], self._build_inputs(pairs[chunk]), cpu)
            probabilities[chunk] = packed.compute_probabilities(layers)
        return probabilities

    def _score_pairs(self, pairs: Interactions) -> np.ndarray:
        validate_value("decode", self.decode, Decoding)  # it may have been set since the fit
        probabilities = self._compute_probabilities(pairs)
        if self.decode == "argmax":
            return self.scaler_.transform(self.classes_[probabilities.argmax(axis=1)])
        return self.scaler_.transform(probabilities @ self.classes_)

    def _build_item_scorer(self) -> ItemScorer:
        """Items with the same genres have the same score, so score each combination once."""
        _, items, inverse = np.unique(
            self.item_genres_[:-1], return_index=True, return_inverse=True, axis=0
        )
        return lambda users: self._score_all_pairs(users, items)[:, inverse.ravel()]

    def _get_saved_state(self) -> SavedState:
        state = super()._get_saved_state()
        if self.items is not None:
            state.parameters["items"] = features.select_genre_columns(self.items)
        return state


def _sample_validation_mask(users: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Select a fifth of each user's rows, with stochastic rounding, but never their only row."""
    row_counts = np.bincount(users)
    sample_sizes = USER_VALIDATION_FRACTION * row_counts + generator.random(len(row_counts))
    ranks = pd.Series(generator.random(len(users))).groupby(users).rank(method="first")
    return ranks.to_numpy() <= np.minimum(sample_sizes, row_counts - 1)[users]
