"""The DeepFM chapter's experiments: Liu and Wu's comparison, their sweeps and their repeats."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from recutils.book.studies.differences import collect_errors, compute_pairwise_differences
from recutils.core.interactions import Interactions
from recutils.core.parameters import PositiveInt
from recutils.data import split
from recutils.evaluation import Comparison, compare
from recutils.models import Biases, DeepFM, ItemKNN, ReviewRNN, WideDeep
from recutils.models.base import InputSpec, RatingPredictor, Recommender

SPLIT_SIZES = (0.64, 0.16, 0.2)
PROTOCOLS = {"as published": True, "as deployable": False}  # each one's target_review
FEATURES = {
    "words": ("words",),
    "LDA": ("lda",),
    "Doc2vec": ("doc2vec",),
    "LDA + Doc2vec": ("lda", "doc2vec"),
}
TOPIC_COUNTS = (5, 10, 20, 30, 50, 80)
VECTOR_SIZES = (25, 50, 100, 200, 300, 500)
HISTORY_BINS = {"all": (0, np.inf), "0–1": (0, 1), "2–3": (2, 3), "4–7": (4, 7), "8+": (8, np.inf)}

type Runs = Mapping[str, Sequence[Comparison]]  # for each protocol, one comparison per split


@dataclass(repr=False, eq=False)
class TfidfRidge(RatingPredictor):
    """Ridge regression on the target review's TF-IDF n-grams, with a tuned penalty and no ids."""

    max_ngram: PositiveInt = 2

    def get_input_spec(self) -> InputSpec:
        return InputSpec(uses_text=True, target_review="always")

    def _fit(self, train: Interactions, valid: Interactions | None) -> None:
        train, valid = self._split_validation(train, valid)
        valid = train if valid is None else valid
        self.tfidf_ = TfidfVectorizer(ngram_range=(1, self.max_ngram), min_df=2, sublinear_tf=True)
        features = self.tfidf_.fit_transform(train.texts)
        valid_features = self.tfidf_.transform(valid.texts)
        targets = self.scaler_.transform(train.ratings)
        self.ridge_ = min(
            (Ridge(penalty).fit(features, targets) for penalty in (0.25, 0.5, 1, 2, 4, 8)),
            key=lambda fit: self.scaler_.compute_rmse(fit.predict(valid_features), valid.ratings),
        )

    def _score_pairs(self, pairs: Interactions) -> np.ndarray:
        return self.ridge_.predict(self.tfidf_.transform(pairs.texts))


def build_models(target_review: bool, device: str) -> dict[str, Recommender]:
    """Return our baselines, the paper's three, and DeepFM on each kind of feature."""
    shared: dict = {"target_review": target_review, "device": device}
    return {
        "Biases": Biases(),
        "ItemKNN": ItemKNN(),
        "RNN": ReviewRNN(**shared),
        "Wide & Deep": WideDeep(("words",), **shared),
        **{name: DeepFM(features, **shared) for name, features in FEATURES.items()},
        **({"TF-IDF ridge": TfidfRidge()} if target_review else {"ids": DeepFM((), **shared)}),
    }


def run_comparisons(
    model_factory: Callable[[bool], Mapping[str, Recommender]],
    ratings: pd.DataFrame,
    seeds: Sequence[int],
    keep_models: bool = False,
) -> Runs:
    """Compare ``model_factory(target_review)`` under both protocols, one split at a time.

    In that order, each text feature is fitted once. ``keep_models`` applies to the first split.
    """
    runs: dict[str, list[Comparison]] = {protocol: [] for protocol in PROTOCOLS}
    for seed, protocol in product(seeds, PROTOCOLS):
        models, keep = model_factory(PROTOCOLS[protocol]), keep_models and seed == seeds[0]
        results = compare(models, ratings, seeds=[seed], sizes=SPLIT_SIZES, keep_models=keep)
        runs[protocol].append(results)
    return runs


def tabulate_differences(
    runs: Runs, baselines: Sequence[str], bins: Iterable[str] = ("all",)
) -> pd.DataFrame:
    """Return each model's RMSE over all splits, and its paired difference from each baseline."""
    tables = {}
    for (protocol, splits), history in product(runs.items(), bins):
        lengths = pd.concat(results.rows["user_history"] for results in splits)
        is_in_bin = lengths.between(*HISTORY_BINS[history]).to_numpy()
        errors = pd.concat(map(collect_errors, splits))[is_in_bin]
        if len(errors.index.unique("user")) >= 2:
            tables[protocol, history] = compute_pairwise_differences(
                splits[0], product(errors, baselines), errors, pooled=history != "all"
            )
    keys = ["protocol", "history"]
    table = pd.concat(tables, names=keys).reset_index(keys).reset_index(drop=True)
    return table.rename(columns={"baseline": "minus", "difference": "value"})


def tabulate_claims(runs: Runs) -> pd.DataFrame:
    """Return the differences that test the paper's claims, overall and by history length."""
    by_history = tabulate_differences(runs, ["Biases"], HISTORY_BINS)
    by_feature = tabulate_differences(runs, ["words", "LDA + Doc2vec"])
    return pd.concat([by_history, by_feature], ignore_index=True)


def run_sweep(
    ratings: pd.DataFrame, parameter: str, sizes: Sequence[int], seeds: Sequence[int], device: str
) -> pd.DataFrame:
    """Vary ``"n_topics"`` or ``"vector_size"`` in a DeepFM that has only that feature.

    Differences are from the paper's value, which is the default and must be among ``sizes``.
    """
    features = FEATURES["LDA" if parameter == "n_topics" else "Doc2vec"]

    def build_variants(target_review: bool) -> dict[str, Recommender]:
        shared: dict = {"features": features, "target_review": target_review, "device": device}
        return {str(size): DeepFM(**shared).set_params(**{parameter: size}) for size in sizes}

    runs = run_comparisons(build_variants, ratings, seeds)
    table = tabulate_differences(runs, [str(DeepFM().get_params()[parameter])])
    table = table.assign(setting=parameter, size=table["model"].astype(int))
    return table[["setting", "protocol", "size", "rmse", "value", "low", "high"]]


def run_repeats(ratings: pd.DataFrame, seeds: Sequence[int], device: str) -> pd.DataFrame:
    """Refit DeepFM as published, and its text features, with each seed on the first seed's split.

    Each row has a run's test RMSE, and its validation RMSE after each of eight epochs.
    """
    train, valid, test = split(ratings, seeds[0], sizes=SPLIT_SIZES)
    table = []
    for seed, (name, features) in product(seeds, FEATURES.items()):
        model = DeepFM(features, target_review=True, device=device, random_state=seed)
        model.set_params(epochs=8, patience=None).fit(train, valid=valid)
        curve = model.history_["valid_rmse"].add_prefix("epoch ")
        table.append({"model": name, "seed": seed, "rmse": -model.score(test), **curve})
    return pd.DataFrame(table)
