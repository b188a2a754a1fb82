import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import recutils
from recutils.data import simulate_movies
from recutils.models import DMF, MF, PMF, Biases, ItemKNN, item_knn
from recutils.nn import als
from recutils.nn.layers import IdEmbedding
from tests.small import TEST, TRAIN, VALID


@pytest.mark.parametrize("block_size", [2**23, 40])
@pytest.mark.parametrize("seed", range(3))
def test_solve_ridge_matches_dense_regressions(seed, block_size, monkeypatch):
    monkeypatch.setattr(als, "VALUES_PER_BLOCK", block_size)
    rng = np.random.default_rng(seed)
    is_rated = rng.random((9, 7)) < 0.5
    is_rated[4] = False
    rows, columns = is_rated.nonzero()
    targets, weights = rng.normal(size=len(rows)), rng.random(len(rows))
    features = rng.normal(size=(7, 3))
    pattern, sorted_targets = als.convert_to_csr(
        rows, columns, targets, is_rated.shape, torch.device("cpu")
    )
    solved = als.solve_ridge(
        pattern,
        torch.tensor(features).float(),
        sorted_targets,
        torch.eye(3),
        torch.tensor(weights).float(),
    )
    for row in range(9):
        X, y, w = features[is_rated[row]], targets[rows == row], weights[rows == row]
        expected = np.linalg.solve(X.T * w @ X + np.eye(3), X.T @ (w * y))
        np.testing.assert_allclose(solved[row], expected, atol=1e-4)


@pytest.mark.parametrize("biases", [True, False])
@pytest.mark.parametrize("model_class", [MF, PMF])
def test_fit_minimizes_documented_loss(model_class, biases):
    model = model_class(2, (2, 3), (4, 5), biases=biases, epochs=300).fit(TRAIN)
    tables = model.user_parameters_, model.item_parameters_
    P, Q = (torch.tensor(table, dtype=torch.float64, requires_grad=True) for table in tables)
    p, q = P[model.users_.get_indices(TRAIN.user)], Q[model.items_.get_indices(TRAIN.item)]
    total = (p[:, :2] * q[:, :2]).sum(1) + biases * (p[:, 2] + q[:, 2])
    mean, std = TRAIN.rating.mean(), TRAIN.rating.std(ddof=0)
    if model_class is MF:
        predicted = biases * mean + std * total
    else:
        mean_activation = (mean - 1) / 4 if biases else 0.5
        gain = std / (4 * mean_activation * (1 - mean_activation))
        predicted = 1 + 4 * torch.sigmoid(
            np.log(mean_activation / (1 - mean_activation)) + gain * total
        )
    np.testing.assert_allclose(model.predict(TRAIN), predicted.detach().clamp(1, 5), atol=1e-4)
    loss = (((torch.tensor(TRAIN.rating.to_numpy()) - predicted) / std) ** 2).sum()
    loss += (P**2 * torch.tensor([2, 2, 4])).sum() + (Q**2 * torch.tensor([3, 3, 5])).sum()
    loss.backward()
    assert max(P.grad.abs().max(), Q.grad.abs().max()) < 0.02


def test_pmf_outperforms_mf_on_logistic_ratings():
    rng = np.random.default_rng(0)
    users, items = np.divmod(np.arange(2400), 40)
    dot_products = (rng.normal(size=(60, 2))[users] * rng.normal(size=(40, 2))[items]).sum(axis=1)
    rows = pd.DataFrame({"user": users, "item": items, "rating": 1 + 4 * expit(2 * dot_products)})
    train, test = recutils.split(rows, sizes=(0.8, 0.2))
    assert -PMF(2).fit(train).score(test) < 0.6 * -MF(2).fit(train).score(test)


@pytest.fixture(scope="module")
def simulated_splits():
    data = simulate_movies(genre_signal=0, mood_signal=0)
    return data.truth, *recutils.split(data.ratings)


@pytest.mark.parametrize("model_class", [MF, PMF, DMF, ItemKNN])
def test_model_outperforms_biases_on_simulated_factors(model_class, simulated_splits):
    truth, train, valid, test = simulated_splits

    def compute_true_mse(model):
        predicted = model.fit(train, valid=valid).predict(test)
        return np.mean((predicted - truth.score[test.index].clip(1, 5)) ** 2)

    assert compute_true_mse(model_class()) < 0.7 * compute_true_mse(Biases())


