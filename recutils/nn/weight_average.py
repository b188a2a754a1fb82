"""Polyak averaging: a running mean of the weights has far less gradient noise than the last."""

import math
from collections.abc import Iterator, Sequence

from torch import Tensor, nn

SNAPSHOTS_PER_EPOCH = 16  # not every step, since an update costs as much as the tables are large
# Snapshot t has weight about t³, so the mean covers the last quarter of training or so.
DECAY_POWER = 3


class WeightAverage:
    """Between epochs, the network holds the averaged weights. During them, the optimizer's."""

    def __init__(self, network: nn.Module) -> None:
        self.weights = [weight.detach() for weight in network.parameters() if weight.requires_grad]
        self.others = [weight.clone() for weight in self.weights]  # the set that is swapped out
        self.snapshot_count = 0

    def wrap_epoch(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """Yield ``batches``. The caller takes one optimizer step on each."""
        self._swap_weights()
        interval = math.ceil(len(batches) / SNAPSHOTS_PER_EPOCH)
        for step, batch in enumerate(batches, start=1):
            yield batch
            if (len(batches) - step) % interval == 0:
                self.snapshot_count += 1
                fraction = (DECAY_POWER + 1) / (DECAY_POWER + self.snapshot_count)
                for mean, weight in zip(self.others, self.weights, strict=True):
                    mean.lerp_(weight, fraction)
        self._swap_weights()

    def _swap_weights(self) -> None:
        """In place, since optimizers and CUDA graphs refer to the network's tensors."""
        for index, weight in enumerate(self.weights):
            previous = weight.clone()
            weight.copy_(self.others[index])
            self.others[index] = previous
