"""The contract of the models that only order items."""

import numpy as np
import pandas as pd
import pytest

from tests.contract import NEW_USER_ROWS, RANKERS, build_model
from tests.small import TEST, TRAIN, VALID

pytestmark = pytest.mark.parametrize("model_class", RANKERS)

PAIR = ["user", "item"]


def test_ranker_needs_no_rating_column_and_no_scaler(model_class):
    model = build_model(model_class).fit(TRAIN[PAIR], valid=VALID[PAIR])
    assert not hasattr(model, "scaler_")
    top = model.with_history(NEW_USER_ROWS[PAIR]).recommend("new user", n=10)
    assert len(top) == 10
    assert top.score.nunique() > 1
    assert not top.item.isin(NEW_USER_ROWS.item).any()


def test_constant_ratings_are_equivalent_to_no_ratings(model_class):
    frames = TRAIN[PAIR], TRAIN[PAIR].assign(rating=1)
    pd.testing.assert_frame_equal(*(build_model(model_class).fit(x).recommend(100) for x in frames))


def test_score_is_ndcg_at_10(model):
    ndcgs = []
    for user, relevant in TEST.groupby("user").item:
        ranks = np.flatnonzero(model.recommend(user, n=10).item.isin(relevant)) + 1
        ideal_ranks = np.arange(1, min(len(relevant), 10) + 1)
        ndcgs.append(sum(1 / np.log2(ranks + 1)) / sum(1 / np.log2(ideal_ranks + 1)))
    assert model.score(TEST[PAIR]) == pytest.approx(np.mean(ndcgs))
