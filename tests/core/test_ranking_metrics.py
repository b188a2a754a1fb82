"""NDCG and recall of top-n lists, against known values and against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import ndcg_score

from recutils.data import simulate_movies, split
from recutils.evaluation import compare_lists
from recutils.models import MF, Biases

RANK_2_GAIN = 1 / np.log2(3)  # the gain of a hit at rank 2; rank 1 gains 1, and rank 3 gains 1/2


def make_rows(**items_by_user):
    pairs = [(user, item) for user, items in items_by_user.items() for item in items]
    return pd.DataFrame(pairs, columns=["user", "item"])


class StubRecommender:
    def __init__(self, **lists):
        self.lists = make_rows(**lists)

    def recommend(self, users, n):
        return self.lists


TRAIN = make_rows(ann="a", bob="ab", cat="abc", dan="abcd")  # popularity order: a, b, c, d


def test_ndcg_and_recall_match_known_values():
    test = make_rows(ann="bcde", bob="d")
    table = compare_lists({"fixed": StubRecommender(ann="bxc", bob="cdx")}, TRAIN, test, n=3)
    assert table.ndcg["fixed"] == pytest.approx((1.5 / (1.5 + RANK_2_GAIN) + RANK_2_GAIN) / 2)
    assert table.recall["fixed"] == pytest.approx((2 / 4 + 1) / 2)


def test_popularity_skips_rated_items_and_handles_unknown_users():
    test = make_rows(bob="d", dan="e", eve="a")  # their lists are "cd", empty, and "ab"
    table = compare_lists({}, TRAIN, test, n=2)
    assert table.ndcg["Popularity"] == pytest.approx((RANK_2_GAIN + 0 + 1) / 3)
    assert table.recall["Popularity"] == pytest.approx(2 / 3)


def test_missing_list_scores_zero_and_long_list_is_truncated():
    table = compare_lists(
        {"fixed": StubRecommender(ann="bxc")}, TRAIN, make_rows(ann="bc", bob="c"), n=2
    )
    assert table.recall["fixed"] == pytest.approx((1 / 2 + 0) / 2)


def test_every_list_skips_validation_items():
    valid, test = make_rows(ann="bc"), make_rows(ann="d", bob="c")
    models = {
        "unfiltered": StubRecommender(ann="bcd", bob="c"),
        "filtered": StubRecommender(ann="d", bob="c"),
    }
    assert compare_lists(models, TRAIN, test, n=1, valid=valid).ndcg.tolist() == [1, 1, 1]
    assert compare_lists(models, TRAIN, test, n=1).ndcg.tolist() == [0.5, 0.5, 1]


def test_model_validation_rows_are_skipped_and_rejected_as_test_rows():
    valid = make_rows(ann="bc").assign(rating=3)
    models = {"Biases": Biases().fit(TRAIN.assign(rating=range(10)), valid=valid)}
    assert compare_lists(models, TRAIN, make_rows(ann="d"), n=1).ndcg.tolist() == [1, 1]
    with pytest.raises(ValueError, match=r"valid that models\['Biases'\] was fitted with"):
        compare_lists(models, TRAIN, valid)


@pytest.mark.parametrize("role", ["train", "valid"])
def test_test_pairs_in_train_or_valid_are_rejected(role):
    test = pd.DataFrame({"user": ["1", "2"], "item": ["7", "8"], "rating": [1, 5]})
    frames = {"train": TRAIN, role: pd.DataFrame({"user": [1], "item": [7.0]})}
    with pytest.raises(ValueError, match=f"1 of 2 test rows .* in {role}"):
        compare_lists({}, test=test, liked=4, **frames)


def test_only_liked_items_are_relevant():
    test = make_rows(ann="bc", bob="c").assign(rating=[3, 4, 1])
    assert compare_lists({}, TRAIN, test, liked=4).ndcg["Popularity"] == pytest.approx(RANK_2_GAIN)
    assert compare_lists({}, TRAIN, test).ndcg["Popularity"] == pytest.approx(1)


def test_difference_interval_is_paired_t_interval_over_users():
    test = make_rows(ann="b", bob="d", cat="e")
    table = compare_lists({"fixed": StubRecommender(ann="b", bob="d", cat="de")}, TRAIN, test, n=2)
    expected = stats.ttest_rel([1, 1, RANK_2_GAIN], [1, RANK_2_GAIN, 0]).confidence_interval()
    np.testing.assert_allclose(table.loc["fixed", ["difference_low", "difference_high"]], expected)


def test_ndcg_matches_scikit_learn_for_any_id_type():
    train, test = split(simulate_movies(40, 60, 1200).ratings, sizes=(0.8, 0.2))
    test = test[test.item.isin(train.item)]
    model = MF(4, 4.0).fit(train)
    lists = model.recommend(test.user.unique(), n=60)
    scores = lists.assign(score=-np.arange(len(lists))).pivot_table("score", "user", "item")
    relevance = pd.crosstab(test.user, test.item).reindex_like(scores).fillna(0)
    expected = ndcg_score(relevance, scores.fillna(-1e9), k=5)
    for test_rows in (test, test.astype({"user": str, "item": str})):
        assert compare_lists({"MF": model}, train, test_rows, n=5).ndcg["MF"] == pytest.approx(
            expected
        )


@pytest.mark.parametrize(
    ("models", "arguments", "message"),
    [
        ({}, {"n": 0}, "at least 1"),
        ({}, {"liked": 9}, "No test row is relevant"),
        ({"Popularity": StubRecommender()}, {}, "another name"),
        ({"MF": MF}, {}, "must be a model instance"),
    ],
)
def test_compare_lists_rejects_invalid_arguments(models, arguments, message):
    with pytest.raises(ValueError, match=message):
        compare_lists(models, TRAIN, make_rows(ann="b").assign(rating=5), **arguments)
