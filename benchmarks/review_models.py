"""DeepCoNN and Deep-FRR on Musical Instruments, against the same networks with a dense conv1d."""

import os
import time
from collections.abc import Iterator
from typing import Any

import pandas as pd
from sklearn.base import clone

import recutils
from benchmarks.harness import DEVICE, BenchmarkResult, measure_time
from recutils.core.interactions import Interactions
from recutils.evaluation import estimate
from recutils.models import DeepCoNN, DeepFM, DeepFRR, ReviewRNN, WideDeep
from recutils.models.neural import NeuralPredictor
from recutils.models.text_cnn import TextCNNPredictor
from recutils.nn.cuda_graph import ENVIRONMENT_VARIABLE
from recutils.nn.text_cnn import ReviewEncoder, Towers
from recutils.text.reuse import forget_features


class DenseEncoder(ReviewEncoder):
    forward = ReviewEncoder.encode_dense


class DenseTextCNNPredictor(TextCNNPredictor):
    def _build_towers(self, linear: bool = False) -> Towers:
        towers = super()._build_towers(linear)
        for encoder in towers.encoders.values():
            encoder.__class__ = DenseEncoder  # keeps the initial weights
        return towers


class DenseDeepCoNN(DeepCoNN, DenseTextCNNPredictor):
    pass


class DenseDeepFRR(DeepFRR, DenseTextCNNPredictor):
    pass


WALK_THROUGH_EPOCHS = 20
# At Deep-FRR's default 32 × 100, these documents are mostly padding, which inflates the speedup.
WALK_THROUGH_SHAPE = {"max_reviews": 10, "max_words": 40}
DEFAULT_SHAPE = {"max_reviews": 32, "max_words": 100}
GPU_EPOCHS, GPU_TARGET_SPEEDUP = 20, 4
RANDOM_VECTORS = {"word_vectors": "random"}  # the same size as GloVe, so the same cost
EPOCH_JOBS = [
    ("`DeepCoNN` epoch, walk-through settings, batch 128", DeepCoNN, DenseDeepCoNN, 6),
    ("`DeepFRR` epoch, word vectors fine-tuned", DeepFRR, DenseDeepFRR, 5),
]


def time_epoch(model: NeuralPredictor, train: pd.DataFrame, epochs: int) -> tuple[float, float]:
    """Return the mean seconds per epoch of the training loop alone, and the first epoch's RMSE."""
    durations, train_network = [], model._train_network

    def train_without_validation(rows: Interactions, _valid: Interactions | None) -> None:
        start = time.perf_counter()
        train_network(rows, None)
        durations.append(time.perf_counter() - start)

    model._train_network = train_without_validation
    model.set_params(epochs=epochs, patience=None, device=DEVICE)
    # valid is never scored. Passing it prevents the model from holding out training rows.
    model.fit(train, valid=train[:1].assign(user=""))
    return durations[0] / epochs, model.history_["train_rmse"][1]


def compare_with_dense(
    job: str, model_class: Any, dense_class: Any, target_speedup: float, train: pd.DataFrame
) -> BenchmarkResult:
    shape = WALK_THROUGH_SHAPE
    seconds, rmse = time_epoch(model_class.as_published(**shape), train, 5)
    dense_seconds, dense_rmse = time_epoch(dense_class.as_published(**shape), train, 1)
    note = (
        f"`as_published()` on {len(train):,} Musical Instruments reviews. The dense network pads "
        f"each document to {shape['max_reviews']} reviews of {shape['max_words']} words. "
        f"Training RMSE in the first epoch {rmse:.4f}, and the dense one's {dense_rmse:.4f}."
    )
    return BenchmarkResult(job, "a dense `conv1d`", seconds, dense_seconds, target_speedup, note)


def time_gpu_epoch(model: Any, train: pd.DataFrame, use_cuda_graph: bool) -> tuple[float, float]:
    """Return the median of three ``time_epoch`` results. The times include graph capture."""
    timings = []
    for epochs in (2, GPU_EPOCHS, GPU_EPOCHS, GPU_EPOCHS):  # the first is a warm-up
        unfitted = clone(model)
        unfitted._use_cuda_graph = use_cuda_graph
        timings.append(time_epoch(unfitted, train, epochs))
    return sorted(timings[1:])[1]


