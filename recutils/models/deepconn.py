"""DeepCoNN (Zheng, Noroozi and Yu 2017): ratings from review text alone."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recutils.core.parameters import (
    DropoutRate,
    NonNegativeFloat,
    PositiveInt,
    Seed,
    Tokenizer,
    WordVectorSource,
)
from recutils.models.neural import NetworkScorer
from recutils.models.review import TargetReview
from recutils.models.text_cnn import TextCNNPredictor
from recutils.nn.layers import build_zero_linear
from recutils.nn.text_cnn import Towers
from recutils.text.tokens import tokenize_without_negations


class FactorizationMachine(nn.Module):
    """w₀ + Σᵢ wᵢzᵢ + Σᵢ<ⱼ ⟨vᵢ, vⱼ⟩ zᵢzⱼ, at a cost that is linear in the length of z.

    The factors are initialized with standard deviation ``std``. At zero their gradient is zero
    too, so they never change.
    """

    def __init__(self, input_size: int, rank: int, std: float = 0.05) -> None:
        super().__init__()
        self.linear = build_zero_linear(input_size)
        self.factors = nn.Parameter(std * torch.randn(input_size, rank))

    def forward(self, z: Tensor) -> Tensor:
        """Map (batch, inputs) to (batch,)."""
        square_of_sum = (z @ self.factors).square()
        sum_of_squares = z.square() @ self.factors.square()
        return self.linear(z).squeeze(1) + 0.5 * (square_of_sum - sum_of_squares).sum(1)


class DeepCoNNNetwork(nn.Module):
    """Scores a user and an item from the towers' outputs. Their ids are never read."""

    def __init__(self, towers: Towers, fm_rank: int, fm_std: float) -> None:
        super().__init__()
        self.towers = towers
        self.fm = FactorizationMachine(2 * towers.size, fm_rank, fm_std)

    def forward(self, users: Tensor, items: Tensor, x_u: Tensor, y_i: Tensor) -> Tensor:
        return self.fm(torch.cat([x_u, y_i], dim=1))


@dataclass(kw_only=True, repr=False, eq=False)
class DeepCoNN(TextCNNPredictor):
    r"""Two text CNNs, over a user's reviews and an item's, coupled by a factorization machine.

    With :math:`z` the two towers' outputs concatenated, it predicts
    :math:`w_0 + \sum_j w_j z_j + \sum_{j<k} \langle v_j, v_k \rangle z_j z_k`, and minimizes
    the squared error. It has no id embeddings, so ``with_history`` needs only a new user's or
    item's texts. An unknown user or item gets the features of an average document.

    Parameters
    ----------
    word_vectors : str or path
        ``"word2vec"`` (trained on the training reviews), ``"glove"``, ``"random"`` or a file.
    fine_tune : bool
        Whether the word vectors are trained too.
    tokenizer : callable, optional
        From a text to a list of words. The default keeps negations and handles any script.
    max_reviews, max_words : int
        A document holds a user's or an item's latest ``max_reviews`` reviews, by ``timestamp`` or
        else by row order, and the first ``max_words`` words of each.
    per_review : bool
        Pool each review separately and concatenate the results, as the walk-through does. The
        paper takes one maximum over the whole document.
    n_filters, width, n_factors, fm_rank : int
        The convolution's filters and window, each tower's outputs, and the length of :math:`v_j`.
    fm_spread : float
        The standard deviation that the :math:`v_j` start with. At zero they get no gradient.
    dropout : float
        Applied after the pooling and after each tower's dense layer.
    standardize : bool
        Standardize the pooled features, which the paper does not. It learns in far fewer epochs.
    biases : bool
        Add the network's output to tuned biases, which the paper does not have.
    search_interval : int, optional
        While training, search the documents for each filter's best window once in this many
        steps, and reuse those windows in between. ``None`` searches in every step, as
        ``per_review`` and ``target_review="always"`` do. Predictions always use an exact search.
    average_weights : bool
        Validate and keep a running average of the weights (Polyak averaging).
    target_review : str or bool
        ``"masked"`` keeps a row's own review, and that user's copies of it, out of its
        documents. The other two leak: ``"training"`` leaves it in while training, and
        ``"always"`` also reads it from the rows given to ``predict``. ``False`` means
        ``"masked"``, and ``True`` means ``"always"``.
    epochs, patience, batch_size, learning_rate, decay, weight_decay
        Adam's schedule. Training stops after ``patience`` epochs without a better validation
        error, and the rate shrinks by ``decay`` each epoch. By default a batch is 768 rows,
        adjusted so that an epoch has 10 to 64 steps.
    device : str
    random_state : int, optional

    Attributes
    ----------
    history_ : DataFrame
        Training and validation RMSE by epoch. The weights are those of ``best_epoch_``.
    store_ : ReviewStore
        The vocabulary, and each distinct review.
    profiles_ : dict
        The towers' outputs, under ``"user"`` and ``"item"``. The last row is an unknown id's.
    """

    word_vectors: WordVectorSource = "word2vec"
    fine_tune: bool = True
    tokenizer: Tokenizer | None = None
    max_reviews: PositiveInt = 32
    max_words: PositiveInt = 100
    per_review: bool = False
    n_filters: PositiveInt = 100
    width: PositiveInt = 3
    n_factors: PositiveInt = 50
    fm_rank: PositiveInt = 10
    fm_spread: NonNegativeFloat = 0.01
    dropout: DropoutRate = 0.4
    standardize: bool = True
    biases: bool = False
    search_interval: PositiveInt | None = 32
    average_weights: bool = True
    target_review: TargetReview = "masked"
    epochs: PositiveInt = 30
    patience: PositiveInt | None = 2
    batch_size: PositiveInt | None = None
    learning_rate: NonNegativeFloat = 0.005
    decay: NonNegativeFloat = 0.99
    weight_decay: NonNegativeFloat = 1e-6
    device: str = "auto"
    random_state: Seed | None = 0

    _optimizer_class: ClassVar = torch.optim.Adam

    @classmethod
    def as_published(cls, **changes: Any) -> Self:
        """The walk-through's parameters and its training pitfalls, overridden by ``changes``."""
        parameters = {
            "word_vectors": "glove",
            "fine_tune": False,
            "tokenizer": tokenize_without_negations,
            "max_reviews": 10,
            "max_words": 40,
            "per_review": True,
            "fm_spread": 0.0,
            "dropout": 0.5,
            "standardize": False,
            "search_interval": None,
            "average_weights": False,
            "target_review": "training",
            "epochs": 20,
            "patience": None,
            "batch_size": 128,
            "learning_rate": 0.002,
            "decay": 0.99,
            "weight_decay": 1e-6,
        }
        return cls().set_params(**parameters | changes)

    def _build_network(self) -> nn.Module:
        return DeepCoNNNetwork(self._build_towers(), self.fm_rank, self.fm_spread)

    def _build_network_scorer(self) -> NetworkScorer:
        """The FM is a term for each side alone, plus a dot product of the two sides."""
        fm, size = self.network_.fm, self.network_.towers.size
        items = pad(self._to_tensor(self.profiles_["item"][:-1]), (size, 0))
        item_terms, item_sums = fm(items) - fm.linear.bias, items @ fm.factors

        def score_users(indices: np.ndarray) -> Tensor:
            users = pad(self._to_tensor(self.profiles_["user"][indices]), (0, size))
            return torch.addmm(item_terms, users @ fm.factors, item_sums.T) + fm(users)[:, None]

        return score_users
