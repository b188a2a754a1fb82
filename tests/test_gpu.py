"""Tests that require a GPU. The contract suite compares each model's GPU fit with its CPU fit."""

import inspect
import warnings

import numpy as np
import pytest
import torch

from recutils import models
from recutils.nn.cuda_graph import ENVIRONMENT_VARIABLE, capture_on_cuda
from recutils.text.reuse import forget_features
from tests.small import TEST, TRAIN, VALID, build_small_model

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU"),
]


@pytest.fixture(autouse=True)
def enable_cuda_graphs(monkeypatch):
    """The contract suite's GPU test covers the default, eager steps."""
    monkeypatch.setenv(ENVIRONMENT_VARIABLE, "1")


def list_models_with_parameter(parameter):
    return [
        name
        for name in models.__all__
        if parameter in inspect.signature(getattr(models, name)).parameters
    ]


def count_cuda_synchronizations(name, batch_size):
    model = build_small_model(name, device="cuda", batch_size=batch_size)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            model.fit(TRAIN, valid=VALID)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("synchronizing" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("name", list_models_with_parameter("batch_size"))
def test_synchronization_count_is_independent_of_step_count(name):
    large_batch_count = count_cuda_synchronizations(name, batch_size=40)
    small_batch_count = count_cuda_synchronizations(name, batch_size=2)
    assert large_batch_count > 0
    # One synchronization per step would add over 500, or 20 for GenreDNN, which has fewer steps.
    assert small_batch_count < large_batch_count + 20


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("DeepCoNN", {"decay": 0.3}),
        ("DeepCoNN", {"per_review": True, "max_reviews": 4, "target_review": "always"}),
        ("DeepFRR", {"fine_tune": True}),
        ("DeepFRR", {"modules": ["mf", "dmf"]}),
        ("ReviewRNN", {"biases": False}),
    ],
)
def test_text_model_gpu_fit_matches_cpu_fit_without_dropout(name, parameters):
    parameters = {"dropout": 0.0, "batch_size": 48, "word_vectors": "random", **parameters}
    cpu_model, gpu_model = (
        build_small_model(name, device=device, **parameters).fit(TRAIN, valid=VALID)
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu_model.history_, cpu_model.history_, atol=0.01)


@pytest.mark.parametrize("name", ["DeepCoNN", "DeepFRR"])
def test_text_model_gpu_fit_is_deterministic_given_seed(name):
    def fit_and_predict(seed):
        forget_features()  # a cache hit would hide nondeterminism in word2vec
        return (
            build_small_model(name, device="cuda", batch_size=48, random_state=seed)
            .fit(TRAIN)
            .predict(TEST)
        )

    expected = fit_and_predict(0)
    np.testing.assert_array_equal(fit_and_predict(0), expected)
    assert not np.array_equal(fit_and_predict(1), expected)


def test_graphed_function_replays_each_shape_with_current_inputs_and_state():
    total, call_lengths = torch.zeros((), device="cuda"), []

    def accumulate_sum(values):
        call_lengths.append(len(values))
        return [total.add_(values.sum()) * 2]

    graphed = capture_on_cuda(accumulate_sum, torch.device("cuda"))
    lengths = [3, 3, 2, 3, 2, 2, 3]
    outputs = [graphed(torch.full((n,), k, device="cuda"))[0] for k, n in enumerate(lengths)]
    assert [x.item() for x in outputs] == (2 * np.cumsum(np.arange(7) * lengths)).tolist()
    assert call_lengths == [3, 3, 2, 2]  # one warm-up and one capture per shape


@pytest.mark.parametrize("name", [*list_models_with_parameter("batch_size"), "BayesianMF"])
def test_graphed_fit_matches_eager_fit(name, monkeypatch):
    """Both draw the same random numbers, so dropout and sampling must agree too."""
    parameters = {"epochs": 30} if name == "BayesianMF" else {"epochs": 4, "batch_size": 7}
    graphed = build_small_model(name, device="cuda", **parameters).fit(TRAIN, valid=VALID)
    monkeypatch.delenv(ENVIRONMENT_VARIABLE)
    eager = build_small_model(name, device="cuda", **parameters).fit(TRAIN, valid=VALID)
    np.testing.assert_allclose(graphed.history_, eager.history_, atol=2e-3)
    np.testing.assert_allclose(graphed.predict(TEST), eager.predict(TEST), atol=0.02)
