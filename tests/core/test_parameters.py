"""Mistyped parameters, devices and imports. The contract suite tries every parameter."""

import inspect
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from recutils import models
from recutils.nn import devices
from tests.small import TEST, TRAIN, build_small_model


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [
        ("MF", "rank", None),
        ("MF", "rank", True),
        ("MF", "rank", 8.5),
        ("MF", "biases", "False"),
        ("MF", "regularization", np.inf),
        ("MF", "device", "mps"),
        ("MF", "device", "meta"),
        ("MF", "device", "cuda:99"),
        ("DMF", "hidden", 64),
        ("DMF", "hidden", (64, 0)),
        ("DMF", "dropout", 1.0),
        ("DMF", "random_state", 2**32),
        ("BayesianMF", "personal_noise", "no"),
    ],
)
def test_validation_error_names_the_parameter_and_the_value(name, parameter, value):
    with pytest.raises(ValueError, match=f"{parameter}.*{re.escape(repr(value))}"):
        build_small_model(name, **{parameter: value}).fit(TRAIN)


@pytest.mark.parametrize(
    ("name", "positional"),
    [
        ("Biases", "user_regularization item_regularization random_state"),
        ("ItemKNN", "neighbors shrinkage damping random_state"),
        ("PMF", "rank regularization bias_regularization biases epochs device random_state"),
        ("DeepFM", "features"),
        ("BayesianMF", "rank"),
        ("DeepCoNN", ""),
    ],
)
def test_inherited_fields_do_not_change_the_positional_parameters(name, positional):
    parameters = inspect.signature(getattr(models, name)).parameters.values()
    assert [x.name for x in parameters if x.kind != x.KEYWORD_ONLY] == positional.split()


def test_numpy_scalars_work_as_python_ones_do():
    plain = {"rank": 4, "hidden": (8,), "biases": False, "dropout": 0.25, "random_state": 3}
    scalars = {"rank": np.int64(4), "hidden": [np.int32(8)], "biases": np.False_}
    scalars |= {"dropout": np.float32(0.25), "random_state": np.uint8(3)}
    first, second = (
        build_small_model("DMF", **x).fit(TRAIN).predict(TEST) for x in (plain, scalars)
    )
    np.testing.assert_array_equal(first, second)


def test_word_vectors_may_be_in_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "v.txt").write_text("awful -1 0.5\ngreat 1 0.25\n")
    model = build_small_model("DeepCoNN", word_vectors="~/v.txt").fit(TRAIN)
    assert model.word_vectors_[model.store_.vocabulary.word_indices["great"]].tolist() == [1, 0.25]


def test_auto_avoids_a_gpu_that_torch_cannot_use(monkeypatch, caplog):
    def raise_cuda_error(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nmore detail")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    monkeypatch.setattr(
        devices, "_probe_cuda", devices._probe_cuda.__wrapped__
    )  # without its cache
    assert devices.resolve_device("auto").type == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(ValueError, match=r"device='cuda'.*no kernel image"):
        devices.resolve_device("cuda")


def test_subpackages_are_attributes_after_a_bare_import():
    code = (
        "import recutils; assert not hasattr(recutils, 'missing');"
        "print(recutils.models.MF(), recutils.data.split.__name__,"
        "recutils.evaluation.rmse([1], [3]))"
    )
    output = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert output.stdout == "MF() split 2.0\n"
