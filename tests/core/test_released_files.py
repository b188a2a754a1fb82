"""Files that released versions saved must give the outputs that they gave then."""

import copy
import hashlib
import json
import re
from itertools import combinations

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import recutils
from recutils import models
from tests.saved import DIRECTORY, collect_predictions
from tests.saved.cases import CASES, collect_outputs, fit_case
from tests.saved.schema import SCHEMA_CASES, list_saved_names

RELEASED_FORMATS = [1]
TOLERANCE = 1e-4
NETWORKS = ("DMF", "DeepCoNN", "DeepFRR", "DeepFM", "WideDeep", "ReviewRNN")
FILES = [f"{case}-{version}" for case in CASES for version in RELEASED_FORMATS]


def load_case(stem):
    expected = json.loads((DIRECTORY / f"{stem}.json").read_text("utf-8"))
    return recutils.load_model(DIRECTORY / f"{stem}.model", device="cpu"), expected


def measure_largest_change(model, expected):
    outputs = collect_outputs(model)
    numeric = [name for name in expected if not name.endswith("items")]
    return max(np.abs(np.subtract(outputs[name], expected[name])).max() for name in numeric)


@pytest.mark.parametrize("name", sorted(path.stem for path in DIRECTORY.glob("*.txt")))
def test_load_model_reproduces_saved_predictions(name):
    predicted = collect_predictions(recutils.load_model(DIRECTORY / f"{name}.model", device="cpu"))
    np.testing.assert_allclose(predicted, np.loadtxt(DIRECTORY / f"{name}.txt"), atol=2e-3)


@pytest.mark.parametrize("stem", FILES)
def test_load_model_reproduces_every_output_also_after_saving_again(stem, tmp_path):
    model, expected = load_case(stem)
    model.save(tmp_path / "model")
    for loaded in (model, recutils.load_model(tmp_path / "model", device="cpu")):
        outputs = collect_outputs(loaded)
        assert outputs.keys() == expected.keys()
        for name, values in expected.items():
            assert outputs[name] == pytest.approx(values, abs=TOLERANCE), name


@pytest.mark.slow
@pytest.mark.parametrize("stem", [stem for stem in FILES if stem.split("-")[0] in NETWORKS])
def test_zeroing_any_tensor_changes_the_outputs(stem):
    model, expected = load_case(stem)
    weights = copy.deepcopy(model.network_.state_dict())
    for name, tensor in weights.items():
        if tensor.is_floating_point():
            model.network_.load_state_dict(weights | {name: 0 * tensor})
            assert measure_largest_change(model, expected) > 10 * TOLERANCE, name


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_swapping_two_tensors_of_one_shape_changes_the_outputs(name):
    model, expected = load_case(f"{name}-trained-1")
    weights = copy.deepcopy(model.network_.state_dict())
    for (first, a), (second, b) in combinations(weights.items(), 2):
        # An LSTM adds its two biases, and a variance cannot take negative values.
        equivalent = first.replace("bias_ih", "bias_hh") == second
        one_variance = first.endswith("running_var") != second.endswith("running_var")
        if a.shape == b.shape and a.is_floating_point() and not (equivalent or one_variance):
            model.network_.load_state_dict(weights | {first: b, second: a})
            assert measure_largest_change(model, expected) > 10 * TOLERANCE, (first, second)


@pytest.mark.parametrize("case", ["BayesianMF-history", "DeepCoNN-history"])
def test_untagged_format_2_file_reproduces_its_outputs(case):
    model, expected = load_case(f"{case}-untagged")
    assert model.valid_pairs_ is not None
    assert measure_largest_change(model, expected) < TOLERANCE


@pytest.mark.parametrize("case", SCHEMA_CASES)
def test_fitted_and_migrated_models_match_the_schema(case, tmp_path):
    expected = json.loads((DIRECTORY / "schema.json").read_text("utf-8"))[case]
    fit_case(case).save(tmp_path / "model")
    assert list_saved_names(tmp_path / "model") == expected
    for path in DIRECTORY.glob(f"{case}-*.model"):
        recutils.load_model(path, device="cpu").save(tmp_path / "model")
        # Format 1 did not store the validation pairs.
        names = {re.sub("(?<=valid_pairs_).*", "", name) for name in expected}
        assert set(list_saved_names(tmp_path / "model")) in (names, set(expected))


def test_every_model_has_a_saved_case():
    assert {case.split("-")[0] for case in CASES} == set(models.__all__)


@pytest.mark.parametrize("name", ["DeepFM", "ReviewRNN"])
def test_migration_keeps_a_truthy_target_review_string_as_true(name, tmp_path):
    arrays = load_file(DIRECTORY / f"{name}-always-1.model")
    description = arrays["description"].tobytes()
    edited = description.replace(b'["target_review", true]', b'["target_review", "masked"]')
    assert edited != description
    arrays["description"] = np.frombuffer(edited, np.uint8)
    checksum = hashlib.sha256(b"".join(arrays[key].tobytes() for key in sorted(arrays)))
    save_file(arrays, tmp_path / "model", {"recutils_format": "1", "sha256": checksum.hexdigest()})
    model = recutils.load_model(tmp_path / "model", device="cpu")
    assert model.target_review is True
    assert measure_largest_change(model, load_case(f"{name}-always-1")[1]) < TOLERANCE