def generate_gpu_jobs() -> Iterator[tuple[str, Any, Any]]:
    """Yield each job's name, its model, and the same network in plain torch."""
    for shape in (WALK_THROUGH_SHAPE, DEFAULT_SHAPE):
        label = f"{shape['max_reviews']} × {shape['max_words']} words"
        for _, model_class, dense_class, _ in EPOCH_JOBS:
            yield (
                f"`{model_class.__name__}.as_published()` epoch, {label}",
                model_class.as_published(**shape, **RANDOM_VECTORS),
                dense_class.as_published(**shape, **RANDOM_VECTORS),
            )
            yield (
                f"`{model_class.__name__}()` epoch, {label}",
                model_class(**shape, **RANDOM_VECTORS),
                dense_class(**shape, **RANDOM_VECTORS, search_interval=None),
            )
    for max_words in (80, 400):
        model = ReviewRNN(max_words=max_words, **RANDOM_VECTORS)
        yield f"`ReviewRNN` epoch, {max_words} words", model, model
    for model in (DeepFM(), WideDeep()):  # their input size does not depend on document length
        yield f"`{type(model).__name__}` epoch", model, model


def run_gpu_jobs(train: pd.DataFrame) -> list[BenchmarkResult]:
    os.environ[ENVIRONMENT_VARIABLE] = "1"
    results = []
    for job, model, reference in generate_gpu_jobs():
        seconds, rmse = time_gpu_epoch(model, train, use_cuda_graph=True)
        peer_seconds, peer_rmse = time_gpu_epoch(reference, train, use_cuda_graph=False)
        note = f"Training RMSE in the first epoch {rmse:.4f}, and the peer's {peer_rmse:.4f}."
        peer = "the same network, eager" if reference is model else "a dense `conv1d`, eager"
        results.append(BenchmarkResult(job, peer, seconds, peer_seconds, GPU_TARGET_SPEEDUP, note))
    return results


def run_benchmark() -> list[BenchmarkResult]:
    ratings = recutils.load_dataset("amazon-2014/Musical_Instruments").ratings
    train, valid, test = recutils.split(ratings)
    if DEVICE != "cpu":
        return run_gpu_jobs(train)

    def run_first_fit() -> None:
        forget_features()
        time_epoch(DeepFRR.as_published(), train[:2000], 1)

    def fit_default_model() -> DeepCoNN:
        forget_features()  # so that every repeat includes tokenization
        return DeepCoNN(word_vectors="glove", device=DEVICE).fit(train, valid=valid)

    first_fit_seconds, _ = measure_time(run_first_fit, repeats=1)
    time_epoch(DeepCoNN.as_published(), train[:2000], 1)  # warm-up
    deepconn_epoch, deepfrr_epoch = (compare_with_dense(*job, train) for job in EPOCH_JOBS)

    seconds, model = measure_time(fit_default_model, repeats=3)
    walk_through = DeepCoNN.as_published(device=DEVICE).fit(train, valid=valid)
    errors, walk_through_errors = (x.predict(test) - test["rating"] for x in (model, walk_through))
    mse_difference = estimate(errors, test["user"], minus=walk_through_errors, metric="mse")
    note = (
        f"Default settings, which stop after {model.history_.index[-1]} epochs, with text "
        f"preparation and validation. Test MSE {model.score(test) ** 2:.3f}, and the "
        f"walk-through's {walk_through.score(test) ** 2:.3f}: a difference of "
        f"{mse_difference:+.3f}. The peer's time is extrapolated from one epoch. A process's "
        f"first fit, one epoch on 2,000 rows, takes {first_fit_seconds:.1f} s."
    )
    job, peer = "`DeepCoNN` whole fit, GloVe", f"{WALK_THROUGH_EPOCHS} dense epochs"
    peer_seconds = WALK_THROUGH_EPOCHS * deepconn_epoch.peer_seconds
    return [
        deepconn_epoch,
        BenchmarkResult(job, peer, seconds, peer_seconds, 20, note),
        deepfrr_epoch,
    ]
