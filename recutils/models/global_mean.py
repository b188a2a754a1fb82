"""The constant baseline."""

import numpy as np
import pandas as pd

from recutils.core.interactions import Interactions
from recutils.models.base import RatingPredictor


class GlobalMean(RatingPredictor):
    """Predict the mean training rating, for every user and item."""

    def _fit(self, train: Interactions, valid: Interactions | None) -> None:
        """``scaler_`` already holds the mean, whose z-score is 0."""

    def _score_pairs(self, pairs: Interactions) -> np.ndarray:
        return np.zeros(len(pairs))

    def _fold_in(self, changed: Interactions, items: pd.DataFrame | None) -> None:
        """New users and items get the mean too."""
