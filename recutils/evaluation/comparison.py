"""``compare`` and its result: the errors of several models on the same splits, with intervals."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pandas.plotting import PlotAccessor

from recutils.core.interactions import SIDES
from recutils.core.parameters import validate_value
from recutils.evaluation.fit_cache import FitCache
from recutils.evaluation.metrics import Interval, Metric, estimate
from recutils.evaluation.runner import run_fits, validate_models
from recutils.evaluation.splits import build_splits, collect_test_rows
from recutils.models.base import Recommender
from recutils.models.biases import Biases

INTERVAL_COLUMNS = ["difference", "low", "high"]
MIN_NETWORK_GAIN = 0.001  # as a fraction of the RMSE


class Comparison(pd.DataFrame):
    """The result of :func:`compare`: a DataFrame with one row per model.

    ``rmse``, ``mse``, ``mae`` and ``fit_seconds`` are means over the splits. ``difference`` is the
    model's ``metric`` minus the baseline's, so below zero is better; ``low`` and ``high`` bound
    its paired 95% confidence interval, from :func:`estimate`. A model with a leaky protocol is
    labeled in the index. If a fit failed, that model's values are NaN, and the column ``failure``
    holds the error.

    If any model is a network, ``best_epoch`` is the epoch that it kept, as a mean over the splits;
    0 is the untrained network. The column ``note`` appears if a network lowered the test RMSE of
    its own biases by less than 0.1%.

    A sorted, filtered or rounded copy is a ``Comparison`` too. A copy without the index of models,
    or without ``difference``, ``low`` and ``high``, has pandas' own ``plot``.

    Attributes
    ----------
    rows : DataFrame
        Every test row: ``split``, ``user``, ``item``, ``rating``, and the training rating
        counts of its user and item, ``user_history`` and ``item_history``.
    predictions : DataFrame
        One column per model, aligned with ``rows``.
    models : dict
        The models fitted on the first split, with ``keep_models=True``.
    test_train_ratio : float
        Test rows divided by training rows, for :func:`estimate`.
    """

    # pandas copies and pickles these attributes with the table.
    _metadata: ClassVar = [
        "rows", "predictions", "models", "baseline", "metric", "labels", "test_train_ratio"
    ]  # fmt: skip

    @property
    def _constructor(self) -> Callable[..., pd.DataFrame]:
        """The pandas subclassing hook, which builds each table derived from this one."""

        def build_table(*args: Any, **kwargs: Any) -> pd.DataFrame:
            table = pd.DataFrame(*args, **kwargs)
            return Comparison(table).__finalize__(self) if self._is_comparison(table) else table

        return build_table

    def _is_comparison(self, table: pd.DataFrame) -> bool:
        """Return whether ``table`` is indexed by these models, and has the interval columns."""
        has_models = set(table.index) <= set(getattr(self, "predictions", ()))
        return has_models and set(INTERVAL_COLUMNS) <= set(table.columns)

    def __finalize__(self, other: Any, method: str | None = None, **kwargs: Any) -> pd.DataFrame:
        if method == "concat":  # the rows may come from comparisons with other predictions
            return pd.DataFrame(self)
        return super().__finalize__(other, method, **kwargs)

    def interval(self, model: str, minus: str | None = None, metric: str | None = None) -> Interval:
        """A model's error, or its paired difference from another's, with a 95% interval."""
        return self._estimate_rows(self.rows, model, minus, metric)

    def by_history(
        self, of: str = "user", edges: Sequence[int] | None = None, baseline: str | None = None
    ) -> pd.DataFrame:
        """Each model's error, binned by the training rating count of the ``"user"`` or ``"item"``.

        ``edges`` are the bins' lower bounds. By default there are up to five bins of about equal
        size. There is one row per bin and model, with the paired difference from the baseline.
        """
        return self._tabulate_history(of, edges, baseline or self.baseline, self._list_models())

    def _list_models(self) -> list[str]:
        """Return the models in the index, in their original order; all, if it was replaced."""
        selected = [model for model in self.predictions if model in self.index]
        return selected if len(selected) == self.index.nunique() else list(self.predictions)

    def _tabulate_history(
        self, side: str, edges: Sequence[int] | None, baseline: str, models: Sequence[str]
    ) -> pd.DataFrame:
        if side not in SIDES:
            raise ValueError(f"of must be 'user' or 'item', not {side!r}.")
        lengths = self.rows[f"{side}_history"].to_numpy()
        quintiles = np.quantile(lengths, np.arange(5) / 5, method="lower")
        lower_bounds = np.unique([lengths.min(), *(quintiles if edges is None else edges)])
        table = []
        for _, rows in self.rows.groupby(np.searchsorted(lower_bounds, lengths, side="right")):
            minimum, maximum = rows[f"{side}_history"].agg(["min", "max"])
            history = f"{minimum}" if minimum == maximum else f"{minimum}–{maximum}"
            for model in models:  # pooled, since a small bin may have few rows in a split
                error = self._estimate_rows(rows, model, pooled=True).value
                difference = self._estimate_rows(rows, model, baseline, pooled=True)
                table.append((history, model, len(rows), error, *difference))
        columns = ["history", "model", "rows", self.metric, *INTERVAL_COLUMNS]
        return pd.DataFrame(table, columns=columns)

    @property
    def plot(self) -> PlotAccessor:
        """``plot(ax=None)`` draws each model's difference from the baseline, with its interval.

        It returns the axes. With other arguments, or as ``plot.bar()``, it is pandas' own plot.
        """
        is_comparison = self._is_comparison(self)
        return ComparisonPlot(self) if is_comparison else PlotAccessor(pd.DataFrame(self))

    def plot_history(
        self,
        of: str = "user",
        edges: Sequence[int] | None = None,
        baseline: str | None = None,
        models: Sequence[str] | None = None,
        ax: Any = None,
    ) -> Any:
        """Draw :meth:`by_history`, for ``models`` or for all. Returns the axes."""
        from recutils.evaluation.plots import plot_history

        baseline = self._get_label(baseline or self.baseline)
        selected = set(map(self._get_label, models or set(self._list_models()) - {baseline}))
        ordered = [model for model in self.predictions if model in selected]
        table = self._tabulate_history(of, edges, baseline, ordered)
        return plot_history(table, self.metric, baseline, of, ax)

    def _get_label(self, model: str) -> str:
        label = self.labels.get(model, model)
        if label not in self.predictions:
            raise ValueError(f"{model!r} is not among the models: {list(self.labels)}.")
        return label

    def _estimate_rows(
        self,
        rows: pd.DataFrame,
        model: str,
        minus: str | None = None,
        metric: str | None = None,
        pooled: bool = False,
    ) -> Interval:
        def compute_errors(name: str) -> np.ndarray:
            return self.predictions[self._get_label(name)].to_numpy()[rows.index] - rows["rating"]

        return estimate(
            compute_errors(model),
            rows["user"],
            minus=None if minus is None else compute_errors(minus),
            splits=rows["split"],
            metric=metric or self.metric,
            test_train_ratio=self.test_train_ratio,
            pooled=pooled,
        )


class ComparisonPlot(PlotAccessor):
    """pandas' plot accessor, with the plot of differences as its default."""

    def __init__(self, results: Comparison) -> None:
        super().__init__(pd.DataFrame(results))
        self.results = results

    def __call__(self, ax: Any = None, **options: Any) -> Any:
        from recutils.evaluation.plots import plot_differences

        if options:
            return super().__call__(ax=ax, **options)
        return plot_differences(self.results, self.results.metric, self.results.baseline, ax)


