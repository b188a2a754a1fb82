"""Default settings on the real data: the accuracy that the reference page states."""

import numpy as np

import recutils
from recutils.models import BayesianMF, Biases


def test_movielens_rmse_and_interval_coverage_meet_documented_values(load_real_dataset):
    data, errors, coverages = load_real_dataset("ml-100k"), [], []
    for train, test in data.folds:
        model = BayesianMF(items=data.items, users=data.users).fit(train)
        bounds = model.predict_interval(test, level=0.9)
        errors.append(-model.score(test))
        coverages.append(test.rating.between(bounds.lower, bounds.upper).mean())
    assert np.mean(errors) <= 0.873
    assert 0.88 <= np.mean(coverages) <= 0.93


def test_mse_on_sparse_reviews_is_no_worse_than_biases(load_real_dataset):
    reviews = load_real_dataset("amazon-2014/Musical_Instruments").ratings
    mse = recutils.compare({"Biases": Biases(), "BayesianMF": BayesianMF()}, reviews).mse
    assert mse["BayesianMF"] <= 1.005 * mse["Biases"]


def test_mse_on_copied_reviews_is_no_worse_than_biases(load_real_dataset):
    train, valid, test = recutils.split(load_real_dataset("amazon-2018/All_Beauty").ratings)
    biases, bayesian = (
        x.fit(train, valid=valid).score(test) ** 2 for x in (Biases(), BayesianMF())
    )
    assert bayesian <= 1.005 * biases


def test_cold_start_item_rmse_is_lower_than_biases(load_real_dataset):
    data = load_real_dataset("ml-100k")
    ratings = data.folds[0][0]
    is_cold = ratings["item"] % 5 == 0
    biases, bayesian = (
        -model.fit(ratings[~is_cold]).score(ratings[is_cold])
        for model in (Biases(), BayesianMF(items=data.items, epochs=40))
    )
    assert bayesian < biases - 0.01
