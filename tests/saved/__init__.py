"""Models as released versions saved them, with what they predicted."""

from pathlib import Path

import pandas as pd

from tests.small import TEST

DIRECTORY = Path(__file__).parent
NEW_USER_ROWS = pd.DataFrame(
    {"user": "new", "item": ["film 1", "film 2"], "rating": 1, "text": "rude"}
)


def collect_predictions(model):
    pairs = pd.concat([TEST.iloc[:10], TEST.iloc[:5].assign(user="new")])
    return [*model.predict(pairs), *model.with_history(NEW_USER_ROWS).predict(pairs)]