def compare(
    models: Mapping[str, Recommender],
    ratings: pd.DataFrame | None = None,
    *,
    seeds: int | Iterable[int] = 5,
    by: str = "random",
    sizes: Sequence[float] = (0.8, 0.1, 0.1),
    splits: Iterable[Sequence[pd.DataFrame]] | None = None,
    baseline: str | None = None,
    metric: str = "rmse",
    keep_models: bool = False,
    n_jobs: int | None = None,
    cache: str | PathLike[str] | None = None,
) -> Comparison:
    """Fit a clone of each model on each split, and score every test row.

    Parameters
    ----------
    models : dict
        Names and models. Each split's seed is added to a model's ``random_state``.
    ratings : DataFrame
    seeds : int or sequence of int
        A count of seeds from 0, or the seeds. Each gives one :func:`recutils.split`.
    by, sizes
        Passed to :func:`recutils.split`. A split by time is the same for every seed.
    splits : sequence, optional
        Your own ``(train, test)`` or ``(train, valid, test)`` frames, in place of ``ratings``.
        They are numbered from 0, and that number is their seed. A test row whose user and item are
        also together in ``train`` or ``valid`` is an error.
    baseline : str, optional
        The reference model for differences: by default a ``Biases``, or else the first.
    metric : {"rmse", "mse", "mae"}
        The metric of the differences and plots.
    keep_models : bool
        Keep the first split's fitted models, in the result's ``models``.
    n_jobs : int, optional
        The number of parallel fits, through joblib.
    cache : path, optional
        A directory that stores each completed fit's predictions, so that a second call resumes.
    """
    validate_models(models, ("fit", "predict", "get_params"))
    if not models:
        raise ValueError("models must be a dict of names and models, such as {'MF': MF()}, not {}.")
    validate_value("metric", metric, Metric)
    if baseline is None:
        bias_models = [name for name, model in models.items() if isinstance(model, Biases)]
        baseline = [*bias_models, *models][0]
    if baseline not in models:
        raise ValueError(f"baseline={baseline!r} is not among the models: {list(models)}.")
    by_seed = build_splits(ratings, seeds, by, sizes, splits)
    rows = collect_test_rows(by_seed)
    fits = run_fits(models, by_seed, keep_models, n_jobs, FitCache(cache))
    by_model = {name: [fits[name, seed] for seed in by_seed] for name in models}

    labels = {name: _format_label(name, model) for name, model in models.items()}
    results = Comparison(index=pd.Index(labels.values(), name="model"))
    results.rows, results.labels, results.metric = rows, labels, metric
    results.baseline = labels[baseline]
    results.test_train_ratio = len(rows) / sum(len(train) for train, _, _ in by_seed.values())
    results.models = {name: by_model[name][0].model for name in models if keep_models}
    results.predictions = pd.DataFrame(
        {labels[name]: np.concatenate([f.predictions for f in by_model[name]]) for name in models}
    )
    for column in ("rmse", "mse", "mae"):
        results[column] = [results.interval(name, metric=column).value for name in models]
    results[INTERVAL_COLUMNS] = [results.interval(name, baseline) for name in models]
    summaries = [np.mean([fit.summary for fit in by_model[name]], axis=0) for name in models]
    results["fit_seconds"], best_epochs, bias_rmses = np.transpose(summaries)
    if not np.isnan(best_epochs).all():
        results["best_epoch"] = best_epochs
    if (has_no_gain := results["rmse"] > (1 - MIN_NETWORK_GAIN) * bias_rmses).any():
        results["note"] = np.where(has_no_gain, "the network added nothing to its biases", "")
    failures = {
        labels[name]: f"split {seed}: {type(fit.error).__name__}: {fit.error}"
        for (name, seed), fit in reversed(fits.items())  # so that a model's first error is kept
        if fit.error is not None
    }
    if failures:
        results["failure"] = pd.Series(failures)
    return results


def _format_label(name: str, model: Recommender) -> str:
    label = model.get_input_spec().leakage_label if isinstance(model, Recommender) else None
    return name if label is None else f"{name} ({label})"
