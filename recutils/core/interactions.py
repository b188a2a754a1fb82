"""A model's input: parallel arrays of indices and ratings, and the scaler of those ratings."""

from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
import pandas as pd

from recutils.core.columns import has_text
from recutils.core.ids import pack_pairs
from recutils.core.serialization import serializable

type Side = Literal["user", "item"]
SIDES: tuple[Side, Side] = ("user", "item")
OTHER_SIDE: dict[Side, Side] = {"user": "item", "item": "user"}


@serializable("interactions")
@dataclass(frozen=True, eq=False)
class Interactions:
    """Parallel arrays, one entry per row. A field that the model may not read is ``None``."""

    users: np.ndarray  # indices into an IdIndex, or UNKNOWN
    items: np.ndarray
    ratings: np.ndarray  # NaN where unknown, as for every row that is being predicted
    texts: np.ndarray | None = None
    timestamps: np.ndarray | None = None  # of the ratings; NaN where unknown
    text_timestamps: np.ndarray | None = None  # of the texts, which with_history updates separately

    @classmethod
    def from_pairs(cls, users: np.ndarray, items: np.ndarray) -> "Interactions":
        """Return unrated interactions."""
        return cls(users, items, np.full(len(users), np.nan))

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, key: np.ndarray | slice) -> "Interactions":
        arrays: list[Any] = [None if array is None else array[key] for array in self._arrays]
        return Interactions(*arrays)

    @property
    def keys(self) -> np.ndarray:
        """One integer per row, equal where the user and the item are."""
        return pack_pairs(self.users, self.items)

    def get_indices(self, side: Side) -> np.ndarray:
        return self.users if side == "user" else self.items

    def concatenate(self, other: "Interactions") -> "Interactions":
        """Return these rows and then those of ``other``, with the fields that both have."""
        arrays: list[Any] = [
            None if first is None or second is None else np.concatenate([first, second])
            for first, second in zip(self._arrays, other._arrays, strict=True)
        ]
        return Interactions(*arrays)

    def drop_unrated(self) -> "Interactions":
        """Return the rows that have a rating. ``with_history`` accepts reviews without one."""
        is_rated = ~np.isnan(self.ratings)
        return self if is_rated.all() else self[is_rated]

    def drop_blank_texts(self) -> "Interactions":
        assert self.texts is not None
        return self[has_text(self.texts)]

    @property
    def _arrays(self) -> list[np.ndarray | None]:
        return [getattr(self, field.name) for field in fields(self)]


@serializable("rating_scaler")
@dataclass(frozen=True)
class RatingScaler:
    """Statistics of the training ratings. Models fit z-scores, so defaults suit any scale."""

    low: float
    high: float
    mean: float
    std: float

    @classmethod
    def from_ratings(cls, ratings: np.ndarray) -> "RatingScaler":
        low, high = float(ratings.min()), float(ratings.max())
        return cls(low, high, float(ratings.mean()), float(ratings.std()) if high > low else 1.0)

    def transform(self, ratings: Any) -> Any:
        return (ratings - self.mean) / self.std

    def inverse_transform(self, scores: np.ndarray) -> np.ndarray:
        """Convert z-scores to ratings, clipped to the training range."""
        if not np.isfinite(scores).all():
            raise ValueError("The model diverged: its scores are not finite. Fit it again.")
        return np.clip(scores.astype(np.float64) * self.std + self.mean, self.low, self.high)

    def compute_rmse(self, scores: np.ndarray, ratings: np.ndarray) -> float:
        """Return the RMSE of z-scores in rating units, or NaN if any score is NaN."""
        predictions = np.clip(scores * self.std + self.mean, self.low, self.high)
        return float(np.sqrt(np.mean((predictions - ratings) ** 2)))


def sort_oldest_first(timestamps: np.ndarray) -> np.ndarray:
    """Return row indices from the oldest row to the latest: the definition of "latest".

    An undated row precedes every dated one, and ties keep their order in the table.
    """
    return np.argsort(np.where(np.isnan(timestamps), -np.inf, timestamps), kind="stable")


def has_duplicates(keys: np.ndarray) -> bool:
    """Return whether any integer occurs twice. Sorting decides that faster than hashing."""
    return not np.diff(np.sort(keys)).all()


def find_superseded(keys: np.ndarray, timestamps: np.ndarray | None = None) -> np.ndarray:
    """Return a mask of the rows for which a later row has the same key."""
    order = np.arange(len(keys)) if timestamps is None else sort_oldest_first(timestamps)
    is_superseded = np.empty(len(keys), dtype=bool)
    is_superseded[order] = pd.Index(keys[order]).duplicated(keep="last")
    return is_superseded
