"""The text CNNs' GPU code path, tested without a GPU."""

import numpy as np
import pytest
import torch

from recutils.nn.window_cache import WindowCache
from tests.gpu_path import use_gpu_code_path
from tests.small import TEST, TRAIN, VALID, build_small_model

CASES = [
    ("DeepCoNN", {}),
    ("DeepCoNN", {"per_review": True, "max_reviews": 4, "target_review": "always"}),
    ("DeepFRR", {"fine_tune": True}),
]


@pytest.mark.parametrize(("name", "parameters"), CASES)
def test_training_step_needs_no_host_device_synchronization(name, parameters):
    # "meta" tensors have no values, so reading one, or a shape that depends on one, raises.
    model = build_small_model(name, word_vectors="random", epochs=1, **parameters).fit(
        TRAIN, valid=VALID
    )
    max_length = model._reviews.max_length
    model.network_.to("meta").train()
    model._index_reviews()
    vars(model._reviews)["max_length"] = max_length  # the only value that is read, once per fit
    if not model.per_review:
        documents = model._documents["item"].table.long()
        model._window_caches = {
            side: WindowCache(
                model.network_.towers, side, documents, model._reviews, documents[:, 0]
            )
            for side in ("user", "item")
        }
    indices = torch.zeros(16, dtype=torch.long, device="meta")
    model._compute_loss([indices] * 3, torch.zeros(16, device="meta")).backward()
    assert model.network_.towers.encoders["item"].convolution.weight.grad.is_meta


@pytest.mark.parametrize(("name", "parameters"), CASES)
def test_fit_with_gpu_code_path_matches_cpu_kernel(name, parameters, monkeypatch):
    parameters = {"word_vectors": "random", "batch_size": 48, "learning_rate": 0.002, **parameters}
    cpu_model = build_small_model(name, **parameters).fit(TRAIN, valid=VALID)
    expected = cpu_model.predict(TEST)
    use_gpu_code_path(monkeypatch)
    padded_model = build_small_model(name, **parameters).fit(TRAIN, valid=VALID)
    np.testing.assert_allclose(padded_model.history_, cpu_model.history_, atol=0.01)
    np.testing.assert_allclose(padded_model.predict(TEST), expected, atol=0.05)
