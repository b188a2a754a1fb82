"""The batched networks, against reference torch networks trained one at a time."""

import numpy as np
import pytest
import torch
from torch import nn

from recutils.models.genre_dnn.network import PackedInputs, PrecomputedDropout, initialize_layers
from recutils.models.genre_dnn.training import (
    Examples,
    FixedEpochs,
    PerUserEarlyStopping,
    UserBatchLoader,
    train_user_networks,
)
from recutils.nn.devices import fork_seeded_rng

CPU = torch.device("cpu")
WIDTHS = [4, 9, 9, 3]


def make_examples(row_counts, seed=0):
    rng = np.random.default_rng(seed)
    users = rng.permutation(np.repeat(np.arange(len(row_counts)), row_counts))
    return Examples(users, rng.random((len(users), 4), "f4"), rng.integers(3, size=len(users)))


def build_reference_network(layers, user):
    linears = [nn.Linear(layer.shape[2] - 1, layer.shape[1]) for layer in layers]
    for linear, layer in zip(linears, layers, strict=True):
        linear.weight.data = torch.tensor(layer[user, :, :-1])
        linear.bias.data = torch.tensor(layer[user, :, -1])
    return nn.Sequential(linears[0], nn.ReLU(), linears[1], nn.ReLU(), linears[2])


def train_layers(layers, examples, callback, epochs):
    parameters = {"batch_size": 5, "learning_rate": 0.01, "dropout": 0.0, "label": "test"}
    generator = np.random.default_rng(1)
    return train_user_networks(
        layers, examples, callback, epochs=epochs, generator=generator, device=CPU, **parameters
    )


@pytest.mark.parametrize(
    "row_counts", [[15, 15, 15], [3, 23, 5, 11, 1, 12]], ids=["equal", "unequal"]
)
def test_batched_training_equals_separate_training(row_counts):
    examples, epochs = make_examples(row_counts), 6 + np.arange(len(row_counts))
    initial = initialize_layers(len(row_counts), WIDTHS, np.random.default_rng(0))
    best_layers, _ = train_layers(initial, examples, FixedEpochs(epochs), 100)

    inputs, labels = torch.tensor(examples.inputs), torch.tensor(examples.labels)
    for user in range(len(row_counts)):
        network, generator = build_reference_network(initial, user), np.random.default_rng(1)
        adam = torch.optim.Adam(network.parameters(), 0.01, eps=1e-7)
        rows = np.flatnonzero(examples.users == user)
        for _ in range(epochs[user]):
            order = rows[np.argsort(generator.random(len(labels))[rows])]
            for batch in torch.tensor(order).split(5):
                adam.zero_grad()
                nn.functional.cross_entropy(network(inputs[batch]), labels[batch]).backward()
                adam.step()
        batched = build_reference_network(best_layers, user).state_dict()
        torch.testing.assert_close(batched, network.state_dict(), atol=1e-4, rtol=0)
        assert np.abs(best_layers[0][user] - initial[0][user]).max() > 0.03


def test_batch_loader_yields_each_row_once_and_pads_only_last_batches():
    row_counts = [700, 45, 40, 20, 3]
    examples = make_examples(row_counts)
    loader = UserBatchLoader(examples, 20, np.random.default_rng(0), CPU)
    epoch = list(loader.generate_batches())
    assert sum(labels.numel() for _, labels, _ in epoch) == 700 + 60 + 40 + 20 + 20
    for user in range(len(row_counts)):
        user_batches = [batch for batch in epoch if len(batch[0]) > user]
        values = torch.cat([x[user, 0, weights[user] > 0] for x, _, weights in user_batches])
        assert sorted(values.tolist()) == sorted(examples.inputs[examples.users == user, 0])
    assert not torch.equal(next(loader.generate_batches())[0], epoch[0][0])


def test_train_loss_is_mean_cross_entropy_over_users():
    examples = make_examples([7] * 2000)
    zero_layers = [0 * layer for layer in initialize_layers(2000, WIDTHS, np.random.default_rng(0))]
    _, history = train_layers(zero_layers, examples, FixedEpochs(np.ones(2000, int)), 1)
    assert history[1]["train_loss"] == pytest.approx(np.log(3), abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_packed_inputs_match_reference_networks(seed):
    rng = np.random.default_rng(seed)
    examples = make_examples([1, 0, *rng.integers(90, size=4)], seed)
    layers = initialize_layers(6, WIDTHS, rng)
    packed = PackedInputs(examples.users, examples.inputs, CPU)
    probabilities = packed.compute_probabilities([torch.tensor(layer) for layer in layers])
    for user in range(6):
        is_user = examples.users == user
        expected = build_reference_network(layers, user)(
            torch.tensor(examples.inputs[is_user])
        ).softmax(1)
        np.testing.assert_allclose(probabilities[is_user], expected.detach(), atol=1e-6)


def test_early_stopping_keeps_each_users_lowest_error_epoch():
    row_counts, values = [8, 30, 12, 9, 20], np.array([1.0, 2.0, 3.0])
    examples, valid = make_examples(row_counts), make_examples([10, 10, 10, 60, 60], seed=5)
    examples, valid = (
        e._replace(labels=(3 * e.inputs[:, 0]).astype(int)) for e in (examples, valid)
    )
    valid.labels[valid.users == 0] = 2 - valid.labels[valid.users == 0]  # reversed labels
    initial = initialize_layers(5, WIDTHS, np.random.default_rng(0))
    has_own_epoch = np.array([True, True, True, False, False])
    callback = PerUserEarlyStopping(valid, values[valid.labels], values, has_own_epoch)
    best_layers, _ = train_layers(initial, examples, callback, 15)

    snapshots = [
        train_layers(initial, examples, FixedEpochs(np.full(5, n)), 15)[0] for n in range(16)
    ]
    errors = np.zeros((16, 5))
    for epoch, user in np.ndindex(errors.shape):
        is_user = valid.users == user
        logits = build_reference_network(snapshots[epoch], user)(
            torch.tensor(valid.inputs[is_user])
        )
        predicted = logits.softmax(1).detach().numpy() @ values
        errors[epoch, user] = ((predicted - values[valid.labels[is_user]]) ** 2).sum()
    expected = np.where(
        has_own_epoch, errors.argmin(axis=0), errors[:, ~has_own_epoch].sum(axis=1).argmin()
    )
    assert len(set(expected)) > 1
    np.testing.assert_array_equal(callback.best_epochs, expected)
    for user, epoch in enumerate(expected):
        np.testing.assert_array_equal(best_layers[1][user], snapshots[epoch][1][user])


def test_precomputed_dropout_has_expected_rate_mean_and_independent_masks():
    dropout = PrecomputedDropout(0.2)
    with fork_seeded_rng(0, CPU):
        masks = torch.stack([dropout(torch.ones(50, 40)) for _ in range(200)])
    assert masks.unique().tolist() == [0, 1.25]
    assert masks.mean() == pytest.approx(1, abs=0.01)
    assert ((masks[1:] == 0) & (masks[:-1] == 0)).float().mean() == pytest.approx(0.04, abs=0.005)
    assert dropout.eval()(torch.ones(5)).tolist() == [1] * 5
