"""Default parameters on the real data sets must reach the accuracy that the book reports."""

import pytest

import recutils
from recutils import models


@pytest.mark.parametrize(
    ("name", "max_movielens_rmse", "max_amazon_mse"),
    [("Biases", 0.946, 0.730), ("MF", 0.912, 0.740), ("PMF", 0.920, 0.740), ("DMF", 0.920, 0.740)],
)
def test_default_parameters_meet_accuracy_thresholds(
    load_real_dataset, name, max_movielens_rmse, max_amazon_mse
):
    model = {name: getattr(models, name)()}
    assert (
        recutils.compare(model, splits=load_real_dataset("ml-100k").folds).rmse[name]
        <= max_movielens_rmse
    )
    reviews = load_real_dataset("amazon-2014/Musical_Instruments").ratings
    assert recutils.compare(model, reviews).mse[name] <= max_amazon_mse
