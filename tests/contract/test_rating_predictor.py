"""The contract of the models that predict ratings."""

import numpy as np
import pytest

from tests.contract import RATING_PREDICTORS, assert_valid_predictions, build_model
from tests.small import TEST, TRAIN, VALID

pytestmark = pytest.mark.parametrize("model_class", RATING_PREDICTORS)


def test_score_is_negative_rmse(model):
    rmse = np.sqrt(np.mean((model.predict(TEST) - TEST.rating) ** 2))
    assert model.score(TEST) == pytest.approx(-rmse)
    assert model.score(TEST[["user", "item"]], TEST.rating) == pytest.approx(-rmse)


@pytest.mark.parametrize(("low", "high"), [(0.5, 4), (0, 100), (-10, 10)])
def test_error_is_invariant_to_the_rating_scale(model_class, model, low, high):
    def rescale_ratings(rows):
        return rows.assign(rating=low + (rows.rating - 1) * (high - low) / 4)

    train, valid, test = map(rescale_ratings, (TRAIN, VALID, TEST))
    rescaled = build_model(model_class).fit(train, valid=valid)
    assert_valid_predictions(rescaled, test, train)
    assert rescaled.score(test) * 4 / (high - low) == pytest.approx(model.score(TEST), rel=0.03)


@pytest.mark.parametrize("value", [np.nan, np.inf, "five"])
def test_invalid_rating_error_names_its_row(model_class, value):
    train = TRAIN.reset_index(drop=True).astype({"rating": object})
    train.loc[17, "rating"] = value
    with pytest.raises(ValueError, match="row 17"):
        build_model(model_class).fit(train)


def test_fit_requires_a_rating_column(model_class):
    with pytest.raises(ValueError, match="no 'rating' column"):
        build_model(model_class).fit(TRAIN.drop(columns="rating"))


def test_recommend_rejects_constant_ratings(model_class):
    with pytest.raises(ValueError, match="Every training rating is 1"):
        build_model(model_class).fit(TRAIN.assign(rating=1)).recommend(100)
