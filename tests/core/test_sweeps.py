"""compare on several workers, with a cache, and with fits that fail."""

import subprocess
import sys

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch

import recutils
from recutils import models
from recutils.models import DMF, MF, Biases
from recutils.models.base import Recommender
from tests.small import RATINGS, build_small_model


@pytest.fixture
def fit_calls(monkeypatch):
    """The names of the models whose fit method is called."""
    names, fit = [], Recommender.fit

    def record_fit(self, *arguments, **options):
        names.append(type(self).__name__)
        return fit(self, *arguments, **options)

    monkeypatch.setattr(Recommender, "fit", record_fit)
    return names


@pytest.fixture
def single_thread():
    """As on a Dask worker. More threads change the summation order, which training amplifies."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.mark.slow
def test_dask_predictions_match_serial(single_thread):
    distributed = pytest.importorskip("distributed")
    all_models = {name: build_small_model(name) for name in models.__all__}
    serial = recutils.compare(all_models, RATINGS, seeds=2)
    # Several threads per worker, which is Dask's default, make fits share a process.
    with (
        distributed.Client(n_workers=2, threads_per_worker=2, dashboard_address=None) as client,
        distributed.get_task_stream(client) as stream,
        joblib.parallel_config(backend="dask"),
    ):
        parallel = recutils.compare(all_models, RATINGS, seeds=2, n_jobs=-1)
    assert len({task["worker"] for task in stream.data}) == 2
    pd.testing.assert_frame_equal(parallel.predictions, serial.predictions, atol=1e-5)


@pytest.mark.slow
def test_multiprocess_predictions_match_serial():
    estimators = {"Biases": Biases(), "MF": MF(2)}
    serial, parallel = (
        recutils.compare(estimators, RATINGS, n_jobs=n, keep_models=True) for n in (1, 2)
    )
    pd.testing.assert_frame_equal(parallel.predictions, serial.predictions, atol=1e-4)
    assert len(parallel.models["MF"].recommend(100)) == 10


def test_interrupted_compare_resumes_from_cache(tmp_path, monkeypatch, fit_calls):
    estimators = {"Biases": Biases(), "MF": MF(2)}
    expected = recutils.compare(estimators, RATINGS, seeds=3)

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MF, "_fit", raise_interrupt)
        recutils.compare(estimators, RATINGS, seeds=3, cache=tmp_path)
    fit_calls.clear()
    resumed = recutils.compare(estimators, RATINGS, seeds=3, cache=tmp_path)
    assert fit_calls == ["MF"] * 3
    pd.testing.assert_frame_equal(resumed.predictions, expected.predictions)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda path, _: path.write_bytes(b""),
        lambda path, _: path.write_bytes(path.read_bytes()[:200]),
        lambda path, _: path.write_bytes(path.read_bytes().replace(b"<f8", b"<f4")),
        lambda path, _: path.write_bytes(path.read_bytes()[:200] + b"?" + path.read_bytes()[201:]),
        lambda path, _: np.save(path, np.load(path)[:-1]),
        lambda path, other: path.write_bytes(other.read_bytes()),
    ],
    ids=["empty", "truncated", "header", "data", "length", "another fit"],
)
def test_corrupt_cache_entry_is_refitted_and_replaced(tmp_path, fit_calls, corrupt):
    expected = recutils.compare({"Biases": Biases()}, RATINGS, seeds=2, cache=tmp_path)
    corrupt(*sorted(tmp_path.iterdir()))
    fit_calls.clear()
    for _ in range(2):
        results = recutils.compare({"Biases": Biases()}, RATINGS, seeds=2, cache=tmp_path)
        pd.testing.assert_frame_equal(results.predictions, expected.predictions)
    assert fit_calls == ["Biases"]


@pytest.mark.slow
def test_cache_is_shared_between_processes(tmp_path, fit_calls):
    script = (
        "import recutils; from tests.small import RATINGS, build_small_model;"
        "models = {'G': build_small_model('GenreDNN')};"
        f"recutils.compare(models, RATINGS, seeds=1, cache={str(tmp_path)!r})"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    recutils.compare({"G": build_small_model("GenreDNN")}, RATINGS, seeds=1, cache=tmp_path)
    assert not fit_calls


def test_changed_data_parameters_or_files_invalidate_cache(tmp_path, fit_calls):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("awful 1 0\ngreat 0 1\n")

    def is_refitted(model, ratings=RATINGS):
        fit_calls.clear()
        recutils.compare({"model": model}, ratings, seeds=1, cache=tmp_path / "cache")
        return bool(fit_calls)

    assert [is_refitted(MF(2)), is_refitted(MF(2)), is_refitted(MF(3)), is_refitted(MF(2))] == [
        1,
        0,
        1,
        0,
    ]
    assert is_refitted(MF(2), RATINGS.assign(rating=np.r_[2.5, RATINGS.rating[1:]]))
    text_model = build_small_model("DeepCoNN", word_vectors=str(vectors))
    assert [is_refitted(text_model), is_refitted(text_model)] == [1, 0]
    assert is_refitted(text_model, RATINGS.assign(text=RATINGS.text.str.replace("rude", "kind")))
    vectors.write_text("awful 1 1\ngreat 0 1\n")
    assert is_refitted(text_model)
    for uncacheable in (
        MF(2, random_state=None),
        build_small_model("DeepCoNN", tokenizer=str.split),
    ):
        assert is_refitted(uncacheable) and is_refitted(uncacheable)


def test_failed_fit_is_reported_and_other_results_are_kept(tmp_path, caplog):
    estimators = {"Biases": Biases(), "divergent": DMF(learning_rate=64.0), "MF": MF(2)}
    results = recutils.compare(estimators, RATINGS, seeds=2, cache=tmp_path)
    assert results.rmse.isna().tolist() == [False, True, False]
    assert "diverged" in results.failure["divergent"] and "diverged" in caplog.text
    assert results.failure.notna().sum() == 1
    assert len(list(tmp_path.iterdir())) == 4
    assert results.by_history().query("model == 'MF'").rmse.notna().all()
    plt.close(results.plot().figure)
    with pytest.raises(ValueError, match="diverged"):
        recutils.compare({"divergent": estimators["divergent"]}, RATINGS, seeds=1)
