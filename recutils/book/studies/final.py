"""The closing chapter's experiments: every model's error, cost and lists, and text ablations."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import pandas as pd
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import recutils.models
from recutils.book.studies.differences import compute_pairwise_differences
from recutils.data import Dataset, simulate_reviews, split
from recutils.evaluation import compare, compare_lists, estimate, rmse
from recutils.models import BayesianMF, Biases, DeepFM, GenreDNN, GlobalMean, ItemKNN
from recutils.models.base import Recommender
from recutils.text.reuse import forget_features

type Models = Mapping[str, Recommender]

MIN_RELEVANT_RATING = 4
HISTORY_EDGES = {"films": [0, 10, 30, 100, 200], "reviews": [0, 4, 6, 10, 20]}
TRAIN_FRACTIONS = (0.1, 0.3, 0.7)
TEXT_SIGNALS = (0.0, 1.0, 2.0)
SIMULATED_USER_COUNTS = (4_000, 1_600, 400)
#: The parameters that disable text, for each model that can run without it.
NO_TEXT_PARAMETERS: dict[str, dict[str, Any]] = {
    "DeepFRR": {"modules": ("mf", "dmf")},
    "DeepFM": {"features": ()},
    "BayesianMF": {"use_text": False},
}
TEXT_MODELS = ("DeepCoNN", *NO_TEXT_PARAMETERS)
TABLE_NAMES = (
    *(f"{kind}-{name}" for kind in HISTORY_EDGES for name in ("errors", "history", "lists")),
    *("real-text", "simulated-text", "new-items"),
)


def build_models(data: Dataset, device: str = "auto") -> dict[str, Recommender]:
    """Return every model that applies to ``data``, with its default parameters."""
    names = ["MF", "PMF", "DMF"]
    if "text" in data.ratings:
        names += ["DeepCoNN", "DeepFRR", "DeepFM", "WideDeep", "ReviewRNN", "BayesianMF"]
    models = {"Mean": GlobalMean(), "Biases": Biases(), "ItemKNN": ItemKNN()}
    models |= {name: getattr(recutils.models, name)(device=device) for name in names}
    if "text" not in data.ratings:
        models["DeepFM"] = DeepFM(features=(), device=device)
        models["GenreDNN"] = GenreDNN(data.items, device=device)
        models["BayesianMF"] = BayesianMF(items=data.items, users=data.users, device=device)
    return models


def measure_errors(models: Models, data: Dataset, **options: Any) -> dict[str, pd.DataFrame]:
    """Return errors on the published folds, or else on five splits: overall, and by history."""
    kind = "reviews" if "text" in data.ratings else "films"
    if kind == "reviews":
        models = {**models, "leak": clone(models["DeepFM"]).set_params(target_review=True)}
    results = compare(models, None if data.folds else data.ratings, splits=data.folds, **options)
    errors = pd.DataFrame(results)[["rmse", "mse", "difference", "low", "high"]]
    selected = ["Biases", "MF", *(TEXT_MODELS if kind == "reviews" else ["DMF", "BayesianMF"])]
    history = pd.concat(
        results.by_history(side, HISTORY_EDGES[kind]).assign(side=side) for side in ("user", "item")
    )
    return {"errors": errors.reset_index(), "history": history[history["model"].isin(selected)]}


def measure_cost_and_ranking(models: Models, ratings: pd.DataFrame) -> pd.DataFrame:
    """Return each model's CPU time and top-10 metrics, for one fit on a random 80%."""
    train, test = split(ratings, sizes=(0.8, 0.2))
    fitted, seconds = {}, {}
    for name, model in models.items():
        clone(model).fit(train[:300])  # warm-up: imports and JIT compilation
        forget_features()
        start = time.process_time()
        fitted[name] = clone(model).fit(train)
        seconds[name] = time.process_time() - start
    table = compare_lists(fitted, train, test, liked=MIN_RELEVANT_RATING)
    return table.assign(seconds=pd.Series(seconds)).reset_index()


