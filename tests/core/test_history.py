"""The state stored for each pair: its latest rating, its latest text, and membership of valid."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recutils
from recutils.core.history import merge_history
from recutils.core.interactions import Interactions
from recutils.models import Biases
from tests.small import TEST, TRAIN, VALID, build_small_model

TEXT_MODELS = ["DeepCoNN", "DeepFRR", "DeepFM", "WideDeep", "ReviewRNN", "BayesianMF"]
NOW = pd.Timestamp("2020-06-01")
DAY = pd.Timedelta(days=1)


@pytest.fixture(scope="module", params=["Biases", "ItemKNN", "MF", "GenreDNN", *TEXT_MODELS])
def model(request):
    return build_small_model(request.param).fit(TRAIN.assign(timestamp=NOW), valid=VALID)


def test_with_history_ignores_older_rows_and_applies_newer_or_undated_rows(model):
    rows = TRAIN.iloc[10:110].assign(rating=1.0, text="awful rude")
    before = model.predict(TEST)
    older = model.with_history(rows.assign(timestamp=NOW - DAY))
    np.testing.assert_array_equal(older.predict(TEST), before)
    newer = model.with_history(rows.assign(timestamp=NOW + DAY)).predict(TEST)
    assert not np.allclose(newer, before, atol=1e-3)
    np.testing.assert_allclose(model.with_history(rows).predict(TEST), newer, atol=1e-5)


@pytest.mark.parametrize("field", ["rating", "text"])
@pytest.mark.parametrize("is_blank", [False, True])
def test_with_history_keeps_stored_value_of_missing_field(model, field, is_blank):
    if type(model).__name__ not in TEXT_MODELS:
        pytest.skip("needs a model of both ratings and texts")
    rows = TRAIN.iloc[10:110].drop_duplicates(["user", "text"])
    partial = rows.assign(**{field: None}) if is_blank else rows.drop(columns=field)
    expected = model.with_history(rows).predict(TEST)
    np.testing.assert_allclose(model.with_history(partial).predict(TEST), expected, atol=0.02)
    stored = model.with_history(partial).interactions_
    assert sorted(stored.ratings) == sorted(TRAIN.rating)


def test_save_preserves_timestamps(tmp_path):
    Biases().fit(TRAIN.assign(timestamp=NOW)).save(tmp_path / "model")
    loaded = recutils.load_model(tmp_path / "model")
    older = TRAIN.assign(rating=1.0, timestamp=NOW - DAY)
    np.testing.assert_array_equal(loaded.with_history(older).predict(TEST), loaded.predict(TEST))


def test_invalid_timestamps_raise_only_for_duplicate_pairs():
    model = Biases().fit(TRAIN.assign(timestamp="3/4/2021"))
    assert len(model.with_history(VALID.assign(timestamp="4/3/2021")).interactions_) == 450
    with pytest.raises(ValueError, match="'4/3/2021'"):
        model.with_history(TRAIN.assign(timestamp="4/3/2021"))


events = st.tuples(
    st.integers(0, 2),
    st.sampled_from([np.nan, 1, 2, 3]),
    st.sampled_from(["", "a", "b"]),
    st.integers(0, 4),
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.lists(events, min_size=1, max_size=5), min_size=1, max_size=4))
def test_merge_history_keeps_latest_value_of_each_field(calls):
    stored, texts = Interactions(np.zeros(0, int), np.zeros(0, int), np.zeros(0)), {}
    for call in calls:
        items, ratings, reviews, timestamps = map(np.array, zip(*call, strict=True))
        new = Interactions(
            0 * items, items, ratings.astype(float), reviews.astype(object), 1.0 * timestamps
        )
        stored, changed = merge_history(stored, new, 0)
        texts |= {
            item: text for item, text in zip(changed.items, changed.texts, strict=True) if text
        }
    sorted_events = sorted((event for call in calls for event in call), key=lambda event: event[3])
    assert sorted(stored.items) == sorted({event[0] for event in sorted_events})
    assert texts == {item: text for item, _, text, _ in sorted_events if text}
    rated = stored.drop_unrated()
    expected = {item: rating for item, rating, _, _ in sorted_events if not np.isnan(rating)}
    assert dict(zip(rated.items, rated.ratings, strict=True)) == expected


def test_recommend_excludes_validation_pairs_with_ids_absent_from_training(tmp_path):
    valid = pd.DataFrame(
        {"user": ["valid only", "100"], "item": ["film 1", "new item"], "rating": 3}
    )
    Biases().fit(TRAIN, valid=valid).save(tmp_path / "model")
    model = recutils.load_model(tmp_path / "model")
    model = model.with_history(items=pd.DataFrame(index=["new item"]))
    lists = model.recommend(["valid only", "unknown", 100], n=100).groupby("user").item.agg(set)
    assert lists["unknown"] - lists["valid only"] == {"film 1"}
    assert "new item" in lists["unknown"] - lists[100]
