"""The behavior that every model has. A model joins by being listed in ``recutils.models``."""

import inspect
from functools import cache

import numpy as np
import pandas as pd

from recutils import models
from recutils.models.base import Ranker, RatingPredictor
from tests.contract import examples
from tests.small import TRAIN, VALID, build_small_model

MODEL_CLASSES = [
    *(getattr(models, name) for name in models.__all__),
    examples.GMF,
    examples.ItemCount,
]
RATING_PREDICTORS = [cls for cls in MODEL_CLASSES if issubclass(cls, RatingPredictor)]
RANKERS = [cls for cls in MODEL_CLASSES if issubclass(cls, Ranker)]

# On 400 rows, tuned biases leave most networks nothing to learn, so they would keep epoch 0.
SCHEDULE = {"epochs": 6, "batch_size": 50, "learning_rate": 0.01}
NETWORK_PARAMETERS = {
    "DMF": SCHEDULE | {"biases": False},
    "DeepCoNN": SCHEDULE | {"learning_rate": 0.002, "n_filters": 32, "patience": None},
    "DeepFRR": SCHEDULE | {"biases": False, "n_filters": 32, "n_factors": 16},
    "DeepFM": SCHEDULE | {"regularization": 1.0},
    "WideDeep": SCHEDULE | {"biases": False},
    "ReviewRNN": SCHEDULE | {"biases": False, "max_words": 24},
    "GMF": {"epochs": 30, "batch_size": 50, "learning_rate": 0.05, "biases": False},
}

NEW_USER_ROWS = pd.DataFrame(
    {
        "user": "new user",
        "item": [*TRAIN.item.unique()[:4], "new item"],
        "rating": 1.0,
        "text": "awful rude and not helpful",
    }
)


def build_model(model_class, **parameters):
    defaults = NETWORK_PARAMETERS.get(model_class.__name__, {})
    return build_small_model(model_class, **defaults | parameters)


@cache
def get_fitted_model(model_class):
    return build_model(model_class).fit(TRAIN, valid=VALID)


def list_classes_with_parameter(parameter):
    return [cls for cls in MODEL_CLASSES if parameter in inspect.signature(cls).parameters]


def assert_valid_predictions(model, X, train):
    """Predictions are finite, and inside the training range if they are ratings."""
    predictions = model.predict(X)
    assert isinstance(predictions, np.ndarray)
    assert predictions.shape == (len(X),)
    assert np.isfinite(predictions).all()
    if not isinstance(model, Ranker):
        assert train.rating.min() <= predictions.min() <= predictions.max() <= train.rating.max()