def run_text_ablation(
    models: Models, ratings: pd.DataFrame, train_fraction: float, **options: Any
) -> pd.DataFrame:
    """Return each model's RMSE with text minus its RMSE without text."""
    variants = {name: models[name] for name in NO_TEXT_PARAMETERS}
    for name, parameters in NO_TEXT_PARAMETERS.items():
        variants[f"{name}, no text"] = clone(models[name]).set_params(**parameters)
    sizes = train_fraction, 0.1, 0.9 - train_fraction
    results = compare(variants, ratings, sizes=sizes, **options)
    pairs = [(name, f"{name}, no text") for name in NO_TEXT_PARAMETERS]
    table = compute_pairwise_differences(results, pairs)
    table["history"] = train_fraction * len(ratings) / ratings["user"].nunique()
    return table[["history", "model", "difference", "low", "high"]]


def run_simulated_text_ablation(models: Models, **options: Any) -> pd.DataFrame:
    """Run :func:`run_text_ablation` on simulated data, with a fixed row count and fewer users."""
    tables = []
    for signal, user_count in product(TEXT_SIGNALS, SIMULATED_USER_COUNTS):
        data = simulate_reviews(user_count, user_count // 2, 16_000, text_signal=signal)
        table = run_text_ablation(models, data.ratings, 0.5, seeds=1, **options)
        tables.append(table.assign(signal=signal))
    return pd.concat(tables)


def split_new_items(ratings: pd.DataFrame, fold_count: int = 4) -> Iterator[Sequence[pd.DataFrame]]:
    """Yield the other items' rows, and two halves of the new items' rows. Each item is new once.

    The first half gets new user ids, so that it describes the item and no known user.
    """
    shuffled = ratings.sample(frac=1, random_state=0)
    folds = pd.factorize(shuffled["item"])[0] % fold_count
    for fold in range(fold_count):
        new = shuffled[folds == fold]
        is_history = new.groupby("item").cumcount() % 2 == 0
        new_users = [f"new user {index}" for index in range(is_history.sum())]
        yield shuffled[folds != fold], new[is_history].assign(user=new_users), new[~is_history]


def measure_cold_start(models: Models, ratings: pd.DataFrame) -> pd.DataFrame:
    """Return the RMSE on items known only by unrated reviews, minus that of ``Biases``.

    Two more rows give ``Biases`` ratings: those that TF-IDF and ridge predict from the reviews, and
    the true ones. Another is ``BayesianMF`` without the reviews. The intervals are clustered by
    item, since the evidence is about items.
    """
    fold_errors = []
    for train, history, test in split_new_items(ratings):
        biases = Biases().fit(train)
        regressor = make_pipeline(TfidfVectorizer(min_df=2, sublinear_tf=True), Ridge())
        imputed = regressor.fit(train["text"], train["rating"]).predict(history["text"])
        fitted = {"Biases": biases}
        for name, model in models.items():
            fitted[name] = clone(model).fit(train).with_history(history.drop(columns="rating"))
        without_text = clone(models["BayesianMF"]).set_params(use_text=False)
        fitted["BayesianMF, shown nothing"] = without_text.fit(train)
        fitted["Biases, stars read by TF-IDF"] = biases.with_history(history.assign(rating=imputed))
        fitted["Biases, true stars"] = biases.with_history(history)
        errors = {name: model.predict(test) - test["rating"] for name, model in fitted.items()}
        fold_errors.append(pd.DataFrame(errors).set_axis(pd.Index(test["item"])))
    pooled = pd.concat(fold_errors)
    table = [
        (name, rmse(column, 0), *estimate(column, pooled.index, minus=pooled["Biases"]))
        for name, column in pooled.items()
    ]
    return pd.DataFrame(table, columns=["model", "rmse", "difference", "low", "high"])


def generate_tables(
    movies: Dataset, reviews: Dataset, device: str = "auto", **options: Any
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each of the chapter's tables with its name. ``options`` are passed to ``compare``."""
    for kind, data in {"films": movies, "reviews": reviews}.items():
        models = build_models(data, device)
        for name, table in measure_errors(models, data, **options).items():
            yield f"{kind}-{name}", table
        yield f"{kind}-lists", measure_cost_and_ranking(models, data.ratings)
    run_ablation = partial(run_text_ablation, models, reviews.ratings, seeds=3, **options)
    yield "real-text", pd.concat(map(run_ablation, TRAIN_FRACTIONS))
    yield "simulated-text", run_simulated_text_ablation(models, **options)
    text_models = {name: models[name] for name in TEXT_MODELS}
    yield "new-items", measure_cold_start(text_models, reviews.ratings)
