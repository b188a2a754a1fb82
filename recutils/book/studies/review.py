"""The experiments of the DeepCoNN and Deep-FRR chapters."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import pandas as pd

from recutils.book.studies.differences import collect_errors, compute_pairwise_differences
from recutils.data import load_dataset
from recutils.evaluation import Comparison, compare
from recutils.models import DMF, MF, PMF, Biases, DeepCoNN, DeepFRR, GlobalMean
from recutils.models.base import Recommender
from recutils.models.deepfrr import MODULES

DEEPCONN_VARIANTS: dict[str, dict[str, Any]] = {
    "random FM factors": {"fm_spread": 0.05},
    "negations kept": {"tokenizer": None},
    "target review masked": {"target_review": "masked"},
    "target review read at test (a leak)": {"target_review": "always"},
}
PROTOCOLS = PUBLISHED, DEPLOYABLE = "as published", "as deployable"
MODULE_SUBSETS = [subset for size in (1, 2, 3) for subset in combinations(MODULES, size)]
K_VALUES = (15, 25, 50, 75, 100, 150, 200)
VECTOR_MODES: dict[str, dict[str, Any]] = {
    "random": {"word_vectors": "random", "fine_tune": True},
    "frozen": {"fine_tune": False},
    "fine-tuned": {"fine_tune": True},
}


def build_deepfrr(protocol: str, **parameters: Any) -> DeepFRR:
    return DeepFRR.as_published(**parameters) if protocol == PUBLISHED else DeepFRR(**parameters)


def build_models(protocol: str, word_vectors: str, device: str) -> dict[str, Recommender]:
    """Return the paper's five models. As published: no biases, and the target review leaks."""
    is_published = protocol == PUBLISHED
    id_options: dict[str, Any] = {"biases": not is_published, "device": device}
    text_options: dict[str, Any] = {"word_vectors": word_vectors, "device": device, "n_factors": 75}
    return {
        "MF": MF(**id_options),
        "PMF": PMF(**id_options),
        "DMF": DMF(75, **id_options),
        "DeepCoNN": DeepCoNN(
            target_review="training" if is_published else "masked", **text_options
        ),
        "Deep-FRR": build_deepfrr(protocol, **text_options),
    }


def run_comparison(
    models: Mapping[str, Recommender], ratings: pd.DataFrame, protocol: str, seeds: Iterable[int]
) -> Comparison:
    """Compare with the mean and biases on 80/20 splits. As deployable, drop duplicate reviews."""
    if protocol == DEPLOYABLE:
        ratings = ratings[~ratings.duplicated(["user", "text"]) | (ratings["text"] == "")]
    models = {"Mean": GlobalMean(), "Biases": Biases(), **models}
    return compare(models, ratings, seeds=seeds, sizes=(0.8, 0.2), metric="mse")


def tabulate_pairs(
    results: Comparison, groups: Mapping[str, list[str]] | None = None
) -> pd.DataFrame:
    """Return each model's MSE, and its paired difference from that of each earlier model.

    With ``groups``, compare those groups of models instead, by their mean squared error per row.
    """
    errors = collect_errors(results)
    if groups:
        losses = {name: errors[models].pow(2).mean(axis=1) for name, models in groups.items()}
        errors = pd.DataFrame(losses) ** 0.5
    pairs = [(model, earlier) for earlier, model in combinations(errors, 2)]
    return compute_pairwise_differences(results, pairs, errors).rename(
        columns={"baseline": "rival"}
    )


def run_deepfrr_study(
    datasets: Sequence[str], seeds: Sequence[int], word_vectors: str, device: str
) -> pd.DataFrame:
    """Return each experiment's pairs. The ablation and vector modes use only ``datasets[0]``."""
    shared: dict[str, Any] = {"word_vectors": word_vectors, "device": device}
    tables = {}
    for name in datasets:
        ratings, is_first = load_dataset(name).ratings, name == datasets[0]
        for protocol in PROTOCOLS:
            experiments = {"rivals": build_models(protocol, **shared)}
            if is_first:
                experiments["modules"] = {
                    " + ".join(subset): build_deepfrr(protocol, modules=subset, **shared)
                    for subset in MODULE_SUBSETS
                }
            for experiment, models in experiments.items():
                results = run_comparison(models, ratings, protocol, seeds)
                tables[name, experiment, protocol] = tabulate_pairs(results)
        modes = list(VECTOR_MODES) if is_first else ["fine-tuned"]
        for experiment, table in _run_grid(ratings, seeds, modes, shared).items():
            tables[name, experiment, PUBLISHED] = table
        if is_first:  # the vector modes again, with no id module to trigger early stopping
            models = {
                mode: DeepFRR.as_published(modules=["text"], **shared | parameters)
                for mode, parameters in VECTOR_MODES.items()
            }
            results = run_comparison(models, ratings, PUBLISHED, seeds)
            tables[name, "vectors, text alone", PUBLISHED] = tabulate_pairs(results)
    keys = ["dataset", "experiment", "protocol"]
    return pd.concat(tables, names=keys).reset_index(keys).reset_index(drop=True)


def _run_grid(
    ratings: pd.DataFrame, seeds: Sequence[int], modes: Sequence[str], shared: dict[str, Any]
) -> dict[str, pd.DataFrame]:
    """Return tables for the grid of K and vector modes: per cell, and averaged over each axis."""
    models = {
        f"{mode} {k}": DeepFRR.as_published(n_factors=k, **shared | VECTOR_MODES[mode])
        for mode in modes
        for k in K_VALUES
    }
    results = run_comparison(models, ratings, PUBLISHED, seeds)
    by_k = {f"K = {k}": [f"{mode} {k}" for mode in modes] for k in K_VALUES}
    by_mode = {mode: [f"{mode} {k}" for k in K_VALUES] for mode in modes}
    return {
        "grid": tabulate_pairs(results).query("rival == 'Biases'"),
        "K": tabulate_pairs(results, by_k).query("rival == 'K = 15'"),
    } | ({"vectors": tabulate_pairs(results, by_mode)} if len(modes) > 1 else {})


def run_deepconn_study(
    ratings: pd.DataFrame, seeds: Iterable[int], word_vectors: str, device: str
) -> pd.DataFrame:
    """Return the pairs among biases, the DeepCoNN walk-through and ``DEEPCONN_VARIANTS``."""
    models: dict[str, Recommender] = {"Biases": Biases()}
    for name, change in {"the walk-through": {}, **DEEPCONN_VARIANTS}.items():
        models[name] = DeepCoNN.as_published(word_vectors=word_vectors, device=device, **change)
    return tabulate_pairs(compare(models, ratings, seeds=seeds, metric="mse"))
