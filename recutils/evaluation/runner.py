"""Runs a comparison's fits through joblib. A failed or interrupted fit loses no other's result."""

import logging
import math
import time
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import clone
from tqdm import tqdm

from recutils.core.parameters import Seed, is_in_range, validate_value
from recutils.evaluation.fit_cache import FitCache, FitSummary
from recutils.evaluation.metrics import rmse
from recutils.evaluation.splits import Split
from recutils.models.base import Recommender

type JobKey = tuple[str, int]  # a model's name and a split's seed


class FitResult(NamedTuple):
    """After an ``error``, ``predictions`` and ``summary`` are NaN."""

    predictions: np.ndarray
    summary: FitSummary
    model: Recommender | None = None
    error: Exception | None = None


def validate_models(models: Any, methods: tuple[str, ...]) -> None:
    """Raise unless ``models`` maps names to instances that have each of ``methods``."""
    if not isinstance(models, Mapping):
        raise ValueError(
            "models must be a dict of names and models, such as {'MF': MF()}, "
            f"not {type(models).__name__}."
        )
    for name, model in models.items():
        if isinstance(model, type) or not all(hasattr(model, method) for method in methods):
            raise ValueError(
                f"models[{name!r}] must be a model instance, such as MF(), with the methods "
                f"{', '.join(methods)}; got {model!r}."
            )


def run_fits(
    models: Mapping[str, Recommender],
    splits: Mapping[int, Split],
    keep_models: bool,
    n_jobs: int | None,
    cache: FitCache,
) -> dict[JobKey, FitResult]:
    """Fit each model on each split. Only this process uses ``cache``: workers need no shared disk.

    With ``keep_models``, the first split's results hold their fitted models.
    """
    if n_jobs is not None and (not is_in_range(n_jobs, Integral, -math.inf) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a nonzero integer or None, not {n_jobs!r}.")
    results, tasks, cache_paths = {}, [], {}
    for name, model in models.items():
        for seed, split in splits.items():
            key, seeded_model = (name, seed), _clone_with_seed(name, model, seed)
            keep_model = keep_models and seed == next(iter(splits))
            cache_paths[key] = cache.get_path(seeded_model, split)
            if not keep_model and (cached := cache.load_entry(cache_paths[key])):
                results[key] = FitResult(*cached)
            else:
                tasks.append(delayed(_fit_and_predict)(key, seeded_model, split, keep_model))
    completed = Parallel(n_jobs, return_as="generator_unordered")(tasks)
    for key, result in tqdm(completed, "compare", len(tasks), unit="fit", delay=2, leave=False):
        results[key] = result
        if result.error is None:
            cache.save_entry(cache_paths[key], result.predictions, result.summary)
        else:
            logging.getLogger("recutils").warning(f"The fit {key} failed: {result.error!r}")
    results = {key: results[key] for key in cache_paths}  # in order of submission
    errors = [result.error for result in results.values() if result.error is not None]
    if len(errors) == len(results):
        raise errors[0]
    return results


def _clone_with_seed(name: str, model: Recommender, seed: int) -> Recommender:
    """Return an unfitted copy of ``model``, with ``seed`` added to its ``random_state``."""
    state = model.get_params(deep=False).get("random_state")
    validate_value(f"random_state of models[{name!r}]", state, Seed | None)
    return (
        clone(model) if state is None else clone(model).set_params(random_state=int(state) + seed)
    )


def _fit_and_predict(
    key: JobKey, model: Recommender, split: Split, keep_model: bool
) -> tuple[JobKey, FitResult]:
    train, valid, test = split
    model = clone(model)  # the task outlives the fit, and must not retain its weights
    try:
        start = time.perf_counter()
        model.fit(train, valid=valid)
        seconds = time.perf_counter() - start
        predictions = model.predict(test.drop(columns="rating"))
        summary = FitSummary(
            seconds, getattr(model, "best_epoch_", math.nan), _compute_bias_rmse(model, test)
        )
    except Exception as error:
        return key, FitResult(np.full(len(test), np.nan), FitSummary(), error=error)
    return key, FitResult(predictions, summary, model if keep_model else None)


def _compute_bias_rmse(model: Any, test: pd.DataFrame) -> float:
    """Return the test RMSE of a network's biases alone, or NaN for any other model."""
    predictions = model.predict_biases(test) if hasattr(model, "predict_biases") else None
    return math.nan if predictions is None else rmse(test["rating"], predictions)
