"""GenreDNN on worked examples, and on synthetic users with known preferences."""

import numpy as np
import pandas as pd
import pytest

from recutils.models import GenreDNN
from recutils.models.genre_dnn import estimator

ITEMS = pd.DataFrame({"genres": np.tile(["Action", "Comedy", "Drama"], 30)})
NEW_ITEMS = pd.DataFrame({"genres": ["Action", "Comedy"]}, index=["new action", "new comedy"])
FAST_PARAMETERS = {"learning_rate": 0.02, "epochs": 40, "device": "cpu"}


def make_ratings(user, genre, item_count=60):
    """Return ratings of 5 for the items in ``genre``, and of 2 for the rest."""
    ratings = np.where(ITEMS.genres[:item_count] == genre, 5.0, 2.0)
    return pd.DataFrame({"user": user, "item": range(item_count), "rating": ratings})


def make_pairs(users, items):
    return pd.DataFrame({"user": users, "item": items})


TRAIN = pd.concat([make_ratings("ann", "Action"), make_ratings("bob", "Comedy")], ignore_index=True)


@pytest.fixture(scope="module")
def model():
    return GenreDNN(ITEMS, **FAST_PARAMETERS).fit(TRAIN)


def test_preferences_are_genre_fractions_of_training_rows():
    items = pd.DataFrame({"genres": ["A|B", "A", "A|C", "C"]}, index=list("wxyz"))
    train = pd.DataFrame({"user": [1, 1, 1, 2], "item": list("wxyz"), "rating": [5, 1, 3, 4]})
    valid = pd.DataFrame({"user": [1], "item": ["z"], "rating": [2]})
    fitted = GenreDNN(items, epochs=1).fit(train, valid=valid)
    np.testing.assert_allclose(fitted.preferences.loc[[1, 2]], [[0.6, 0.2, 0.2], [0, 0, 1]])
    assert [layer.shape[1] for layer in fitted.layers_] == [7, 7, 4]


def test_recommend_ranks_unrated_items_by_preferred_genre(model):
    top = model.recommend(["ann", "bob"], n=10)
    assert ITEMS.genres[top.item].tolist() == ["Action"] * 10 + ["Comedy"] * 10
    assert (top.item >= 60).all()


def test_with_history_scores_new_items_from_genres(model):
    pairs = make_pairs(["ann", "ann", "bob", "bob"], ["new action", "new comedy"] * 2)
    updated = model.with_history(items=NEW_ITEMS)
    np.testing.assert_allclose(updated.predict(pairs), [5, 2, 2, 5], atol=0.1)
    np.testing.assert_allclose(model.predict(pairs), 3)


def test_with_history_warns_about_and_ignores_unknown_genres(model, caplog):
    updated = model.with_history(items=pd.DataFrame({"genres": ["Action|Noir"]}, index=["new"]))
    assert "Noir" in caplog.text
    assert updated.predict(make_pairs(["ann"], "new")) == model.predict(make_pairs(["ann"], 0))


@pytest.mark.parametrize("row_count", [12, 60])
def test_with_history_trains_new_users_only(model, row_count):
    updated = model.with_history(make_ratings("cat", "Drama", row_count))
    np.testing.assert_allclose(
        updated.predict(make_pairs("cat", [60, 61, 62])), [2, 2, 5], atol=0.3
    )
    np.testing.assert_array_equal(updated.predict(TRAIN), model.predict(TRAIN))


def test_with_history_retrains_user_with_changed_ratings(model):
    updated = model.with_history(make_ratings("ann", "Drama"))
    np.testing.assert_allclose(
        updated.predict(make_pairs("ann", [60, 61, 62])), [2, 2, 5], atol=0.1
    )


def test_predict_decodes_predict_proba():
    noisy = TRAIN.assign(rating=np.random.default_rng(0).integers(1, 6, len(TRAIN)))
    fitted = GenreDNN(ITEMS, stopping=None, epochs=3).fit(noisy)
    probabilities = fitted.predict_proba(noisy)
    assert fitted.classes_.tolist() == [1, 2, 3, 4, 5]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(fitted.predict(noisy), probabilities @ [1, 2, 3, 4, 5])
    modes = fitted.set_params(decode="argmax").predict(noisy)
    np.testing.assert_array_equal(modes, probabilities.argmax(axis=1) + 1)
    assert fitted.predict_proba(noisy.iloc[:0]).shape == (0, 5)


