"""One small MLP per user, all evaluated together as batched matrix products."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

MASK_OFFSET_COUNT = 2**18
MAX_BLOCK_WIDTH = 32
WEIGHTS_PER_CHUNK = 2**22  # bounds the memory of the weights that inference gathers


def compute_user_logits(
    layers: Sequence[Tensor], inputs: Tensor, dropout: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """Map (users, genres, items) inputs to (users, classes, items), by each user's own network.

    A layer is (users, outputs, inputs + 1). Its last column is the bias, which multiplies a 1.
    """
    ones = torch.ones_like(inputs[:, :1])
    hidden = inputs
    for layer in layers[:-1]:
        hidden = torch.bmm(layer, torch.cat([hidden, ones], dim=1))
        hidden = (dropout(hidden) if dropout else hidden).relu_()
    return torch.bmm(layers[-1], torch.cat([hidden, ones], dim=1))


def initialize_layers(
    user_count: int, widths: Sequence[int], generator: np.random.Generator
) -> list[np.ndarray]:
    """Return layers with Keras's default initialization: Glorot uniform weights, zero biases."""
    layers = []
    for fan_in, fan_out in pairwise(widths):
        layer = 2 * generator.random((user_count, fan_out, fan_in + 1), np.float32) - 1
        layer[:, :, -1] = 0
        layers.append(layer * (6 / (fan_in + fan_out)) ** 0.5)
    return layers


class UserNetworks(nn.Module):
    """Every user's layers, sorted by ``user_order`` and split into parameters of ``group_sizes``.

    A batch holds the users of the leading groups. The other groups get no gradient, so Adam
    neither updates them nor counts a step for them: each network trains as it would alone.
    """

    def __init__(
        self,
        layers: Sequence[np.ndarray],
        user_order: np.ndarray,
        group_sizes: list[int],
        dropout: float,
        device: torch.device,
    ) -> None:
        super().__init__()
        sorted_layers = (torch.from_numpy(layer[user_order]).to(device) for layer in layers)
        # Plain lists, because indexing a ParameterList is slow in the training loop.
        self.layer_groups = [
            [nn.Parameter(group.clone()) for group in layer.split(group_sizes)]
            for layer in sorted_layers
        ]
        self.weights = nn.ModuleList(map(nn.ParameterList, self.layer_groups))
        self.dropout = PrecomputedDropout(dropout)
        self.user_positions = torch.tensor(np.argsort(user_order), device=device)
        self.group_ends: list[int] = np.cumsum(group_sizes).tolist()

    def forward(self, inputs: Tensor) -> Tensor:
        layers = self._concatenate_groups(self.group_ends.index(len(inputs)) + 1)
        return compute_user_logits(layers, inputs, self.dropout)

    @torch.no_grad()
    def copy_layers(self, users: Tensor | slice = slice(None)) -> list[Tensor]:
        """Return the layers of ``users``, who are indexed as in the constructor's ``layers``."""
        layers = self._concatenate_groups(len(self.group_ends))
        return [layer.index_select(0, self.user_positions[users]) for layer in layers]

    def _concatenate_groups(self, count: int) -> list[Tensor]:
        return [x[0] if count == 1 else torch.cat([*x[:count]]) for x in self.layer_groups]


class PrecomputedDropout(nn.Module):
    """Dropout whose mask on a CPU is a slice, at a random offset, of one precomputed mask.

    These networks are so small that sampling a new mask takes longer than the rest of a step.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.mask: Tensor | None = None

    def forward(self, hidden: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return hidden
        if not hidden.is_cpu:  # a CUDA graph would replay one offset, and a GPU samples quickly
            return nn.functional.dropout(hidden, self.rate)
        size = hidden.numel()
        if self.mask is None or len(self.mask) < size + MASK_OFFSET_COUNT:
            is_kept = torch.rand(size + MASK_OFFSET_COUNT, device="cpu") >= self.rate
            self.mask = is_kept.to(hidden) / (1 - self.rate)
        offset = int(torch.randint(MASK_OFFSET_COUNT, (), device="cpu"))
        return hidden.mul_(self.mask[offset : offset + size].view_as(hidden))


class PackedInputs:
    """Rows of any users, packed for inference into zero-padded blocks of one user each."""

    def __init__(self, users: np.ndarray, inputs: np.ndarray, device: torch.device) -> None:
        unique_users, row_counts = np.unique(users, return_counts=True)
        width = min(MAX_BLOCK_WIDTH, -(-len(users) // len(unique_users)))
        block_counts = -(-row_counts // width)
        first_blocks = np.cumsum(block_counts) - block_counts
        row_users, offsets = enumerate_user_rows(row_counts)
        self.positions = np.empty(len(users), np.int64)
        self.positions[np.argsort(users)] = first_blocks[row_users] * width + offsets
        packed = np.zeros((block_counts.sum() * width, inputs.shape[1]), np.float32)
        packed[self.positions] = inputs
        self.blocks = torch.from_numpy(packed).to(device).view(-1, width, inputs.shape[1]).mT
        self.block_users = torch.tensor(np.repeat(unique_users, block_counts), device=device)

    @torch.no_grad()
    def compute_probabilities(self, layers: Sequence[Tensor]) -> np.ndarray:
        """Return a (rows, classes) array, in the original order of the rows."""
        size = max(1, WEIGHTS_PER_CHUNK // sum(layer[0].numel() for layer in layers))
        chunks = zip(self.block_users.split(size), self.blocks.split(size), strict=True)
        probabilities = []
        for users, blocks in chunks:
            logits = compute_user_logits([layer.index_select(0, users) for layer in layers], blocks)
            probabilities.append(logits.softmax(1).mT)
        return torch.cat(probabilities).flatten(0, 1).cpu().numpy()[self.positions]


def enumerate_user_rows(row_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rows sorted by user, return each row's user and its index among that user's rows."""
    users = np.repeat(np.arange(len(row_counts)), row_counts)
    return users, np.arange(len(users)) - (np.cumsum(row_counts) - row_counts)[users]
