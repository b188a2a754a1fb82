import numpy as np
import pandas as pd
import pytest

import recutils
from recutils.data import simulate_movies
from recutils.models import Biases, GlobalMean, ItemKNN, item_knn
from tests.small import TEST, TRAIN, VALID


def test_global_mean_predicts_training_mean():
    assert GlobalMean().fit(TRAIN).predict(TEST) == pytest.approx(TRAIN.rating.mean())


@pytest.mark.parametrize("lambdas", [(0.5, 0.5), (3, 20), (100, 1)])
def test_biases_match_dense_ridge_regression(lambdas):
    users, items = pd.get_dummies(TRAIN.user), pd.get_dummies(TRAIN.item)
    X, mean = np.hstack([users, items]).astype(float), TRAIN.rating.mean()
    ridge = np.diag(np.repeat(lambdas, [users.shape[1], items.shape[1]]))
    expected = mean + X @ np.linalg.solve(X.T @ X + ridge, X.T @ (TRAIN.rating - mean))
    predicted = Biases(*lambdas).fit(TRAIN).predict(TRAIN)
    np.testing.assert_allclose(predicted, expected.clip(1, 5), atol=1e-3)


def test_tuned_regularization_is_higher_without_bias_signal():
    def tune_regularization(bias_signal):
        data = simulate_movies(
            bias_signal=bias_signal, factor_signal=0, genre_signal=0, mood_signal=0
        )
        return Biases().fit(data.ratings).item_regularization_

    assert tune_regularization(0) > 8 * tune_regularization(2)


def test_fit_does_not_train_on_validation_rows():
    model = Biases(2, 2)
    expected = model.fit(TRAIN).predict(TEST)
    np.testing.assert_array_equal(model.fit(TRAIN, valid=VALID).predict(TEST), expected)


def test_fit_drops_validation_rows_that_are_training_rows(caplog):
    disjoint = Biases().fit(TRAIN, valid=VALID)
    overlapping = Biases().fit(TRAIN, valid=pd.concat([TRAIN, VALID]))
    np.testing.assert_array_equal(overlapping.predict(TEST), disjoint.predict(TEST))
    assert "400 validation rows" in caplog.text


def test_with_history_gives_new_user_regularized_mean():
    model = Biases(2, 1e9).fit(TRAIN)
    rows = pd.DataFrame({"user": "new", "item": TRAIN.item.unique()[:2], "rating": [5, 4]})
    mean = TRAIN.rating.mean()
    assert model.with_history(rows).predict(rows) == pytest.approx(mean + (9 - 2 * mean) / 4)


def test_fit_keeps_latest_duplicate(caplog):
    timestamps = pd.to_datetime(["2021", "2020", "2020"])
    rows = pd.DataFrame(
        {"user": 1, "item": list("aab"), "rating": [5, 1, 3], "timestamp": timestamps}
    )
    assert GlobalMean().fit(rows).predict(rows)[0] == 4
    assert GlobalMean().fit(rows.drop(columns="timestamp")).predict(rows)[0] == 2
    assert "Dropped 1" in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Biases(-1).fit(TRAIN), "user_regularization must be"),
        (lambda: Biases().fit(TRAIN.rename(columns={"user": "userId"})), "no 'user' column"),
        (lambda: Biases().fit(TRAIN, [1, 2]), "Expected 400 ratings"),
        (lambda: Biases().fit(TRAIN.assign(item=None)), "has no item"),
        (lambda: Biases().fit(TRAIN).recommend(100, n=0), "n must be"),
        (lambda: Biases().fit(TRAIN).with_history(TEST[["user", "item"]]), "no 'rating' column"),
    ],
)
def test_invalid_input_raises_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_fit_rejects_dataset_instead_of_dataframe():
    with pytest.raises(TypeError, match="must be a DataFrame"):
        Biases().fit(recutils.Dataset("custom", TRAIN))


def test_item_knn_similarities_respect_max_history_length(monkeypatch):
    assert ItemKNN().fit(TRAIN).similarities_.any()
    monkeypatch.setattr(item_knn, "MAX_HISTORY_LENGTH", 1)  # no two items share a rater
    assert not ItemKNN().fit(TRAIN).similarities_.any()