def test_mf_recovers_simulated_item_factors(simulated_splits):
    truth, train, valid, _ = simulated_splits
    popular = train.item.value_counts().index[:100]
    estimated = MF(3).fit(train, valid=valid).item_factors_.loc[popular]
    true = truth.item_factors.loc[popular]
    _, residual_sums, *_ = np.linalg.lstsq(estimated - estimated.mean(), true - true.mean())
    assert residual_sums.sum() < 0.15 * ((true - true.mean()) ** 2).sum().sum()


def test_mf_with_history_matches_ridge_regression():
    model = MF(2, 3, 3).fit(TRAIN)
    rows = TRAIN.drop_duplicates("item").head(6).assign(user="new")
    mean, std = TRAIN.rating.mean(), TRAIN.rating.std(ddof=0)
    items = model.item_parameters_[model.items_.get_indices(rows.item)]
    X, y = np.column_stack([items[:, :2], np.ones(6)]), (rows.rating - mean) / std - items[:, 2]
    fitted = X @ np.linalg.solve(X.T @ X + 3 * np.eye(3), X.T @ y) + items[:, 2]
    predicted = model.with_history(rows).predict(rows)
    np.testing.assert_allclose(predicted, (mean + std * fitted).clip(1, 5), atol=1e-4)


def test_mf_without_biases_predicts_mean_for_unknown_user():
    pairs = TEST.assign(user="unknown")
    assert MF(biases=False).fit(TRAIN).predict(pairs) == pytest.approx(TRAIN.rating.mean())


def test_mf_predictions_are_finite_without_regularization():
    assert np.isfinite(MF(16, 0, 0).fit(TRAIN).predict(TEST)).all()


@pytest.mark.parametrize(
    "parameters",
    [{"rank": 0}, {"rank": 2.5}, {"rank": 10**6}, {"regularization": -1}, {"device": "x"}],
)
def test_mf_error_names_invalid_parameter(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        MF(**parameters).fit(TRAIN)


def test_dmf_early_stopping_restores_best_epoch():
    model = DMF(
        biases=False,
        batch_size=32,
        dropout=0,
        weight_decay=0,
        patience=4,
        average_weights=False,
        epochs=100,
    )
    rmses = model.fit(TRAIN, valid=VALID).history_.valid_rmse
    assert rmses.index[-1] == rmses.idxmin() + 4
    assert -model.score(VALID) == pytest.approx(rmses.min(), abs=1e-5)


def test_id_embedding_is_zero_for_untrained_ids():
    embeddings = IdEmbedding(torch.tensor([True, False, True]), 4)(
        torch.tensor([0, 1, 2, -1, 3, 99])
    )
    assert embeddings.any(dim=1).tolist() == [True, False, True, False, False, False]


@pytest.mark.parametrize("block_size", [2**21, 256])
def test_item_knn_matches_dense_reference(block_size, monkeypatch):
    monkeypatch.setattr(item_knn, "ENTRIES_PER_BLOCK", block_size)
    model = ItemKNN(neighbors=5, shrinkage=3, damping=0.2).fit(TRAIN, valid=VALID)
    biases, scaler = model.biases_, model.scaler_
    baseline = scaler.mean + scaler.std * (biases.user_biases[:-1, None] + biases.item_biases[:-1])
    train_indices = model.users_.get_indices(TRAIN.user), model.items_.get_indices(TRAIN.item)
    residuals, is_rated = np.zeros_like(baseline), np.zeros_like(baseline)
    residuals[train_indices], is_rated[train_indices] = TRAIN.rating - baseline[train_indices], 1
    normalized, support = residuals / np.linalg.norm(residuals, axis=0), is_rated.T @ is_rated
    similarity = (normalized.T @ normalized * support / (support + 3)).clip(0)
    np.fill_diagonal(similarity, 0)
    similarity[similarity < np.sort(similarity)[:, [-5]]] = 0
    expected = (baseline + residuals @ similarity.T / (0.2 + is_rated @ similarity.T)).clip(1, 5)
    test_indices = model.users_.get_indices(TEST.user), model.items_.get_indices(TEST.item)
    np.testing.assert_allclose(model.predict(TEST), expected[test_indices], atol=1e-4)
    nearest = model.similar_items(model.items_.ids[0], n=1)
    assert nearest.index[0] == model.items_.ids[similarity[0].argmax()]
