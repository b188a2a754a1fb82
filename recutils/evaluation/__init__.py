"""Model comparison on shared splits, with confidence intervals."""

from recutils.evaluation.comparison import Comparison, compare
from recutils.evaluation.metrics import estimate, mae, mse, rmse
from recutils.evaluation.ranking import compare_lists

__all__ = ["Comparison", "compare", "compare_lists", "estimate", "mae", "mse", "rmse"]
