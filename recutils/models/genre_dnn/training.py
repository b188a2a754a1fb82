"""Training all users' networks together: batches, the loss, and per-user early stopping."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recutils.models.genre_dnn.network import PackedInputs, UserNetworks, enumerate_user_rows
from recutils.nn.training import TrainingCallback, train_network

KERAS_ADAM_EPSILON = 1e-7
MIN_POOLED_ROWS = 100


class Examples(NamedTuple):
    """Parallel arrays, one entry per rating."""

    users: np.ndarray  # indices into the first axis of the layers
    inputs: np.ndarray
    labels: np.ndarray  # class indices


class UserBatchLoader:
    """Step ``s`` of an epoch holds batch ``s`` of every user who has that many batches.

    ``user_order`` sorts users by decreasing row count, so each step holds a prefix of them.
    Only a user's last batch is padded.
    """

    def __init__(
        self,
        examples: Examples,
        batch_size: int,
        generator: np.random.Generator,
        device: torch.device,
    ) -> None:
        self.user_order = np.argsort(-np.bincount(examples.users), kind="stable")
        self.users, self.generator = np.argsort(self.user_order)[examples.users], generator
        row_counts = np.bincount(self.users)
        width = min(batch_size, int(row_counts.max()))
        batch_counts = -(-row_counts // width)
        #: The sizes of the groups of consecutive users with equal batch counts.
        self.group_sizes: list[int] = np.unique(-batch_counts, return_counts=True)[1].tolist()
        self.step_sizes = [int((batch_counts > step).sum()) for step in range(batch_counts[0])]
        step_starts = np.cumsum([0, *self.step_sizes])
        users, offsets = enumerate_user_rows(row_counts)
        self.positions = (step_starts[offsets // width] + users) * width + offsets % width
        mask = np.zeros((step_starts[-1], width), np.float32)
        mask.flat[self.positions] = 1
        self.weights = torch.tensor(mask / mask.sum(axis=1, keepdims=True), device=device)
        self.inputs = torch.tensor(examples.inputs, device=device)
        self.labels = torch.tensor(examples.labels, device=device)

    def generate_batches(self) -> Iterator[tuple[Tensor, ...]]:
        """Shuffle each user's rows, and return each step's inputs, labels and loss weights.

        Inputs are (users, genres, rows), and the others (users, rows). Padding has weight 0.
        """
        order = np.zeros(self.weights.numel(), np.int64)
        order[self.positions] = np.argsort(self.users + self.generator.random(len(self.users)))
        rows = torch.from_numpy(order).to(self.inputs.device)
        inputs = self.inputs.index_select(0, rows).view(*self.weights.shape, -1).mT
        labels = self.labels.index_select(0, rows).view_as(self.weights)
        return zip(*(x.split(self.step_sizes) for x in (inputs, labels, self.weights)), strict=True)


class PerUserCheckpoint(TrainingCallback):
    """Keeps each user's layers from their own entry of ``best_epochs``, in ``best_layers``."""

    best_epochs: np.ndarray

    def on_train_begin(self, network: UserNetworks) -> None:
        self.network, self.best_layers = network, network.copy_layers()

    def on_epoch_end(self, epoch: int) -> dict[str, float]:
        if (is_best := self.best_epochs == epoch).any():
            users = torch.tensor(np.flatnonzero(is_best), device=self.best_layers[0].device)
            for best, layer in zip(self.best_layers, self.network.copy_layers(users), strict=True):
                best.index_copy_(0, users, layer)
        return {}


@dataclass(eq=False)
class FixedEpochs(PerUserCheckpoint):
    """Trains each user for a given number of epochs."""

    best_epochs: np.ndarray

    def should_stop(self, epoch: int) -> bool:
        return epoch >= self.best_epochs.max()


