"""Id embeddings and multilayer perceptrons."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class IdEmbedding(nn.Module):
    """An embedding that returns zeros for every id that was not in training.

    ``is_trained`` marks the indices that have training rows. The others, including -1 and any index
    added after the fit, would otherwise contribute their random initialization to predictions.
    """

    table_rows: Tensor

    def __init__(
        self, is_trained: Tensor, size: int, std: float = 0.05, sparse: bool = False
    ) -> None:
        super().__init__()
        table_rows = nn.functional.pad(is_trained.cumsum(0) * is_trained, (0, 1))
        self.register_buffer("table_rows", table_rows)
        self.table = nn.Embedding(int(is_trained.sum()) + 1, size, padding_idx=0, sparse=sparse)
        if sparse:  # training never reads row 0, and masking it would synchronize a GPU
            self.table.padding_idx = None
        with torch.no_grad():
            self.table.weight.mul_(std)

    def forward(self, indices: Tensor) -> Tensor:
        return self.table(self.table_rows[indices.clamp(max=len(self.table_rows) - 1)])


def build_zero_linear(input_size: int) -> nn.Linear:
    """Return a layer with one output, initialized to zero so that training starts at the mean."""
    layer = nn.Linear(input_size, 1)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def build_hidden_layers(widths: Sequence[int], dropout: float) -> nn.Sequential:
    """Return Linear, ReLU and Dropout for each of ``widths`` after the first, the input's."""
    layers = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        layers.extend([nn.Linear(inputs, outputs), nn.ReLU(inplace=True), nn.Dropout(dropout)])
    return layers


def build_mlp(widths: Sequence[int], dropout: float) -> nn.Sequential:
    """Return hidden layers and a zero-initialized output, from (batch, widths[0]) to (batch,)."""
    hidden_layers = build_hidden_layers(widths, dropout)
    return nn.Sequential(*hidden_layers, build_zero_linear(widths[-1]), nn.Flatten(0))
