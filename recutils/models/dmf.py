"""DMF as the Deep-FRR paper defines it. It is not Xue et al.'s 2017 model of that name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recutils.core.parameters import DropoutRate, LayerWidths, NonNegativeFloat, PositiveInt, Seed
from recutils.models.id_embeddings import IdTable
from recutils.models.neural import NetworkScorer, NeuralPredictor
from recutils.nn.layers import IdEmbedding, build_mlp
from recutils.nn.pair_mlp import build_pair_mlp


class DMFNetwork(nn.Module):
    """An MLP on two concatenated embeddings. ``users`` and ``items`` mark the trained ids."""

    def __init__(
        self, users: Tensor, items: Tensor, rank: int, hidden: Sequence[int], dropout: float
    ) -> None:
        super().__init__()
        self.user_embedding = IdEmbedding(users, rank, sparse=True)
        self.item_embedding = IdEmbedding(items, rank, sparse=True)
        self.mlp = build_mlp([2 * rank, *hidden], dropout)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        return self.mlp(torch.cat([self.user_embedding(users), self.item_embedding(items)], dim=1))


@dataclass(repr=False, eq=False)
class DMF(NeuralPredictor):
    r"""Deep matrix factorization: a network in place of the dot product.

    Predicts :math:`\mu + b_u + b_i + f([p_u; q_i])`, where :math:`f` is a stack of ReLU layers.
    The biases are those of :class:`Biases`, and the rest is fitted to their leave-one-out
    residuals, on squared error. An unknown user or item has a zero embedding, and
    ``with_history`` gives it a bias.

    Parameters
    ----------
    rank : int
        The length of each embedding.
    hidden : sequence of int
        The width of each ReLU layer.
    biases : bool
        ``False`` gives the published form, the network alone.
    dropout, weight_decay, learning_rate
        As in torch's ``Dropout`` and ``AdamW``, which trains the layers.
    batch_size : int, optional
        By default 1,024 rows, adjusted so that an epoch has 10 to 128 steps.
    decay : float
        Multiplies the learning rate after each epoch.
    epochs, patience : int
        Training stops after ``epochs``, or after ``patience`` without a better validation error.
    device : str
    random_state : int, optional
    regularization : float
        The L2 penalty on each embedding's distance from its prior mean. With ``biases``, that
        mean is a learned linear function of the id's bias. Without them, it is zero.
    who_rated_what : bool
        Let the prior mean also use implicit feedback: which items a user rated, and who rated
        an item. ``MF`` does not read that. It has no effect without ``biases``.
    average_weights : bool
        Validate and keep a running average of the weights (Polyak averaging).

    Attributes
    ----------
    history_ : DataFrame
        ``train_rmse`` and ``valid_rmse`` by epoch. Epoch 0 is the untrained network.
    best_epoch_ : int
        The epoch whose weights were kept.
    """

    rank: PositiveInt = 32
    hidden: LayerWidths = (64,)
    biases: bool = True
    dropout: DropoutRate = 0.1
    weight_decay: NonNegativeFloat = 0.1
    learning_rate: NonNegativeFloat = 0.01
    decay: NonNegativeFloat = 0.95
    batch_size: PositiveInt | None = None
    epochs: PositiveInt = 40
    patience: PositiveInt | None = 5
    device: str = "auto"
    random_state: Seed | None = 0
    regularization: NonNegativeFloat = 8.0
    who_rated_what: bool = True
    average_weights: bool = True

    _use_cuda_graph: ClassVar = True

    def _build_network(self) -> nn.Module:
        users, items = torch.tensor(self.trained_users_), torch.tensor(self.trained_items_)
        return DMFNetwork(users, items, self.rank, self.hidden, self.dropout)

    def _list_id_tables(self) -> list[IdTable]:
        users, items = self.network_.user_embedding, self.network_.item_embedding
        return [IdTable(users, ["user"]), IdTable(items, ["item"])]

    def _build_network_scorer(self) -> NetworkScorer:
        network, items = self.network_, self._to_tensor(np.arange(len(self.items_)))
        score_users = build_pair_mlp(
            network.mlp, pad(network.item_embedding(items), (self.rank, 0))
        )
        return lambda users: score_users(
            pad(network.user_embedding(self._to_tensor(users)), (0, self.rank))
        )
