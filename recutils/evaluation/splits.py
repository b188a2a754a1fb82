"""The splits of a comparison: construction, leakage checks and the table of test rows."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from recutils.core.columns import require_columns, validate_ratings
from recutils.core.ids import IdIndex, encode_pairs
from recutils.core.interactions import SIDES
from recutils.core.parameters import is_in_range
from recutils.data import drop_duplicates, split

type Split = tuple[pd.DataFrame, pd.DataFrame | None, pd.DataFrame]


def build_splits(
    ratings: pd.DataFrame | None,
    seeds: int | Iterable[int],
    by: str,
    sizes: Sequence[float],
    splits: Iterable[Sequence[pd.DataFrame]] | None,
) -> dict[int, Split]:
    """Return each seed's ``(train, valid, test)``, from the arguments of ``compare``."""
    if (ratings is None) == (splits is None):
        raise ValueError("Pass ratings, or your own splits=, but not both.")
    if splits is not None:
        frames = dict(enumerate(splits))
    else:
        require_columns(ratings, ["user", "item", "rating"], "ratings")
        ratings = drop_duplicates(ratings)
        frames = {seed: split(ratings, seed, by, sizes) for seed in _parse_seeds(seeds)}
    if not frames:
        raise ValueError("splits is empty. Pass at least one (train, test).")
    return {seed: _parse_split(part, f"splits[{seed}]") for seed, part in frames.items()}


def _parse_seeds(seeds: Any) -> list[int]:
    values = range(seeds) if is_in_range(seeds, Integral, 0) else seeds
    values = list(values) if isinstance(values, Iterable) else []
    are_valid = all(is_in_range(seed, Integral, 0) for seed in values)
    if not values or not are_valid or len(set(values)) < len(values):
        raise ValueError(
            "seeds must be a count of at least one, or a sequence of distinct non-negative "
            f"integers, not {seeds!r}."
        )
    return [int(seed) for seed in values]


def _parse_split(frames: Sequence[pd.DataFrame], name: str) -> Split:
    if not isinstance(frames, Sequence) or len(frames) not in (2, 3):
        raise ValueError(
            f"{name} must be (train, test) or (train, valid, test). "
            "For a single split, pass splits=[(train, test)]."
        )
    train, valid, test = frames[0], frames[1] if len(frames) == 3 else None, frames[-1]
    for role, frame in {"train": train, "test": test}.items():
        require_columns(frame, ["user", "item", "rating"], f"{role} of {name}")
        if frame.empty:
            raise ValueError(f"{role} of {name} has no rows; it needs at least one.")
    check_disjoint(test, {f"train of {name}": train, f"valid of {name}": valid})
    return train, valid, test


def check_disjoint(test: pd.DataFrame, others: Mapping[str, pd.DataFrame | None]) -> None:
    """Raise if a ``(user, item)`` pair of ``test`` is also in one of the named ``others``."""
    for name, frame in others.items():
        if frame is None:
            continue
        require_columns(frame, ["user", "item"], name)
        leaked = test[find_shared_pairs(test, frame)]
        if len(leaked):
            user, item = (leaked[column].tolist()[0] for column in ("user", "item"))
            raise ValueError(
                f"{len(leaked):,} of {len(test):,} test rows have a (user, item) pair that is also "
                f"in {name}, such as ({user!r}, {item!r}). That leaks test data into the fit. "
                "Remove those pairs from one side, or use recutils.split."
            )


def find_shared_pairs(frame: pd.DataFrame, other: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows of ``frame`` whose ``(user, item)`` pair is in ``other``."""
    keys, other_keys = encode_pairs(frame, other)
    return pd.Index(keys).isin(other_keys)


def collect_test_rows(splits: Mapping[int, Split]) -> pd.DataFrame:
    """Return every split's test rows, with the training rating counts of their user and item."""
    tables = []
    for seed, (train, _, test) in splits.items():
        train = train[~pd.Index(encode_pairs(train)[0]).duplicated()]  # as fit does
        table = test[["user", "item"]].assign(rating=validate_ratings(test["rating"], len(test)))
        for side in SIDES:
            ids, indices = IdIndex.from_ids(train[side])
            counts = np.bincount(indices, minlength=ids.table_size)
            table[f"{side}_history"] = counts[ids.get_indices(test[side])]
        table.insert(0, "split", seed)
        tables.append(table)
    rows = pd.concat(tables, ignore_index=True)
    for side in SIDES:
        ids, indices = IdIndex.from_ids(rows[side])
        if len(ids) < rows[side].nunique():  # 196 and "196" must be one group in a groupby
            rows[side] = ids.ids[indices]
    return rows
