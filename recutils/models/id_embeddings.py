"""How the networks regularize their id embeddings: an L2 penalty, around a learned prior mean.

A free embedding memorizes a handful of ratings before the layers above it have learned anything.
So each embedding is trained as a regression on features of its user or item, plus a free part
that is shrunk toward zero. Afterwards the two are summed into the table, so the fitted network
has only the layers that its paper describes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import linalg, sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from torch import Tensor, nn

from recutils.core.interactions import SIDES, Interactions, Side
from recutils.models.biases import BiasTerms
from recutils.nn.layers import IdEmbedding
from recutils.nn.row_adagrad import RowAdagrad

COMPONENT_COUNT = 32
BIAS_SCALE = 3.0  # with COUNT_SCALE, gives each kind of feature about the same norm
COUNT_SCALE = 0.3
INITIAL_STD = 0.02
RATE_MULTIPLIER = 40  # an id occurs in few batches, so it needs larger steps than a layer


class IdTable(NamedTuple):
    """A sparse embedding, and the sides whose ids it holds, each followed by its unknown id."""

    embedding: IdEmbedding
    sides: Sequence[Side]


def build_id_optimizer(
    table: IdTable, train: Interactions, regularization: float, rate: float, batch_size: int
) -> RowAdagrad:
    """Minimize the sum of squared errors plus ``regularization`` times each squared norm."""
    weight = table.embedding.table.weight
    scale = 2 / min(batch_size, len(train))  # of one row's gradient, in a batch's MSE
    # An id's penalty is divided among its rows, so a rare id is shrunk the most.
    counts = np.concatenate([np.bincount(train.get_indices(side)) for side in table.sides])
    decay = weight.new_tensor(np.r_[0, scale * regularization / counts[counts > 0]])
    return RowAdagrad(weight, decay, RATE_MULTIPLIER * rate, scale**2)


def compute_id_features(
    train: Interactions, biases: BiasTerms, seed: int
) -> dict[Side, np.ndarray]:
    """Return each id's bias, its log count, and its spectral embedding in the rating graph.

    An id without training rows gets zeros.
    """
    values = {"user": biases.user_biases, "item": biases.item_biases}
    counts = {s: np.bincount(train.get_indices(s), minlength=len(values[s])) for s in SIDES}
    weights = ((counts["user"][train.users] + 1.0) * (counts["item"][train.items] + 1.0)) ** -0.5
    shape = len(values["user"]), len(values["item"])
    graph = sparse.csr_array((weights.astype(np.float32), (train.users, train.items)), shape)
    left, _, right = randomized_svd(graph, COMPONENT_COUNT + 1, n_iter=5, random_state=seed)
    features = {}
    for side, vectors in zip(SIDES, (left, right.T), strict=True):
        is_trained = counts[side] > 0
        # The first singular vector encodes only the counts. Later ones are noisier.
        spectral = normalize(vectors / np.sqrt(8 + np.arange(vectors.shape[1])))[:, 1:]
        log_counts = np.log(np.maximum(counts[side] / counts[side][is_trained].min(), 1))
        columns = [BIAS_SCALE * values[side], COUNT_SCALE * log_counts, spectral]
        features[side] = np.column_stack(columns) * is_trained[:, None]
    return features


class EmbeddingPrior(nn.Module):
    """Adds ``features @ weights`` to a table's output, until :meth:`merge_into_table`.

    A bias depends on the ratings that it was fitted to. So for training row ``n``, ``shifts[n]``
    replaces it by its leave-one-out value; set ``rows`` to a batch's row indices before a step.
    """

    def __init__(
        self, table: IdTable, features: dict[Side, np.ndarray], shifts: dict[Side, np.ndarray]
    ) -> None:
        super().__init__()
        weight, self.table = table.embedding.table.weight, table
        self.features = weight.new_tensor(linalg.block_diag(*(features[s] for s in table.sides)))
        self.shifts = weight.new_tensor(
            BIAS_SCALE * np.column_stack([shifts[s] for s in table.sides])
        )
        self.stride = features["user"].shape[1]  # between two sides' bias columns
        initial = INITIAL_STD * torch.randn(self.features.shape[1], weight.shape[1], device="cpu")
        self.weights = nn.Parameter(initial.to(weight.device))
        self.rows = torch.zeros(0, dtype=torch.long)
        self.hook = table.embedding.register_forward_hook(self._add_prior_mean)

    def _add_prior_mean(self, _module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        output = output + self.features[inputs[0]] @ self.weights
        if not self.training:
            return output
        shifts = self.shifts.index_select(0, self.rows)
        return output + (shifts[..., None] * self.weights[:: self.stride]).view_as(output)

    @torch.no_grad()
    def merge_into_table(self) -> None:
        self.hook.remove()
        embedding = self.table.embedding
        embedding.table.weight.index_add_(0, embedding.table_rows, self.features @ self.weights)
