"""Features of a user or an item, on which the prior mean of its factors is regressed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from recutils.core.ids import IdIndex, pad_rows
from recutils.core.serialization import serializable
from recutils.core.side_data import split_labels

MAX_COMPONENTS = 200
COMPONENT_SPLITS = (10, 40)  # the first 10 share a prior precision, then the next 30, then the rest
MAX_LABELS_PER_COLUMN = 200
QUANTILES = np.linspace(0, 1, 9)  # the knots of a numeric column
COUNT_SMOOTHING = 5.0  # added to an interaction count, so that the rarest ids do not dominate


@serializable("pca_projection")
@dataclass(frozen=True, eq=False)
class PCAProjection:
    """Principal component analysis: centered, orthogonal columns whose variances sum to 1."""

    components: np.ndarray
    mean: np.ndarray  # of the projected rows

    @classmethod
    def from_table(cls, table: Any, seed: int, size: int = MAX_COMPONENTS) -> "PCAProjection":
        if table.shape[1] <= size:
            basis = np.eye(table.shape[1], dtype=np.float32)
        else:
            basis = randomized_svd(table, size, n_oversamples=0, n_iter=2, random_state=seed)[2].T
        columns = (table @ basis).astype(np.float64)
        mean = columns.mean(axis=0)
        columns -= mean
        variances, rotation = np.linalg.eigh(columns.T @ columns / len(columns))
        rotation = rotation[:, variances > 1e-6 * max(variances.max(initial=0), 1e-3)]
        rotation = rotation[:, ::-1] / np.sqrt(max(variances.sum(), 1e-9))  # descending variance
        return cls(basis @ rotation.astype(np.float32), (mean @ rotation).astype(np.float32))

    def transform(self, table: Any) -> np.ndarray:
        return (table @ self.components - self.mean).astype(np.float32)


def split_components(columns: np.ndarray) -> list[np.ndarray]:
    """Split principal components into the groups that each learn their own prior precision."""
    return [group.copy() for group in np.split(columns, COMPONENT_SPLITS, axis=1) if group.shape[1]]


@serializable("implicit_features")
@dataclass(frozen=True, eq=False)
class ImplicitFeatures:
    """Implicit feedback: an entity's L2-normalized interaction vector, and its log count.

    ``rows`` and ``columns`` hold each interaction's index on this side and on the other side.
    """

    column_weights: np.ndarray  # lower for a popular column, which is less informative
    count_range: np.ndarray  # the lowest and the highest interaction count in training
    reliable_count: float  # the 10th percentile of those counts

    @classmethod
    def from_pairs(cls, rows: np.ndarray, columns: np.ndarray) -> "ImplicitFeatures":
        counts, weights = np.bincount(rows), (np.bincount(columns) + COUNT_SMOOTHING) ** -0.5
        return cls(weights, np.array([counts.min(), counts.max()]), float(np.quantile(counts, 0.1)))

    def build_tables(self, rows: np.ndarray, columns: np.ndarray, indices: np.ndarray) -> dict:
        """Return both kinds of feature, with a row for each of ``indices``."""
        rows, shape = pd.Index(indices).get_indexer(rows), (len(indices), len(self.column_weights))
        counts = np.bincount(rows[rows >= 0], minlength=len(indices))
        is_known = (rows >= 0) & (columns < len(self.column_weights))
        rows, columns = rows[is_known], columns[is_known]
        values = self.column_weights[columns]
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        matrix = sparse.csr_array((values.astype(np.float32), (rows, columns)), shape)
        log_counts = np.log1p(counts.clip(*self.count_range), dtype=np.float32)
        return {"interactions": matrix, "log_count": log_counts[:, None]}

    def compute_reliability(self, rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return a weight per index: from 0 without interactions, to 1 at ``reliable_count``."""
        counts = pd.Series(rows).value_counts().reindex(indices, fill_value=0).to_numpy()
        return np.minimum(counts / self.reliable_count, 1)


@serializable("side_feature_encoder")
@dataclass(frozen=True, eq=False)
class SideFeatureEncoder:
    """Side data as centered features, by index. A missing value is imputed as zero: the mean.

    Labels are multi-hot encoded. Numbers and dates get a piecewise linear encoding between
    quantiles, so that a linear model can fit a curve.
    """

    knots: dict[Any, np.ndarray]
    labels: dict[Any, list[str]]
    mean: np.ndarray
    table: np.ndarray

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, ids: IdIndex) -> "SideFeatureEncoder":
        knots, labels = {}, {}
        for name, column in frame.items():
            if column.dtype.kind in "iufbM":
                values = _convert_to_floats(column)
                if len(values := values[np.isfinite(values)]):
                    knots[name] = np.unique(np.quantile(values, QUANTILES, method="nearest"))
            else:
                counts = _explode_labels(column).value_counts()
                labels[name] = counts.index[counts > 1][:MAX_LABELS_PER_COLUMN].tolist()
        encoded = _encode_columns(frame, knots, labels)
        mean = pd.DataFrame(encoded).mean().fillna(0).to_numpy(np.float32)
        return cls(knots, labels, mean, np.zeros((1, len(mean)), np.float32)).with_rows(frame, ids)

    def with_rows(self, frame: pd.DataFrame | None, ids: IdIndex) -> "SideFeatureEncoder":
        """Return a copy with a row for each of ``ids``. A blank keeps the stored value."""
        table = pad_rows(self.table, ids.table_size)
        if frame is not None:
            frame = frame.reindex(columns=[*self.knots, *self.labels])
            encoded = _encode_columns(frame, self.knots, self.labels)
            indices = ids.get_indices(frame.index)
            table[indices] = np.where(np.isnan(encoded), table[indices], encoded - self.mean)
        return replace(self, table=table)


def _encode_columns(frame: pd.DataFrame, knots: dict, labels: dict) -> np.ndarray:
    parts = [np.zeros((len(frame), 0))]
    for name, points in knots.items():
        fractions = (_convert_to_floats(frame[name])[:, None] - points[:-1]) / np.diff(points)
        parts.append(fractions.clip(0, 1))
    for name, known in labels.items():
        cells = _explode_labels(frame[name])
        flags = np.full((len(frame), len(known) + 1), np.nan)  # the last is for unknown labels
        flags[cells.index] = 0
        flags[cells.index, pd.Index(known).get_indexer(cells)] = 1
        parts.append(flags[:, :-1])
    return np.hstack(parts)


def _explode_labels(column: pd.Series) -> pd.Series:
    return column.reset_index(drop=True).astype(object).map(split_labels).explode().dropna()


def _convert_to_floats(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "M":
        column = (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return column.to_numpy(np.float64, na_value=np.nan)