@dataclass(eq=False)
class PerUserEarlyStopping(PerUserCheckpoint):
    """Selects each user's epoch by the squared validation error of the expected rating.

    Users in the mask ``has_own_epoch`` are evaluated on their own rows. The others share
    ``fixed_shared_epoch`` if it is given, or else the best epoch on their pooled rows (on all
    rows, if theirs are few). Training stops ``patience`` epochs after the pooled error last fell.
    """

    valid: Examples
    valid_ratings: np.ndarray
    class_values: np.ndarray
    has_own_epoch: np.ndarray
    patience: int | None = None
    fixed_shared_epoch: int | None = None

    def on_train_begin(self, network: UserNetworks) -> None:
        super().on_train_begin(network)
        self.packed = PackedInputs(self.valid.users, self.valid.inputs, self.best_layers[0].device)
        self.is_pooled = ~self.has_own_epoch[self.valid.users]
        if self.is_pooled.sum() < MIN_POOLED_ROWS:
            self.is_pooled[:] = True
        self.best_errors = np.full(len(self.has_own_epoch), np.inf)
        self.best_epochs = np.zeros(len(self.has_own_epoch), np.int64)
        self.best_pooled_error, self.best_pooled_epoch = np.inf, 0

    def on_epoch_end(self, epoch: int) -> dict[str, float]:
        probabilities = self.packed.compute_probabilities(self.network.copy_layers())
        errors = (probabilities @ self.class_values - self.valid_ratings) ** 2
        user_errors = np.bincount(self.valid.users, errors, len(self.best_errors))
        if (pooled_error := errors[self.is_pooled].sum()) < self.best_pooled_error:
            self.best_pooled_error, self.best_pooled_epoch = pooled_error, epoch
        fixed_epoch = self.fixed_shared_epoch
        shared_epoch = self.best_pooled_epoch if fixed_epoch is None else fixed_epoch
        has_improved = user_errors < self.best_errors
        is_best = np.where(self.has_own_epoch, has_improved, epoch == shared_epoch)
        self.best_errors[is_best], self.best_epochs[is_best] = user_errors[is_best], epoch
        super().on_epoch_end(epoch)
        likelihoods = probabilities[np.arange(len(errors)), self.valid.labels]
        loss = -np.log(np.maximum(likelihoods, 1e-30)).mean()
        return {"valid_loss": float(loss), "valid_rmse": float(errors.mean() ** 0.5)}

    def should_stop(self, epoch: int) -> bool:
        if self.patience is None or epoch < (self.fixed_shared_epoch or 0):
            return False
        return epoch - self.best_pooled_epoch >= self.patience


def train_user_networks(
    layers: Sequence[np.ndarray],
    examples: Examples,
    callback: PerUserCheckpoint,
    *,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    dropout: float,
    generator: np.random.Generator,
    device: torch.device,
    label: str,
) -> tuple[list[np.ndarray], list[dict[str, float]]]:
    """Train each user's ``layers`` on their own ``examples``, of which each needs at least one.

    Returns the layers that ``callback`` selected, and the history.
    """
    loader = UserBatchLoader(examples, batch_size, generator, device)
    network = UserNetworks(layers, loader.user_order, loader.group_sizes, dropout, device)
    adam = torch.optim.Adam(network.parameters(), learning_rate, eps=KERAS_ADAM_EPSILON, fused=True)
    report_scale = len(loader.step_sizes) / sum(loader.step_sizes)

    def compute_loss(inputs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        losses = nn.functional.cross_entropy(network(inputs), labels, reduction="none")
        total = (losses * weights).sum()  # gives each user the gradient of their own mean loss
        # Rescale the value but not the gradient, so that an epoch reports the mean over users.
        return total - total.detach() + total.detach() * report_scale

    callback.on_train_begin(network)
    history = train_network(
        network,
        [adam],
        loader.generate_batches,
        compute_loss,
        callback,
        epochs=epochs,
        label=label,
        use_cuda_graph=True,
    )
    return [layer.cpu().numpy() for layer in callback.best_layers], history