def test_predict_proba_returns_base_rates_for_unknown_ids():
    rows = pd.DataFrame({"user": list("aaab"), "item": range(4), "rating": [5, 5, 5, 1]})
    fitted = GenreDNN(ITEMS, epochs=1).fit(rows)
    probabilities = fitted.predict_proba(make_pairs(["b", "unknown"], ["unknown", 0]))
    np.testing.assert_allclose(probabilities, [[(1 + 1) / 5, (0 + 3) / 5], [0.25, 0.75]])


def test_stopping_selects_epochs_per_user_shared_or_last():
    users = ["consistent", "inconsistent", "few rows"]
    train = pd.concat([make_ratings(user, "Action", 30) for user in users])
    valid = pd.concat(
        [
            make_ratings("consistent", "Action")[30:],
            make_ratings("inconsistent", "Comedy")[30:],
            make_ratings("few rows", "Comedy")[30:33],
        ]
    )
    own = GenreDNN(ITEMS, **FAST_PARAMETERS).fit(train, valid=valid)
    assert own.best_epochs["inconsistent"] < 3 < 15 < own.best_epochs["consistent"]
    assert own.best_epochs["few rows"] == own.history_.valid_rmse.idxmin()
    shared = GenreDNN(ITEMS, stopping="shared", **FAST_PARAMETERS).fit(train, valid=valid)
    assert set(shared.best_epochs) == {shared.history_.valid_rmse.idxmin()}
    last = GenreDNN(ITEMS, stopping=None, **FAST_PARAMETERS).fit(train, valid=valid)
    assert set(last.best_epochs) == {40}


def test_patience_stops_training():
    valid = make_ratings("ann", "Drama", 90)[60:]
    fitted = GenreDNN(ITEMS, patience=5, **FAST_PARAMETERS).fit(TRAIN, valid=valid)
    assert fitted.history_.index[-1] == fitted.history_.valid_rmse.idxmin() + 5 < 40


def test_fit_does_not_train_on_validation_rows():
    valid = make_ratings("ann", "Action", 90)[60:]
    fits = [
        GenreDNN(ITEMS, **FAST_PARAMETERS).fit(TRAIN, valid=valid.assign(rating=rating))
        for rating in (2, 5)
    ]
    pd.testing.assert_series_equal(*(fitted.history_.train_loss for fitted in fits))


def test_fit_learns_preferences_from_continuous_ratings():
    noise = np.random.default_rng(0).normal(0, 4, len(TRAIN))
    continuous = TRAIN.assign(rating=18 * TRAIN.rating + noise)
    fitted = GenreDNN(ITEMS, **FAST_PARAMETERS).fit(continuous)
    np.testing.assert_allclose(fitted.predict(make_pairs("ann", [60, 61])), [90, 36], atol=5)


def test_fit_warns_about_rated_items_without_genres(caplog):
    fitted = GenreDNN(ITEMS.iloc[3:], **FAST_PARAMETERS).fit(TRAIN)
    assert "no genre for 3 of the rated items" in caplog.text
    assert fitted.predict(make_pairs("ann", [0]))[0] == pytest.approx(3)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"items": None}, r"GenreDNN\(items=data.items\)"),
        ({"items": NEW_ITEMS}, "indexed by the rated ids.*'new action'"),
        ({"decode": "mode"}, "decode must be"),
        ({"decode": None}, "decode must be"),
        ({"batch_size": None}, "batch_size must be"),
        ({"stopping": True}, "stopping must be"),
        ({"dropout": 1.0}, "dropout must be"),
    ],
)
def test_fit_rejects_invalid_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        GenreDNN(ITEMS).set_params(**parameters).fit(TRAIN)


def test_fit_rejects_more_than_max_weights(monkeypatch):
    monkeypatch.setattr(estimator, "MAX_WEIGHTS", 7 * 4 + 7 * 8 + 2 * 8)
    with pytest.raises(ValueError, match="networks for 1 users, not 2"):
        GenreDNN(ITEMS).fit(TRAIN)


def test_predict_rejects_invalid_decode_set_after_fit():
    fitted = GenreDNN(ITEMS, epochs=1).fit(TRAIN).set_params(decode="mode")
    with pytest.raises(ValueError, match="decode must be 'expectation' or 'argmax', not 'mode'"):
        fitted.predict(TRAIN)
