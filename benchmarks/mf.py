"""MF against Cornac and Surprise, on the five folds of MovieLens 100K."""

import pandas as pd

import recutils
from benchmarks.harness import DEVICE, BenchmarkResult, measure_time, run_peer
from recutils.models import MF

COLUMNS = ["user", "item", "rating"]


def measure_fold(train: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    tuning_seconds, tuned = measure_time(lambda: MF(device=DEVICE).fit(train), repeats=1)
    # The peers get tuned hyperparameters, so MF gets those that it selected on held-out rows.
    fixed = MF(tuned.rank, tuned.regularization_, tuned.bias_regularization_, device=DEVICE)
    fit_seconds, model = measure_time(lambda: fixed.fit(train))
    ours = {
        "fit": fit_seconds,
        "predict": measure_time(lambda: model.predict(test))[0],
        "top": measure_time(lambda: model.recommend(train["user"].unique(), n=10))[0],
        "rmse": -model.score(test),
        "tuning": tuning_seconds,
    }
    return pd.DataFrame({"ours": ours, **run_peer("mf.py", train=train, test=test)})


def run_benchmark() -> list[BenchmarkResult]:
    folds = recutils.load_dataset("ml-100k").folds
    runs = [measure_fold(train[COLUMNS], test[COLUMNS]) for train, test in folds]
    ours, cornac, surprise = (column for _, column in (sum(runs) / len(runs)).items())
    note = (
        "Means over the five folds of MovieLens 100K, with settings given to both. Test RMSE: "
        f"ours {ours.rmse:.4f}, Cornac {cornac.rmse:.4f} (rank 100, 50 epochs, rate 0.01, penalty "
        f"0.1). Surprise, with those settings, takes {surprise.fit:.2f} s for {surprise.rmse:.4f}. "
        f"Tuning itself, `MF` takes {ours.tuning:.2f} s, and {runs[0].ours.tuning:.2f} s on the "
        "first call."
    )
    return [
        BenchmarkResult("`MF` fit, 80,000 ratings", "Cornac", ours.fit, cornac.fit, 3, note),
        BenchmarkResult("`MF` predict, 20,000 pairs", "Cornac", ours.predict, cornac.predict, 2),
        BenchmarkResult(
            "`MF` predict, 20,000 pairs", "Surprise", ours.predict, surprise.predict, 10
        ),
        BenchmarkResult("`MF` top 10, 943 users", "Cornac", ours.top, cornac.top, 2),
        BenchmarkResult("`MF` top 10, 943 users", "Surprise", ours.top, surprise.top, 10),
    ]
