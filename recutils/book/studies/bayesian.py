"""The Bayesian chapter's ablation, which adds one component at a time to matrix factorization."""

from itertools import pairwise
from typing import Any

import pandas as pd

from recutils.book.studies.differences import collect_errors, compute_pairwise_differences
from recutils.data import Dataset
from recutils.evaluation import Comparison
from recutils.models import MF, PMF, BayesianMF, Biases
from recutils.models.base import Recommender


def build_ablation_models(data: Dataset, **shared: Any) -> dict[str, Recommender]:
    """Return three baselines, then the cumulative variants. ``shared`` is passed to each MF."""
    components: dict[str, dict[str, Any]] = {
        "Sampling": {"who_rated_what": False, "ordinal": False, "personal_noise": False},
        "+ who rated what": {"who_rated_what": True},
        "+ side data": {"items": data.items, "users": data.users},
        "+ ordered stars": {"ordinal": True},
        "+ personal noise": {"personal_noise": None},
        "+ rating times": {"use_time": True},
    }
    models: dict[str, Recommender] = {"Biases": Biases(), "PMF": PMF(**shared), "MF": MF(**shared)}
    for name, parameters in components.items():
        shared |= parameters
        models[name] = BayesianMF(**shared)
    return models


def tabulate_ablation(results: Comparison) -> pd.DataFrame:
    """Return each RMSE, overall and on the first split, and the difference from the row above."""
    names = list(results.labels)
    pairs = [(model, previous) for previous, model in pairwise([names[0], *names])]
    table = compute_pairwise_differences(results, pairs).rename(columns={"difference": "step"})
    first_split_errors = collect_errors(results).xs(results.rows["split"].iloc[0])
    table["first"] = first_split_errors.pow(2).mean(skipna=False).to_numpy() ** 0.5
    return table[["model", "rmse", "first", "step", "low", "high"]]
