"""What the networks' training shares: residuals, embedding priors and weight averaging."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import recutils
from recutils.models import DMF, Biases, DeepCoNN, DeepFM, DeepFRR
from recutils.nn.weight_average import WeightAverage
from tests.small import RATINGS, TEST, TRAIN, VALID, build_small_model

ID_NETWORKS = [DMF(), DeepFRR(modules=["mf", "dmf"], n_factors=16), DeepFM((), hidden=())]


def test_leave_one_out_shift_equals_ridge_mean_of_the_other_rows():
    model = Biases(2.0, 5.0).fit(TRAIN)
    rows, biases = model.interactions_, model.biases_
    targets = model.scaler_.transform(rows.ratings)
    shifts = biases.compute_leave_one_out_shifts(rows, targets)
    for row in range(0, len(rows), 37):
        others = rows[(rows.users == rows.users[row]) & (np.arange(len(rows)) != row)]
        residuals = model.scaler_.transform(others.ratings) - biases.item_biases[others.items]
        actual = biases.user_biases[rows.users[row]] + shifts["user"][row]
        assert actual == pytest.approx(residuals.sum() / (len(others) + 2), abs=1e-4)


def test_weight_average_is_polynomially_weighted_and_training_resumes_from_last_step():
    layer = nn.Linear(1, 1, bias=False)
    weight = layer.weight.detach().zero_()
    average, means = WeightAverage(layer), []
    for _ in range(2):
        for _ in average.wrap_epoch([None] * 2):
            weight += 1
        means.append(weight.item())
    # Step t has weight t (t + 1) (t + 2).
    assert means == pytest.approx(
        [np.average(range(1, n + 1), weights=[6, 24, 60, 120][:n]) for n in (2, 4)]
    )


@pytest.fixture(scope="module")
def communities():
    """Two audiences that rarely meet, and dislike each other's items. Histories are short."""
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(600), 10)
    is_foreign = rng.random(len(users)) < 0.15
    items = 2 * rng.integers(100, size=len(users)) + (users + is_foreign) % 2
    ratings = rng.normal(3.5 - 1.5 * is_foreign, 0.7)
    rows = pd.DataFrame({"user": users, "item": items, "rating": ratings})
    return recutils.split(rows.drop_duplicates(["user", "item"]))


@pytest.mark.parametrize("model", ID_NETWORKS, ids=lambda model: type(model).__name__)
def test_default_network_learns_planted_interaction_and_keeps_it_in_its_table(model, communities):
    train, valid, test = communities
    model.set_params(device="cpu", batch_size=128).fit(train, valid=valid)
    assert model.score(test) ** 2 < 0.85 * Biases().fit(train, valid=valid).score(test) ** 2
    assert -model.score(valid) == pytest.approx(model.history_["valid_rmse"].min(), abs=1e-5)
    assert not any(module._forward_hooks for module in model.network_.modules())


@pytest.mark.parametrize("who_rated_what", [False, True])
def test_dmf_learns_planted_factors(who_rated_what):
    ratings = recutils.load_dataset("simulated-movies").ratings
    train, valid, test = recutils.split(ratings)
    model = DMF(who_rated_what=who_rated_what, epochs=15, device="cpu").fit(train, valid=valid)
    assert model.score(test) ** 2 < 0.9 * Biases().fit(train, valid=valid).score(test) ** 2


def test_deepconn_adds_its_network_to_tuned_biases_only_on_request():
    model = build_small_model("DeepCoNN", biases=True, learning_rate=0.0, fm_spread=0.0)
    expected = Biases().fit(TRAIN, valid=VALID).predict(TEST)
    np.testing.assert_allclose(model.fit(TRAIN, valid=VALID).predict(TEST), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict_biases(TEST), expected)
    assert DeepCoNN(epochs=1, device="cpu").fit(TRAIN).predict_biases(TEST) is None


@pytest.mark.parametrize("linear_text", [False, True])
def test_deepfrr_text_outputs_can_be_negative_only_if_linear(linear_text):
    model = build_small_model("DeepFRR", linear_text=linear_text, epochs=1).fit(TRAIN)
    assert (model.profiles_["user"].min() < 0) == linear_text


def test_compare_reports_best_epoch_and_a_network_that_adds_nothing(communities, tmp_path):
    models = {"Biases": Biases(), "DMF": DMF(batch_size=128), "Frozen": DMF(learning_rate=0.0)}
    for _ in range(2):  # the second call reads the cache
        results = recutils.compare(models, splits=[communities], cache=tmp_path)
        assert results["best_epoch"].isna().tolist() == [True, False, False]
        assert results["best_epoch"]["DMF"] > results["best_epoch"]["Frozen"] == 0
        assert results["note"].tolist() == ["", "", "the network added nothing to its biases"]
    columns = recutils.compare({"Biases": Biases()}, RATINGS, seeds=1).columns
    assert not {"best_epoch", "note"} & set(columns)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("DMF", {"hidden": ()}),
        ("DMF", {"hidden": (8, 4)}),
        ("DeepFRR", {"modules": ["dmf", "text"]}),
        ("DeepFRR", {"modules": ["text", "mf"]}),
        ("DeepFM", {"hidden": (), "crosses": "features"}),
    ],
)
def test_recommend_scores_equal_predictions_in_small_blocks(name, parameters, monkeypatch):
    monkeypatch.setattr("recutils.nn.pair_mlp.CPU_BLOCK_VALUES", 24)
    model = build_small_model(name, epochs=1, **parameters).fit(TRAIN)
    with torch.no_grad():
        for index, weight in enumerate(model.network_.parameters()):
            noise = torch.arange(index, index + weight.numel()).sin().view_as(weight)
            weight[1:] += 0.05 * noise[1:]  # row 0 of an id table must stay zero
            weight[0] += 0.05 * noise[0] * (len(weight) == 1)
    top = model.recommend([100, 101, "unknown"], n=30)
    np.testing.assert_allclose(top["score"], model.predict(top), atol=1e-4)
