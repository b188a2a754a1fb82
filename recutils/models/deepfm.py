"""Liu & Wu's model, LDA and Doc2vec into Guo et al.'s DeepFM; and Cheng et al.'s Wide & Deep."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from recutils.core.interactions import SIDES, Interactions, Side
from recutils.core.parameters import (
    DropoutRate,
    LayerWidths,
    NonNegativeFloat,
    PositiveInt,
    Seed,
    Tokenizer,
)
from recutils.models.fields import FieldPredictor, Loader
from recutils.models.id_embeddings import IdTable
from recutils.models.model_file import SavedState
from recutils.models.review import TargetReview, parse_target_review
from recutils.nn.layers import IdEmbedding, build_mlp
from recutils.nn.pair_mlp import build_pair_mlp
from recutils.text.doc2vec import Doc2VecAlgorithm
from recutils.text.features import (
    FEATURE_NAMES,
    DenseFeature,
    Matrix,
    MeanProfiles,
    fit_features,
    take_rows,
)
from recutils.text.review_store import ReviewStore

INITIAL_STD = 0.02  # small, so that an untrained network's output is near zero


class FieldEmbedding(nn.Module):
    """Give the user, the item and each block of features a weight and a ``rank``-long vector.

    A block's are the sums of its features' own, weighted by the features' values. ``users`` and
    ``items`` mark the trained ids.
    """

    def __init__(self, users: Tensor, items: Tensor, sizes: Sequence[int], rank: int) -> None:
        super().__init__()
        # One table, for one lookup per step: the users, a row for unknown ones, then the items.
        is_trained = torch.cat([users, users.new_zeros(1), items])
        self.ids = IdEmbedding(is_trained, 1 + rank, INITIAL_STD, sparse=True)
        self.blocks = nn.ModuleList(nn.Linear(size, 1 + rank, bias=False) for size in sizes)
        for weight in self.blocks.parameters():
            nn.init.normal_(weight, std=INITIAL_STD)
        self.user_count, self.field_count, self.rank = len(users), 2 + len(sizes), rank

    def forward(self, users: Tensor, items: Tensor, *blocks: Tensor) -> Tensor:
        ids = torch.stack([users.clamp(max=self.user_count), items + (self.user_count + 1)], dim=1)
        text = [self.embed_block(*pair) for pair in zip(self.blocks, blocks, strict=True)]
        fields = torch.cat([self.ids(ids).flatten(1), *text], dim=1)
        return fields.view(-1, self.field_count, 1 + self.rank)

    def embed_block(self, linear: Any, block: Tensor) -> Tensor:
        return linear(block)


class CrossedFieldEmbedding(FieldEmbedding):
    """The same, but a block's weight also holds the FM term of each pair of its own features.

    The dot products of the fields' vectors already sum every pair of features from two fields.
    """

    def embed_block(self, linear: Any, block: Tensor) -> Tensor:
        weight, vector = linear(block).split([1, self.rank], dim=1)
        squared_norms = linear.weight[1:].square().sum(dim=0)
        twice_pairs = vector.square().sum(dim=1) - block.square() @ squared_norms
        return torch.cat([weight + twice_pairs[:, None] / 2, vector], dim=1)


class WideDeepNetwork(nn.Module):
    """A linear model of the inputs, plus an MLP on the fields' vectors."""

    def __init__(self, embedding: FieldEmbedding, hidden: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.embedding = embedding
        self.deep = build_mlp([embedding.field_count * embedding.rank, *hidden], dropout)

    def compute_wide_term(self, weights: Tensor, vectors: Tensor) -> Tensor:
        return weights.sum(dim=(1, 2))

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.score_fields(self.embedding(*inputs))

    def score_fields(self, fields: Tensor) -> Tensor:
        weights, vectors = self._split_fields(fields)
        return self.compute_wide_term(weights, vectors) + self.deep(vectors.flatten(1))

    def build_scorer(self, items: Tensor) -> Callable[[Tensor], Tensor]:
        """Return a function from users' fields to their scores for each of these items' fields."""
        item_weights, item_vectors = self._split_fields(items)
        score_deep = build_pair_mlp(self.deep, item_vectors.flatten(1))
        item_terms, item_sums = (
            self.compute_wide_term(item_weights, item_vectors),
            item_vectors.sum(1),
        )

        def score_users(users: Tensor) -> Tensor:
            weights, vectors = self._split_fields(users)
            scores = score_deep(vectors.flatten(1)) + item_terms
            if isinstance(self, DeepFMNetwork):  # each pair of a user's field and an item's
                scores += vectors.sum(1) @ item_sums.T
            return scores + self.compute_wide_term(weights, vectors)[:, None]

        return score_users

    def _split_fields(self, fields: Tensor) -> tuple[Tensor, Tensor]:
        weights, vectors = fields.split([1, self.embedding.rank], dim=2)
        return weights, vectors.contiguous()  # (batch, fields, rank)


class DeepFMNetwork(WideDeepNetwork):
    """The same, plus the dot product of every pair of the same vectors."""

    def compute_wide_term(self, weights: Tensor, vectors: Tensor) -> Tensor:
        total = vectors.sum(dim=1)
        twice_pairs = (total * total).sum(dim=1) - (vectors * vectors).sum(dim=(1, 2))
        return weights.sum(dim=(1, 2)) + twice_pairs / 2


@dataclass(repr=False, eq=False)
class FeatureFieldPredictor(FieldPredictor):
    """Fits the text features, and embeds them and the ids. ``DeepFM`` documents the parameters."""

    features: Sequence[str] = ("lda", "doc2vec")
    _: KW_ONLY
    target_review: TargetReview = False
    n_topics: PositiveInt = 20
    vector_size: PositiveInt = 300
    doc2vec_algorithm: Doc2VecAlgorithm = "dbow"
    n_words: PositiveInt = 5_000
    rank: PositiveInt = 16
    hidden: LayerWidths = (64, 32)
    dropout: DropoutRate = 0.3
    regularization: NonNegativeFloat = 25.0
    who_rated_what: bool = True
    average_weights: bool = True
    biases: bool = True
    tokenizer: Tokenizer | None = None
    epochs: PositiveInt = 40
    patience: PositiveInt | None = 3
    batch_size: PositiveInt | None = None
    learning_rate: NonNegativeFloat = 0.002
    device: str = "auto"
    random_state: Seed | None = 0

    _network_class: ClassVar[type[WideDeepNetwork]]
    _default_batch_size: ClassVar = 512

    def topic_words(self, n: int = 9) -> pd.DataFrame:
        """Each topic's ``n`` most distinctive words: ``topic``, ``word``, ``probability``."""
        check_is_fitted(self)
        if "lda" not in self.features_:
            raise ValueError("This model has no topics. Fit it with 'lda' among its features.")
        lda = self.features_["lda"].model
        words = lda.find_top_words(n)
        topics, words = np.indices(words.shape)[0].ravel(), words.ravel()
        return pd.DataFrame(
            {
                "topic": topics,
                "word": self.store_.vocabulary.decode(words),
                "probability": lda.get_word_probabilities()[topics, words],
            }
        )

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        names = self.features
        if not isinstance(names, tuple | list) or not all(name in FEATURE_NAMES for name in names):
            raise ValueError(f"features must be a tuple of some of {FEATURE_NAMES}, not {names!r}.")
        if parse_target_review(self.target_review) != "masked" and not names:
            raise ValueError(
                f"target_review={self.target_review!r} needs a text feature, and features is empty."
            )

    def _uses_text(self) -> bool:
        return len(self.features) > 0

    def _fit_preprocessing(self, train: Interactions) -> None:
        super()._fit_preprocessing(train)
        self.features_: dict[str, Any] = {}
        if self._uses_text():
            sizes = {"words": self.n_words, "lda": self.n_topics, "doc2vec": self.vector_size}
            sizes = {name: sizes[name] for name in self.features}
            self.features_ = fit_features(
                self.store_, sizes, self._get_seed(), self.doc2vec_algorithm
            )

    def _get_embedding_class(self) -> type[FieldEmbedding]:
        return FieldEmbedding

    def _build_network(self) -> nn.Module:
        sizes = [feature.size for feature in self.features_.values()]
        if self._uses_stored_reviews():  # one profile for the user, and one for the item
            sizes *= 2
        users, items = torch.tensor(self.trained_users_), torch.tensor(self.trained_items_)
        embedding = self._get_embedding_class()(users, items, sizes, self.rank)
        return self._network_class(embedding, self.hidden, self.dropout)

    def _list_id_tables(self) -> list[IdTable]:
        return [IdTable(self.network_.embedding.ids, SIDES)]

    def _build_inputs(self, rows: Interactions, training: bool) -> Sequence[Tensor]:
        return [*super()._build_inputs(rows, training), *self._build_text_inputs(rows, training)]

    def _build_review_loaders(self, store: ReviewStore) -> list[Loader]:
        return [partial(take_rows, values) for values in self._compute_features(store)]

    def _build_profile_loaders(self, side: Side) -> list[Loader]:
        table_size = self._get_id_index(side).table_size
        return [
            MeanProfiles(self.store_, values, side, table_size).compute_means
            for values in self._compute_features(self.store_)
        ]

    def _compute_features(self, store: ReviewStore) -> list[Matrix]:
        return [
            x.values if isinstance(x, DenseFeature) and store is self.store_ else x.transform(store)
            for x in self.features_.values()
        ]

    def _index_reviews(self) -> None:
        for name, feature in self.features_.items():
            if isinstance(feature, DenseFeature):
                self.features_[name] = feature.with_reviews(self.store_)
        super()._index_reviews()

    def _get_saved_state(self) -> SavedState:
        state = super()._get_saved_state()
        if self.get_input_spec().reads_target_review:  # keep no training review's features
            state.attributes["features_"] = {
                name: replace(x, values=x.values[:1]) if isinstance(x, DenseFeature) else x
                for name, x in self.features_.items()
            }
        return state


@dataclass(kw_only=True, repr=False, eq=False)
class DeepFM(FeatureFieldPredictor):
    r"""A factorization machine and an MLP, on shared embeddings of ids and text features.

    Each field :math:`f` (the user, the item, and each block of text features) has a weight
    :math:`w_f` and a vector :math:`e_f`. The prediction is
    :math:`\mu + b_u + b_i + \sum_f w_f + \sum_{f<g} e_f \cdot e_g + \mathrm{MLP}(e_1, \dots)`,
    trained on squared error. The fields of an unknown user or item are zero, until
    ``with_history`` gives it reviews.

    Parameters
    ----------
    features : tuple of str
        Any of ``"words"`` (one-hot), ``"lda"`` and ``"doc2vec"``. With ``()``, ids alone.
    target_review : str or bool
        With ``"masked"`` or ``False``, the text fields are the user's and the item's profiles:
        the mean features of their other training reviews. ``"training"`` leaks a row's own
        review into its profiles while training. With ``"always"`` or ``True``, the fields
        describe the review being rated, as in the paper. ``predict`` then needs a ``text``
        column, and ``recommend`` raises an error.
    n_topics : int
        LDA's number of topics, at most 1,000.
    vector_size : int
        The length of a Doc2vec vector, at most 2,000.
    doc2vec_algorithm : str
        ``"dbow"`` (PV-DBOW) predicts a review's words from its vector. ``"dm"`` (PV-DM, as in
        the paper) predicts each from the mean of that vector and the neighboring words' vectors.
    crosses : str
        With ``"fields"``, the factorization machine has a term for each pair of fields. With
        ``"features"``, as in the paper, it also has one for each pair of topics, of words and of
        Doc2vec values within a field.
    n_words : int
        How many of the most frequent words are one-hot coded.
    rank : int
        The length of each field's vector.
    hidden : tuple of int
        The MLP's layer widths. With ``()``, the model is a factorization machine.
    dropout : float
        Applied after each hidden layer.
    regularization, who_rated_what, average_weights
        As for :class:`DMF`.
    biases : bool
        Whether to start from tuned biases :math:`b_u + b_i`, which then stay fixed. Never
        with ``target_review=True``, where they would absorb what the review should explain.
    tokenizer : callable, optional
        From a review to a list of words.
    epochs, patience : int
        Train at most ``epochs``, and stop ``patience`` after the best on validation rows.
    batch_size : int, optional
        By default 512 rows, adjusted so that an epoch has 10 to 128 steps.
    learning_rate : float
    device : str
        Where the network runs. The text features are fitted on the CPU.
    random_state : int, optional
        Seeds the text features as well as the network.

    Attributes
    ----------
    history_ : DataFrame
        Training and validation RMSE by epoch.
    """

    crosses: Literal["fields", "features"] = "fields"

    _network_class: ClassVar = DeepFMNetwork

    @classmethod
    def as_published(cls, **changes: Any) -> Self:
        """The paper's parameters and its leaky protocol, overridden by ``changes``."""
        parameters = {
            "features": ("lda", "doc2vec"),
            "n_topics": 20,
            "vector_size": 300,
            "doc2vec_algorithm": "dm",
            "crosses": "features",
            "target_review": "always",
            "biases": False,
            "average_weights": False,
        }
        return cls().set_params(**parameters | changes)

    def _get_embedding_class(self) -> type[FieldEmbedding]:
        return CrossedFieldEmbedding if self.crosses == "features" else FieldEmbedding


class WideDeep(FeatureFieldPredictor):
    r"""A linear model and an MLP, trained together on ids and text features.

    Predicts :math:`\mu + b_u + b_i + \sum_f w_f + \mathrm{MLP}(e_1, \dots)`: ``DeepFM`` without
    its pairwise products. The wide part has no hand-made crosses of features, so the two models
    differ in that term alone. With ``hidden=()``, this one is linear.

    The parameters, the two protocols and the treatment of unknown ids are those of ``DeepFM``,
    except that there is no ``crosses``.
    """

    _network_class: ClassVar = WideDeepNetwork
