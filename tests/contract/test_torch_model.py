"""The contract of the models that compute in torch."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import NotFittedError

import recutils
from recutils.models import Biases
from recutils.models.neural import NeuralPredictor
from tests.contract import MODEL_CLASSES, build_model, examples, list_classes_with_parameter
from tests.small import TEST, TRAIN, VALID


@pytest.mark.parametrize(
    "model_class", [c for c in MODEL_CLASSES if issubclass(c, NeuralPredictor)]
)
def test_network_under_test_is_trained(model):
    ablated = copy.deepcopy(model)
    ablated.network_.requires_grad_(False)
    for weight in ablated.network_.parameters():
        weight.zero_()
    assert model.best_epoch_ > 0
    assert np.std(model.predict(TEST) - ablated.predict(TEST)) > 0.1


@pytest.mark.parametrize("model_class", list_classes_with_parameter("device"))
def test_history_has_rows(model):
    assert len(model.history_) > 0


@pytest.mark.parametrize("model_class", list_classes_with_parameter("learning_rate"))
def test_divergence_raises_and_leaves_the_model_unfitted(model_class):
    divergent_model = build_model(model_class, learning_rate=64.0)
    with pytest.raises(ValueError, match="diverged"):
        divergent_model.fit(TRAIN, valid=VALID)
    with pytest.raises(NotFittedError):
        divergent_model.predict(TEST)


def test_documented_network_beats_biases_and_falls_back_to_them_for_unknown_ids():
    train, valid, test = recutils.split(recutils.load_dataset("simulated-movies").ratings)
    gmf, biases = (x.fit(train, valid=valid) for x in (examples.GMF(device="cpu"), Biases()))
    assert gmf.score(test) > biases.score(test) + 0.01
    unknown = pd.concat([test.assign(user="unknown"), test.assign(item="unknown")])
    np.testing.assert_allclose(gmf.predict(unknown), biases.predict(unknown))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
@pytest.mark.parametrize("model_class", list_classes_with_parameter("device"))
def test_gpu_fit_matches_cpu_fit(model_class, model, tmp_path):
    on_gpu = build_model(model_class, device="cuda").fit(TRAIN, valid=VALID)
    assert on_gpu.score(TEST) == pytest.approx(model.score(TEST), rel=0.05)  # dropout differs
    on_gpu.save(tmp_path / "model")
    on_cpu = recutils.load_model(tmp_path / "model", model_class, device="cpu")
    np.testing.assert_allclose(on_cpu.predict(TEST), on_gpu.predict(TEST), atol=5e-3)
