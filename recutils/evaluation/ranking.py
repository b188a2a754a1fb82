"""NDCG and recall of top-n lists over the full catalog, against a popularity baseline."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from recutils.core.columns import require_columns, validate_ratings
from recutils.core.ids import IdIndex
from recutils.core.parameters import PositiveInt, validate_value
from recutils.core.ranking import compute_ndcg_and_recall
from recutils.evaluation.metrics import Interval
from recutils.evaluation.runner import validate_models
from recutils.evaluation.splits import check_disjoint, find_shared_pairs

POPULARITY = "Popularity"


def compare_lists(
    models: Mapping[str, Any],
    train: pd.DataFrame,
    test: pd.DataFrame,
    *,
    valid: pd.DataFrame | None = None,
    n: int = 10,
    liked: float | None = None,
) -> pd.DataFrame:
    r"""NDCG and recall of each user's top ``n``, with 95% intervals over users.

    A hit at rank :math:`k` gains :math:`1 / \log_2(k + 1)`. NDCG is a list's gain divided by the
    ideal gain, and recall is the fraction of the user's relevant items that the list holds. Every
    user with a relevant test item counts once, even if the user or the item is not in ``train``.
    The intervals are t intervals for these fitted models: they take the training rows as fixed.

    Parameters
    ----------
    models : dict
        Names and models, already fitted on ``train``. A model needs only ``recommend(users, n)``.
    train, test : DataFrame
        A ``(user, item)`` pair that is in both is an error.
    valid : DataFrame, optional
        Validation rows. Every list skips their pairs, popularity's too, and none may be in
        ``test``. The rows that a ``recutils`` model was fitted with are included by default.
    n : int
        The length of a list.
    liked : float, optional
        The minimum rating that makes a test item relevant. By default, every test item is.

    Returns
    -------
    DataFrame
        One row per model, after ``"Popularity"``, which lists the most rated unseen items.
        ``ndcg``, ``recall`` and ``difference`` (NDCG minus popularity's, paired, so above zero is
        better) each have a ``_low`` and a ``_high``.
    """
    validate_value("n", n, PositiveInt)
    validate_models(models, ("recommend",))
    if POPULARITY in models:
        raise ValueError(f"{POPULARITY!r} names the baseline. Give that model another name.")
    require_columns(train, ["user", "item"], "train")
    require_columns(test, ["user", "item", *([] if liked is None else ["rating"])], "test")
    valid_frames = _collect_validation_pairs(models, valid)
    check_disjoint(test, {"train": train, **valid_frames})
    valid = pd.concat(valid_frames.values()).drop_duplicates() if valid_frames else None
    if liked is not None:
        test = test[validate_ratings(test["rating"], len(test)) >= liked]
    if test.empty:
        raise ValueError(f"No test row is relevant, with liked={liked!r}.")
    users = IdIndex.from_ids(test["user"])[0].ids
    recommenders = {POPULARITY: partial(recommend_most_rated, train)}
    recommenders |= {name: model.recommend for name, model in models.items()}
    scores = {
        name: compute_ndcg_and_recall(_recommend_unseen(recommend, users, n, valid), test, n)
        for name, recommend in recommenders.items()
    }
    popularity_ndcg = scores[POPULARITY][0]
    table = [
        (*_estimate_mean(ndcg), *_estimate_mean(recall), *_estimate_mean(ndcg - popularity_ndcg))
        for ndcg, recall in scores.values()
    ]
    names = ("ndcg", "recall", "difference")
    columns = [name + suffix for name in names for suffix in ("", "_low", "_high")]
    return pd.DataFrame(table, pd.Index(scores, name="model"), columns)


def recommend_most_rated(train: pd.DataFrame, users: pd.Index, n: int) -> pd.DataFrame:
    """Return, for each user, the ``n`` unseen items with the most rows in ``train``."""
    train_users, user_indices = IdIndex.from_ids(train["user"])
    items, item_indices = IdIndex.from_ids(train["item"])
    ranking = np.argsort(-np.bincount(item_indices), kind="stable")
    rows_by_user, lists = train.groupby(user_indices).indices, []
    for user in train_users.get_indices(users):
        seen = item_indices[rows_by_user.get(user, [])]
        lists.append(np.setdiff1d(ranking[: n + len(seen)], seen, assume_unique=True)[:n])
    list_users = users.repeat(list(map(len, lists)))
    return pd.DataFrame({"user": list_users, "item": items.ids[np.concatenate(lists)]})


def _collect_validation_pairs(
    models: Mapping[str, Any], valid: pd.DataFrame | None
) -> dict[str, pd.DataFrame]:
    """Return the pairs of ``valid`` and of each model's ``valid``, named for error messages."""
    frames = {}
    if valid is not None:
        require_columns(valid, ["user", "item"], "valid")
        frames["valid"] = valid[["user", "item"]]
    for name, model in models.items():
        if (pairs := getattr(model, "valid_pairs_", None)) is not None:
            users, items = pairs.users.ids, pairs.items.ids
            frames[f"the valid that models[{name!r}] was fitted with"] = pd.DataFrame(
                {"user": users[pairs.user_indices], "item": items[pairs.item_indices]}
            )
    return frames


def _recommend_unseen(
    recommend: Callable[..., pd.DataFrame], users: pd.Index, n: int, valid: pd.DataFrame | None
) -> pd.DataFrame:
    """Return lists without the pairs in ``valid``. They may be longer than ``n``."""
    lists = recommend(users, n)
    if valid is None or not find_shared_pairs(lists, valid).any():
        return lists
    lists = recommend(users, n + int(np.bincount(IdIndex.from_ids(valid["user"])[1]).max()))
    return lists[~find_shared_pairs(lists, valid)]


def _estimate_mean(values: np.ndarray) -> Interval:
    """Return the mean of one value per user, with its 95% t interval."""
    mean, user_count = float(values.mean()), len(values)
    standard_error = values.std(ddof=1) / np.sqrt(user_count) if user_count > 1 else np.nan
    margin = float(stdtrit(user_count - 1, 0.975) * standard_error)
    return Interval(mean, mean - margin, mean + margin)
