"""A small data set with ids, texts and genres, and each model configured to fit it quickly."""

import inspect

import numpy as np
import pandas as pd

from recutils import models

SENTIMENTS = ["awful rude", "not helpful", "fine overall", "good friendly", "great wonderful care"]


def generate_data():
    rng = np.random.default_rng(0)
    users, items = np.divmod(rng.choice(40 * 30, 500, replace=False), 30)
    user_factors, item_factors = rng.normal(size=(40, 2)), rng.normal(size=(30, 2))
    p, q = user_factors[users], item_factors[items]
    scores = 3.3 + 0.6 * (p[:, 0] + q[:, 0] + p[:, 1] * q[:, 1])
    stars = np.clip(np.rint(scores + rng.normal(0, 0.3, 500)), 1, 5)
    filler = ["doctor", "visit", "wait", "office", "staff", "bill", "teeth", "eyes", "nurse"]
    texts = [
        " ".join([*rng.choice(filler, rng.integers(7)), SENTIMENTS[int(s) - 1]]) for s in stars
    ]
    texts[3], texts[4] = "", "!!!"
    names = np.array([f"film {number}" for number in range(30)])
    ratings = pd.DataFrame({"user": users + 100, "item": names[items], "rating": stars})
    genres = rng.choice(["Action", "Comedy|Drama", "Action|Horror", "Drama"], 30)
    return ratings.assign(text=texts), pd.DataFrame({"genres": genres}, index=names)


RATINGS, ITEMS = generate_data()
TRAIN, VALID, TEST = RATINGS.iloc[:400], RATINGS.iloc[400:450], RATINGS.iloc[450:]


def build_small_model(model_class, **parameters):
    """``model_class`` is a class, or its name in ``recutils.models``."""
    if isinstance(model_class, str):
        model_class = getattr(models, model_class)
    accepted = inspect.signature(model_class).parameters
    defaults = {"epochs": 3, "device": "cpu", "items": ITEMS}
    return model_class(**{k: v for k, v in defaults.items() if k in accepted} | parameters)
