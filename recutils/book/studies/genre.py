"""The genre chapter's experiment: Cheng and Gao's splits, the baselines and the learning curve."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from recutils.book.studies.differences import collect_errors, compute_pairwise_differences
from recutils.core.interactions import Interactions
from recutils.core.parameters import Seed
from recutils.core.tuning import run_coordinate_descent
from recutils.evaluation import Comparison, compare
from recutils.models import MF, Biases, GenreDNN
from recutils.models.base import RatingPredictor, Recommender
from recutils.models.biases import DEFAULT_REGULARIZATION
from recutils.models.genre_dnn.features import encode_catalog
from recutils.nn.als import convert_to_csr, solve_ridge

TRAIN_SIZES = (10, 20, 30, 40, 50, 60, 70)  # per user
TEST_SIZE = 30
PUBLISHED_PARAMETERS = {"stopping": None, "epochs": 1000, "decode": "argmax", "base_rates": False}


def split_per_user(ratings: pd.DataFrame, size: int, seed: int) -> tuple[pd.DataFrame, ...]:
    """Sample ``size`` training rows and 30 test rows from each user with 100 ratings or more.

    For one seed, every size has the same test rows, and the training sets are nested.
    """
    counts = ratings.groupby("user")["item"].transform("size")
    shuffled = ratings[counts >= TEST_SIZE + max(TRAIN_SIZES)].sample(frac=1, random_state=seed)
    if shuffled.empty:
        raise ValueError("This experiment needs users with 100 ratings or more; ratings has none.")
    index = shuffled.groupby("user").cumcount() - TEST_SIZE
    return shuffled[index.between(0, size - 1)], shuffled[index < 0]


@dataclass(repr=False, eq=False)
class GenreRidge(RatingPredictor):
    """A ridge regression per user on the genres. Both L2 penalties are tuned on validation rows."""

    items: pd.DataFrame
    random_state: Seed | None = 0

    def _fit(self, train: Interactions, valid: Interactions | None) -> None:
        self.items_, _, genres = encode_catalog(self.items, self.items_)
        self.features_ = np.column_stack([np.ones(len(genres)), genres]).astype(np.float32)
        subset, valid = self._split_validation(train, valid)
        self.penalties_: tuple[float, ...] = (DEFAULT_REGULARIZATION,) * 2
        if valid is not None:

            def compute_rmse(*penalties: float) -> float:
                self._solve_weights(subset, *penalties)
                return self.scaler_.compute_rmse(self._score_pairs(valid), valid.ratings)

            self.penalties_ = run_coordinate_descent(compute_rmse, [None] * 2, self.penalties_[0])
        self._solve_weights(train, *self.penalties_)

    def _solve_weights(self, rows: Interactions, intercept_l2: float, genre_l2: float) -> None:
        scores, cpu = self.scaler_.transform(rows.ratings), torch.device("cpu")
        pattern, targets = convert_to_csr(rows.users, rows.items, scores, self._table_sizes, cpu)
        penalty = torch.tensor([intercept_l2] + [genre_l2] * (self.features_.shape[1] - 1)).diag()
        self.weights_ = solve_ridge(pattern, torch.tensor(self.features_), targets, penalty).numpy()

    def _score_pairs(self, pairs: Interactions) -> np.ndarray:
        return np.vecdot(self.weights_[pairs.users], self.features_[pairs.items])


def build_models(items: pd.DataFrame, device: str = "auto") -> dict[str, Recommender]:
    """Return three baselines, and GenreDNN with its default and its published parameters."""
    return {
        "user's mean": Biases(user_regularization=0.0, item_regularization=1e12),
        "genre ridge": GenreRidge(items),
        "MF": MF(device=device),
        "GenreDNN": GenreDNN(items, device=device),
        "as published": GenreDNN(items, device=device).set_params(**PUBLISHED_PARAMETERS),
    }


def run_comparison(
    models: Mapping[str, Recommender], ratings: pd.DataFrame, size: int, seeds: Iterable[int]
) -> Comparison:
    """Compare ``models`` with the first of them, on one :func:`split_per_user` per seed."""
    splits = [split_per_user(ratings, size, seed) for seed in seeds]
    return compare(models, splits=splits, baseline=next(iter(models)), keep_models=True)


def tabulate_learning_curve(runs: Mapping[int, Comparison]) -> pd.DataFrame:
    """Return a row per size and model: the RMSE and two paired differences, with intervals.

    ``gap`` is the difference from the baseline, and ``change`` that from the previous size.
    """
    table, previous = [], None
    for size, results in runs.items():
        errors = collect_errors(results)
        previous = errors * np.nan if previous is None else previous
        both_sizes = pd.concat([errors, previous.add_prefix("previous ")], axis=1)
        for model in errors:
            pairs = [(model, results.baseline), (model, f"previous {model}")]
            differences = compute_pairwise_differences(results, pairs, both_sizes)
            intervals = differences[["difference", "low", "high"]].to_numpy().ravel()
            table.append((size, model, *results.interval(model), *intervals))
        previous = errors
    names = [
        name + suffix for name in ("rmse", "gap", "change") for suffix in ("", "_low", "_high")
    ]
    return pd.DataFrame(table, columns=["size", "model", *names])
