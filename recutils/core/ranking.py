"""Top-k selection, and the metrics of top-k lists."""

import numpy as np
import pandas as pd

from recutils.core.ids import IdIndex, pack_pairs


def select_top_k(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and values of each row's ``k`` largest scores. Ties go to the left."""
    if np.isnan(scores).any():
        raise ValueError("The model diverged: its scores are not finite. Fit it again.")
    # np.partition is several times faster than np.argpartition.
    cutoff = np.partition(scores, -k, axis=1)[:, -k, None]
    is_selected = scores >= cutoff
    if np.count_nonzero(is_selected) > k * len(scores):
        rows = np.flatnonzero(is_selected.sum(axis=1) > k)
        is_above, is_tied = scores[rows] > cutoff[rows], scores[rows] == cutoff[rows]
        remaining = k - is_above.sum(axis=1, keepdims=True)
        is_selected[rows] = is_above | (is_tied & (is_tied.cumsum(axis=1) <= remaining))
    columns = (np.flatnonzero(is_selected) % scores.shape[1]).reshape(-1, k)
    values = np.take_along_axis(scores, columns, axis=1)
    order = np.argsort(-values, axis=1, kind="stable")
    return np.take_along_axis(columns, order, axis=1), np.take_along_axis(values, order, axis=1)


def compute_ndcg_and_recall(
    lists: pd.DataFrame, relevant: pd.DataFrame, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each user's NDCG and recall at ``k``, in order of appearance in ``relevant``."""
    users, user_indices = IdIndex.from_ids(relevant["user"])
    items, item_indices = IdIndex.from_ids(relevant["item"])
    keys, first_rows = np.unique(pack_pairs(user_indices, item_indices), return_index=True)
    relevant_counts = np.bincount(user_indices[first_rows])
    list_users = users.get_indices(lists["user"])
    ranks = lists.groupby(list_users).cumcount().to_numpy()
    is_hit = np.isin(pack_pairs(list_users, items.get_indices(lists["item"])), keys) & (ranks < k)
    discounts = 1 / np.log2(np.arange(k) + 2)
    dcg = np.bincount(list_users[is_hit], discounts[ranks[is_hit]], len(users))
    ideal_dcg = discounts.cumsum()[np.minimum(relevant_counts, k) - 1]
    return dcg / ideal_dcg, np.bincount(list_users[is_hit], minlength=len(users)) / relevant_counts
