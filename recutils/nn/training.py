"""The training loop that every network uses, and early stopping."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from tqdm import tqdm

from recutils.nn.cuda_graph import capture_training_step

# Ratings are standardized, so a constant prediction has a loss of 1.
DIVERGENCE_THRESHOLD = 1e3


class DivergenceError(ValueError):
    """The training loss is NaN, or above ``DIVERGENCE_THRESHOLD``."""


class TrainingCallback:
    """Decides when training stops, and which weights are kept. By default, the last epoch's."""

    def on_epoch_end(self, epoch: int) -> dict[str, float]:
        """Evaluate the weights after ``epoch`` (0 is untrained), and return metrics to log."""
        return {}

    def should_stop(self, epoch: int) -> bool:
        return False

    def restore_best_weights(self) -> None:
        """Called once, after the last epoch."""


class EarlyStopping(TrainingCallback):
    """Keeps the epoch with the lowest validation RMSE, or the last if there is no validation."""

    def __init__(
        self, network: nn.Module, compute_rmse: Callable[[], float] | None, patience: int | None
    ) -> None:
        self.network, self.compute_rmse, self.patience = network, compute_rmse, patience
        self.best_rmse, self.best_epoch = math.inf, 0
        self.best_weights: dict[str, Tensor] = {}

    def on_epoch_end(self, epoch: int) -> dict[str, float]:
        if self.compute_rmse is None:
            self.best_epoch = epoch
            return {}
        rmse = self.compute_rmse()
        if rmse < self.best_rmse:
            self.best_rmse, self.best_epoch = rmse, epoch
            self.best_weights = {name: w.clone() for name, w in self.network.state_dict().items()}
        return {"valid_rmse": rmse}

    def should_stop(self, epoch: int) -> bool:
        return self.patience is not None and epoch - self.best_epoch >= self.patience

    def restore_best_weights(self) -> None:
        if self.best_weights:
            self.network.load_state_dict(self.best_weights)


def shuffle_batches(row_count: int, batch_size: int, device: torch.device) -> Sequence[Tensor]:
    """Return batches of row indices. They are drawn on the CPU, so all devices get the same."""
    return torch.randperm(row_count, device="cpu").to(device).split(batch_size)


def train_network(
    network: nn.Module,
    optimizers: Sequence[torch.optim.Optimizer],
    generate_batches: Callable[[], Iterable[Sequence[Tensor]]],
    compute_loss: Callable[..., Tensor],
    callback: TrainingCallback,
    *,
    epochs: int,
    decay: float = 1.0,
    label: str = "training",
    use_cuda_graph: bool = False,
) -> list[dict[str, float]]:
    """Train ``network``, leave it with the weights that ``callback`` chose, and return a history.

    ``generate_batches()`` yields one epoch's batches, each the arguments of ``compute_loss``.
    Learning rates are multiplied by ``decay`` after each epoch. ``use_cuda_graph`` requires that
    ``compute_loss`` meets the conditions of ``GraphedFunction``.
    """

    def run_step(*batch: Tensor) -> Sequence[Tensor]:
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss = compute_loss(*batch)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        return [loss.detach()]

    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    step = capture_training_step(run_step, groups, decay != 1) if use_cuda_graph else run_step
    network.eval()
    history = [{"epoch": 0, "train_loss": math.nan, **callback.on_epoch_end(0)}]
    for epoch in tqdm(range(1, epochs + 1), desc=label, unit="epoch", delay=2, leave=False):
        network.train()
        losses = [step(*batch)[0] for batch in generate_batches()]
        mean_loss = torch.stack(losses).mean().item()  # the epoch's only GPU synchronization
        if not mean_loss < DIVERGENCE_THRESHOLD:
            raise DivergenceError(
                f"{label} diverged in epoch {epoch}: its loss is {mean_loss:.3g}. "
                "Lower learning_rate."
            )
        network.eval()
        history.append({"epoch": epoch, "train_loss": mean_loss, **callback.on_epoch_end(epoch)})
        if callback.should_stop(epoch):
            break
        for group in groups:
            group["lr"] *= decay
    callback.restore_best_weights()
    return history
