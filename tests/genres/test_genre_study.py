"""The genre chapter's splits and baselines, and the result on MovieLens."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from recutils.book.studies.genre import (
    GenreRidge,
    build_models,
    run_comparison,
    split_per_user,
    tabulate_learning_curve,
)
from recutils.data import simulate_movies
from recutils.evaluation import rmse

DATA = simulate_movies(40, 200, 4000, genre_signal=2.0)


def test_split_per_user_nests_training_sets_and_shares_test_rows():
    (small, test), (large, same_test) = (split_per_user(DATA.ratings, n, 3) for n in (10, 70))
    lengths = DATA.ratings.user.value_counts()
    for rows, size in ((small, 10), (large, 70), (test, 30)):
        assert rows.user.value_counts().to_dict() == dict.fromkeys(
            lengths.index[lengths >= 100], size
        )
    assert test.equals(same_test)
    assert set(small.index) < set(large.index)
    assert set(large.index).isdisjoint(test.index)
    assert not test.equals(split_per_user(DATA.ratings, 10, 4)[1])
    with pytest.raises(ValueError, match="100 ratings or more"):
        split_per_user(small, 10, 0)


def test_genre_ridge_matches_scikit_learn_per_user():
    train, test = split_per_user(DATA.ratings, 60, 0)
    model = GenreRidge(DATA.items).fit(train)
    features = DATA.items.genres.str.get_dummies() / model.penalties_[1] ** 0.5
    features["intercept"] = 1 / model.penalties_[0] ** 0.5
    for user, rows in train.groupby("user"):
        ridge = Ridge(fit_intercept=False)
        ridge.fit(features.loc[rows.item], rows.rating - train.rating.mean())
        test_rows = test[test.user == user]
        expected = ridge.predict(features.loc[test_rows.item]) + train.rating.mean()
        np.testing.assert_allclose(model.predict(test_rows), expected.clip(1, 5), atol=1e-4)


def test_learning_curve_matches_direct_computation():
    models = {name: build_models(DATA.items)[name] for name in ("user's mean", "genre ridge")}
    runs = {size: run_comparison(models, DATA.ratings, size, [0]) for size in (10, 60)}
    curve = tabulate_learning_curve(runs).set_index(["model", "size"])
    expected = pd.Series(dtype=float)
    for size in runs:
        train, test = split_per_user(DATA.ratings, size, 0)
        expected[size] = rmse(test.rating, test.user.map(train.groupby("user").rating.mean()))
    np.testing.assert_allclose(curve.rmse["user's mean"], expected, atol=1e-5)
    assert curve.change["user's mean", 60] == pytest.approx(expected[60] - expected[10], abs=1e-5)
    assert curve.gap_high["genre ridge", 60] < 0


def test_default_genre_dnn_has_lower_rmse_than_user_mean_on_movielens(load_real_dataset):
    data = load_real_dataset("ml-100k")
    models = {name: build_models(data.items, "cpu")[name] for name in ("user's mean", "GenreDNN")}
    results = run_comparison(models, data.ratings, 60, [0])
    assert results.rows.user.nunique() == 364
    assert results.interval("GenreDNN", "user's mean").high < 0
