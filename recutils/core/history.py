"""Merging new rows into a fitted model's: for each pair, the latest rating and the latest text."""

from dataclasses import replace

import numpy as np
import pandas as pd

from recutils.core.columns import has_text
from recutils.core.interactions import Interactions, find_superseded


def merge_history(
    stored: Interactions, new: Interactions, undated_delay: float
) -> tuple[Interactions, Interactions]:
    """Return all rows after the merge, and the last of them: one for each pair that changed.

    A changed row has its pair's latest rating, and a text only if that text is new. A blank
    field changes nothing. A new row without a timestamp is dated ``undated_delay`` seconds after
    the latest timestamp in either table.
    """
    old_times = [_fill_missing(x, len(stored)) for x in (stored.timestamps, stored.text_timestamps)]
    new_times = _fill_missing(new.timestamps, len(new))
    now = np.fmax.reduce(np.concatenate([*old_times, new_times, [np.nan]])) + undated_delay

    pairs, keys = pd.factorize(new.keys)
    stored_pairs = pd.Index(keys).get_indexer(stored.keys)
    is_updated = stored_pairs >= 0

    def gather_stored(values: np.ndarray) -> np.ndarray:
        gathered = np.full(len(keys), np.nan)
        gathered[stored_pairs[is_updated]] = values[is_updated]
        return gathered

    def select_latest(has_value: np.ndarray, pair_times: np.ndarray) -> np.ndarray:
        """Return the rows that hold their pair's latest value, and update ``pair_times``."""
        rows = np.flatnonzero(has_value)
        rows = rows[~find_superseded(pairs[rows], new_times[rows])]
        rows = rows[~(new_times[rows] < pair_times[pairs[rows]])]
        pair_times[pairs[rows]] = np.where(np.isnan(new_times[rows]), now, new_times[rows])
        return rows

    ratings, (times, text_times) = gather_stored(stored.ratings), map(gather_stored, old_times)
    is_changed = np.isnan(gather_stored(np.zeros(len(stored))))  # a new pair counts even if blank
    rows = select_latest(~np.isnan(new.ratings), times)
    ratings[pairs[rows]], is_changed[pairs[rows]] = new.ratings[rows], True
    texts = None
    if new.texts is not None:
        texts = np.full(len(keys), "", dtype=object)
        rows = select_latest(has_text(new.texts), text_times)
        texts[pairs[rows]], is_changed[pairs[rows]] = new.texts[rows], True

    first = new[np.unique(pairs, return_index=True)[1]]
    changed = Interactions(first.users, first.items, ratings, texts, times, text_times)[is_changed]
    unchanged = replace(stored, timestamps=old_times[0], text_timestamps=old_times[1])
    merged = unchanged[~np.append(is_changed, False)[stored_pairs]].concatenate(changed)
    return replace(merged, text_timestamps=None) if texts is None else merged, changed


def _fill_missing(timestamps: np.ndarray | None, row_count: int) -> np.ndarray:
    return np.full(row_count, np.nan) if timestamps is None else timestamps
