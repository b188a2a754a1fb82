"""An optimizer for id embeddings, whose step costs the same however many ids there are."""

import torch
from torch import Tensor


class RowAdagrad(torch.optim.Optimizer):
    """Adagrad with an L2 penalty, on only the rows that are in a sparse gradient.

    torch's own sparse optimizers first sort and merge a batch's repeated rows, which takes longer
    than the step. Here each occurrence counts as one more observation of its row.

    Parameters
    ----------
    table : Tensor
    weight_decay : Tensor
        Each row's coefficient, applied once per occurrence.
    lr : float
        No occurrence moves a value further than this.
    initial_accumulator : float
        The initial sum of squared gradients. It keeps a small first error from causing a full step.
    """

    def __init__(
        self, table: Tensor, weight_decay: Tensor, lr: float, initial_accumulator: float
    ) -> None:
        super().__init__([table], {"lr": lr})
        self.table, self.weight_decay = table, weight_decay[:, None]
        self.accumulator = torch.full_like(table, initial_accumulator)

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        assert self.table.grad is not None
        table, rows = self.table.detach(), self.table.grad._indices()[0]
        penalty = table.index_select(0, rows), self.weight_decay.index_select(0, rows)
        gradients = self.table.grad._values().addcmul(*penalty)
        self.accumulator.index_add_(0, rows, gradients * gradients)
        steps = gradients * self.accumulator.index_select(0, rows).rsqrt_()
        table.index_add_(0, rows, steps, alpha=-self.param_groups[0]["lr"])
