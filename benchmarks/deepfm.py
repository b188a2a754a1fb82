"""One epoch of DeepFM on 100,000 rows with 320 dense inputs, against DeepCTR-Torch."""

import numpy as np
import pandas as pd

import recutils
from benchmarks.harness import DEVICE, BenchmarkResult, measure_time, run_peer
from recutils.data import simulate_reviews
from recutils.models import DeepFM
from recutils.text.review_store import ReviewStore

HIDDEN = (256, 128)  # the peer's default
RANK, BATCH_SIZE, LEARNING_RATE = 8, 256, 0.002


def add_feature_columns(model: DeepFM, rows: pd.DataFrame) -> pd.DataFrame:
    """Return ``rows`` with the model's own 320 text features as columns, for the peer."""
    ids = np.zeros(len(rows), np.int64)
    store = ReviewStore.from_vocabulary(model.store_.vocabulary).with_texts(rows["text"], ids, ids)
    blocks = [
        pd.DataFrame(feature.transform(store)[store.reviews]).add_prefix(name)
        for name, feature in model.features_.items()
    ]
    return pd.concat([rows[["user", "item", "rating"]].reset_index(drop=True), *blocks], axis=1)


def run_benchmark() -> list[BenchmarkResult]:
    ratings = simulate_reviews(n_users=20_000, n_items=5_000, n_ratings=111_000).ratings
    shuffled = pd.concat(recutils.split(ratings))
    train, valid, test = shuffled[:100_000], shuffled[100_000:101_000], shuffled[101_000:]
    model = DeepFM(
        target_review=True,
        rank=RANK,
        hidden=HIDDEN,
        dropout=0.0,
        epochs=1,
        batch_size=BATCH_SIZE,
        learning_rate=LEARNING_RATE,
        device=DEVICE,
    )
    first_seconds, _ = measure_time(lambda: model.fit(train, valid=valid), repeats=1)
    seconds, _ = measure_time(lambda: model.fit(train, valid=valid), repeats=3)
    frames = {"train": add_feature_columns(model, train), "test": add_feature_columns(model, test)}
    peer = run_peer("deepctr_deepfm.py", RANK, BATCH_SIZE, LEARNING_RATE, *HIDDEN, **frames)
    note = (
        "Simulated reviews: 25,000 ids and 320 text features, fitted beforehand and given to both. "
        f"Test RMSE {-model.score(test):.3f}, and the peer's {peer['rmse']:.3f}. Both have rank "
        f"{RANK} and hidden layers {HIDDEN}. Ours embeds the features as two fields, so they reach "
        "the FM; the peer's go straight to its MLP, whose first layer is so much wider. "
        f"Our first fit, with imports and the text features, takes {first_seconds:.0f} s."
    )
    job = "`DeepFM` epoch, 100,000 rows, batch 256"
    return [BenchmarkResult(job, "DeepCTR-Torch", seconds, peer["seconds"], 3, note)]
