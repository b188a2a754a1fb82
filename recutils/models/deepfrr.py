"""Deep-FRR (Hou, Xie and Chen): the rating matrix and review text, fused."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from recutils.core.interactions import SIDES
from recutils.core.parameters import (
    DropoutRate,
    NonNegativeFloat,
    PositiveInt,
    Seed,
    Tokenizer,
    WordVectorSource,
)
from recutils.models.id_embeddings import IdTable
from recutils.models.neural import NetworkScorer
from recutils.models.review import TargetReview
from recutils.models.text_cnn import TextCNNPredictor
from recutils.nn.layers import IdEmbedding, build_hidden_layers, build_zero_linear
from recutils.nn.pair_mlp import build_pair_mlp
from recutils.nn.text_cnn import Towers

MODULES = ("mf", "dmf", "text")


class DeepFRRNetwork(nn.Module):
    """Fuses MF's p ⊙ q, DMF's last layer, and the towers' d_u and d_i, where each is present.

    ``users`` and ``items`` mark the ids that have training rows.
    """

    def __init__(
        self,
        users: Tensor,
        items: Tensor,
        size: int,
        modules: Collection[str],
        towers: Towers | None,
        dropout: float,
    ) -> None:
        super().__init__()
        self.towers, self.dropout = towers, nn.Dropout(dropout)
        id_modules = [name for name in ("mf", "dmf") if name in modules]
        self.p = nn.ModuleDict({name: IdEmbedding(users, size, sparse=True) for name in id_modules})
        self.q = nn.ModuleDict({name: IdEmbedding(items, size, sparse=True) for name in id_modules})
        if "dmf" in modules:  # two ReLU layers, without dropout after the second
            self.layers = build_hidden_layers([2 * size, size, size], dropout)[:-1]
        self.fusion = build_zero_linear(size * len(id_modules) + (2 * towers.size if towers else 0))
        if "mf" in modules:  # start as plain MF, whose initial output is near zero
            nn.init.ones_(self.fusion.weight[:, :size])

    def forward(self, users: Tensor, items: Tensor, d_u: Tensor, d_i: Tensor) -> Tensor:
        outputs = []
        if "mf" in self.p:
            outputs.append(self.dropout(self.p["mf"](users) * self.q["mf"](items)))
        if "dmf" in self.p:
            embeddings = torch.cat([self.p["dmf"](users), self.q["dmf"](items)], dim=1)
            outputs.append(self.layers(embeddings))
        if self.towers:
            outputs += [d_u, d_i]
        return self.fusion(torch.cat(outputs, dim=1)).squeeze(1)


@dataclass(kw_only=True, repr=False, eq=False)
class DeepFRR(TextCNNPredictor):
    r"""Matrix factorization, deep matrix factorization and two text CNNs under one dense layer.

    Predicts :math:`\mu + b_u + b_i + w \cdot [p_u \odot q_i, h(p'_u, q'_i), d_u, d_i] + w_0`,
    and minimizes the squared error. The biases are tuned first and then fixed. An unknown
    user or item has no bias, zeros for its embeddings and an empty document; ``with_history``
    gives it a bias from its ratings and a document from its texts.

    The parameters that are not listed here, and the attributes, are those of :class:`DeepCoNN`.

    Parameters
    ----------
    n_factors : int
        The paper's :math:`K`: the length of each embedding, and of :math:`d_u` and :math:`d_i`.
    modules : sequence of str
        Any of ``"mf"``, ``"dmf"`` and ``"text"``. Without ``"text"``, no text column is needed.
    biases : bool
        Whether to start from tuned biases. The paper has none.
    word_vectors, fine_tune
        The paper's three modes are ``("random", True)``, ``("glove", False)`` and
        ``("glove", True)``.
    linear_text : bool
        Whether the towers' dense layer is linear, as in the paper, or has a ReLU, as in DeepCoNN.
    regularization, who_rated_what
        As for :class:`DMF`.
    weight_decay : float
        AdamW's decoupled decay of the layers, where DeepCoNN has Adam's.
    """

    n_factors: PositiveInt = 75
    modules: Sequence[str] = MODULES
    biases: bool = True
    word_vectors: WordVectorSource = "word2vec"
    fine_tune: bool = False
    tokenizer: Tokenizer | None = None
    max_reviews: PositiveInt = 32
    max_words: PositiveInt = 100
    n_filters: PositiveInt = 100
    width: PositiveInt = 3
    dropout: DropoutRate = 0.3
    standardize: bool = True
    linear_text: bool = False
    search_interval: PositiveInt | None = 32
    regularization: NonNegativeFloat = 15.0
    who_rated_what: bool = True
    average_weights: bool = True
    target_review: TargetReview = "masked"
    epochs: PositiveInt = 30
    patience: PositiveInt | None = 3
    batch_size: PositiveInt | None = None
    learning_rate: NonNegativeFloat = 0.003
    weight_decay: NonNegativeFloat = 0.1
    device: str = "auto"
    random_state: Seed | None = 0

    @classmethod
    def as_published(cls, **changes: Any) -> Self:
        """The paper's model, with ``target_review="training"``, overridden by ``changes``."""
        parameters = {
            "n_factors": 75,
            "biases": False,
            "word_vectors": "glove",
            "fine_tune": True,
            "standardize": False,
            "linear_text": True,
            "search_interval": None,
            "average_weights": False,
            "target_review": "training",
            "dropout": 0.5,
            "patience": 4,
            "batch_size": 256,
            "learning_rate": 0.002,
            "weight_decay": 0.5,
        }
        return cls().set_params(**parameters | changes)

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        is_sequence = isinstance(self.modules, list | tuple)
        if not (is_sequence and self.modules and all(name in MODULES for name in self.modules)):
            raise ValueError(f"modules must list one or more of {MODULES}, not {self.modules!r}.")

    def _uses_text(self) -> bool:
        return "text" in self.modules

    def _build_network(self) -> nn.Module:
        users, items = torch.tensor(self.trained_users_), torch.tensor(self.trained_items_)
        towers = self._build_towers(self.linear_text) if self._uses_text() else None
        return DeepFRRNetwork(users, items, self.n_factors, self.modules, towers, self.dropout)

    def _list_id_tables(self) -> list[IdTable]:
        users, items = self.network_.p.values(), self.network_.q.values()
        return [IdTable(x, ["user"]) for x in users] + [IdTable(x, ["item"]) for x in items]

    def _build_network_scorer(self) -> NetworkScorer:
        """The fusion layer is linear, so each module's share of the score is computed apart."""
        network, items = self.network_, self._to_tensor(np.arange(len(self.items_)))
        size, item_terms = self.n_factors, network.fusion.bias.expand(len(items))
        names = [*network.p, *(SIDES if network.towers else ())]
        weights = dict(zip(names, network.fusion.weight[0].split(size), strict=True))
        if network.towers:
            item_terms = item_terms + self._to_tensor(self.profiles_["item"][:-1]) @ weights["item"]
        if "mf" in weights:
            item_factors = network.q["mf"](items) * weights["mf"]
        if "dmf" in weights:
            layers = [*network.layers, partial(linear, weight=weights["dmf"][None])]
            score_dmf = build_pair_mlp(layers, pad(network.q["dmf"](items), (size, 0)))

        def score_users(indices: np.ndarray) -> Tensor:
            users, scores = self._to_tensor(indices), item_terms.repeat(len(indices), 1)
            if network.towers:
                scores += (
                    self._to_tensor(self.profiles_["user"][indices]) @ weights["user"][:, None]
                )
            if "mf" in weights:
                scores.addmm_(network.p["mf"](users), item_factors.T)
            if "dmf" in weights:
                scores += score_dmf(pad(network.p["dmf"](users), (0, size)))
            return scores

        return score_users
