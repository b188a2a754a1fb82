"""BayesianMF against myFM, on the five folds of MovieLens 100K."""

import pandas as pd

import recutils
from benchmarks.harness import DEVICE, BenchmarkResult, measure_time, run_peer
from recutils.models import BayesianMF

RANK, SWEEPS = 10, 30  # myFM's rank, and enough sweeps to beat its error on validation rows


def measure_fold(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    def fit_and_score() -> float:
        return -BayesianMF(RANK, epochs=SWEEPS, device=DEVICE).fit(train).score(test)

    first_seconds = measure_time(fit_and_score, repeats=1)[0]
    seconds, rmse = measure_time(fit_and_score, repeats=3)
    peer = run_peer("myfm_gibbs.py", train=train, test=test)
    return {"first": first_seconds, "seconds": seconds, "rmse": rmse} | {
        f"peer_{name}": value for name, value in peer.items()
    }


def run_benchmark() -> list[BenchmarkResult]:
    runs = pd.DataFrame([measure_fold(*fold) for fold in recutils.load_dataset("ml-100k").folds])
    mean = runs.mean()
    note = (
        f"Means over the five folds of MovieLens 100K. Test RMSE: ours {mean.rmse:.4f} (rank "
        f"{RANK}, {SWEEPS} sweeps, no side data or times), myFM {mean.peer_rmse:.4f} (rank 10, 200 "
        f"sweeps, who rated what as relation blocks, and the day). Of myFM's time, "
        f"{mean.peer_predict:.2f} s is prediction. Our first call takes {runs['first'][0]:.2f} s."
    )
    job = "`BayesianMF` fit and predict, to myFM's error"
    return [BenchmarkResult(job, "myFM", mean.seconds, mean.peer_fit + mean.peer_predict, 5, note)]
