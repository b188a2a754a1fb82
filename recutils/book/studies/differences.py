"""Tables of paired differences between models, which every study reports."""

from collections.abc import Iterable

import pandas as pd

from recutils.evaluation import Comparison, estimate


def collect_errors(results: Comparison) -> pd.DataFrame:
    """Return the test errors, indexed by ``split`` and ``user``, with a column per model name."""
    errors = results.predictions.sub(results.rows["rating"], axis=0)
    errors.index = pd.MultiIndex.from_frame(results.rows[["split", "user"]])
    return errors.set_axis(list(results.labels), axis=1)


def compute_pairwise_differences(
    results: Comparison,
    pairs: Iterable[tuple[str, str]],
    errors: pd.DataFrame | None = None,
    pooled: bool = False,
) -> pd.DataFrame:
    """Return a row per ``(model, baseline)``: the model's metric, and its paired difference.

    ``errors`` replaces ``collect_errors(results)``, to use other rows or derived columns.
    """
    errors = collect_errors(results) if errors is None else errors
    options = {
        "users": errors.index.get_level_values("user"),
        "splits": errors.index.get_level_values("split"),
        "metric": results.metric,
        "test_train_ratio": results.test_train_ratio,
        "pooled": pooled,
    }
    table = []
    for model, baseline in pairs:
        difference = estimate(errors[model], minus=errors[baseline], **options)
        table.append((model, baseline, estimate(errors[model], **options).value, *difference))
    columns = ["model", "baseline", results.metric, "difference", "low", "high"]
    return pd.DataFrame(table, columns=columns)
