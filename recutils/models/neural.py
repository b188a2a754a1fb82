"""The base of the models that are a torch network trained on squared error."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from recutils.core.interactions import Interactions
from recutils.models.base import ItemScorer, RatingPredictor
from recutils.models.biases import BiasTerms, build_bias_solver, tune_bias_regularization
from recutils.models.id_embeddings import (
    EmbeddingPrior,
    IdTable,
    build_id_optimizer,
    compute_id_features,
)
from recutils.models.model_file import SavedState
from recutils.nn.devices import fork_seeded_rng, resolve_device
from recutils.nn.training import EarlyStopping, shuffle_batches, train_network
from recutils.nn.weight_average import WeightAverage

MIN_STEP_COUNT = 10  # per epoch, by default
MIN_BATCH_SIZE = 32

#: Maps the indices of some users to the network's (users, items) outputs.
type NetworkScorer = Callable[[np.ndarray], Tensor]


class NeuralPredictor(RatingPredictor):
    """Trains a network with early stopping. With ``biases``, it fits tuned biases' residuals.

    A subclass implements ``_build_network``, and ``_build_inputs`` unless the network takes user
    and item indices. It declares as dataclass fields those defaults below that callers may set.
    """

    biases: bool = False
    epochs: int = 30
    patience: int | None = 3
    batch_size: int | None = None
    learning_rate: float = 0.002
    weight_decay: float = 0.0
    decay: float = 1.0
    regularization: float = 0.0
    who_rated_what: bool = False
    average_weights: bool = False
    device: str = "auto"
    random_state: int | None = 0

    network_: Any
    # Adam rescales its weight decay to the size of a gradient, which zeroes id embeddings before
    # the layers learn to use them. AdamW does not.
    _optimizer_class: ClassVar[type] = torch.optim.AdamW
    _default_batch_size: ClassVar[int] = 1024
    _max_step_count: ClassVar[int] = 128  # per epoch, by default
    _inference_batch_size: ClassVar[int] = 2**14
    _use_cuda_graph: ClassVar[bool] = False  # set it if the loss meets GraphedFunction's conditions

    def predict_biases(self, X: pd.DataFrame) -> np.ndarray | None:
        """What ``predict`` would give without the network, or ``None`` if there are no biases."""
        check_is_fitted(self)
        if self.biases_ is None:
            return None
        return self._convert_scores(self.biases_.score_pairs(self._encode_pairs(X, "X")))

    def _build_network(self) -> nn.Module:
        """Return an untrained network, from parameters and fitted attributes: loading calls it."""
        raise NotImplementedError(f"{type(self).__name__} must implement _build_network.")

    def _fit_preprocessing(self, train: Interactions) -> None:
        """Learn what the network is built from, such as a vocabulary, from training rows only."""
        self.trained_users_ = np.bincount(train.users, minlength=len(self.users_)) > 0
        self.trained_items_ = np.bincount(train.items, minlength=len(self.items_)) > 0

    def _build_inputs(self, rows: Interactions, training: bool) -> Sequence[Tensor]:
        """Return the network's arguments, each with one entry per row."""
        return self._to_tensor(rows.users), self._to_tensor(rows.items)

    def _list_id_tables(self) -> list[IdTable]:
        """Return the network's sparse id embeddings, to which ``regularization`` applies."""
        return []

    def _build_optimizers(
        self, trained: nn.Module, train: Interactions, batch_size: int
    ) -> list[torch.optim.Optimizer]:
        optimizers: list[torch.optim.Optimizer] = [
            build_id_optimizer(table, train, self.regularization, self.learning_rate, batch_size)
            for table in self._list_id_tables()
        ]
        tables = {table.embedding.table.weight for table in self._list_id_tables()}
        weights = [w for w in trained.parameters() if w.requires_grad and w not in tables]
        options = {"lr": self.learning_rate, "weight_decay": self.weight_decay, "fused": True}
        return [*optimizers, self._optimizer_class(weights, **options)]

    def _wrap_epoch(self, batches: Iterable[Tensor], step_count: int) -> Iterable[Tensor]:
        """Yield one epoch's batches. Override it to run code between steps."""
        return batches

    def _compute_loss(self, inputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        return nn.functional.mse_loss(self.network_(*inputs), targets)

    def _uses_biases(self) -> bool:
        return self.biases

    def _fit(self, train: Interactions, valid: Interactions | None) -> None:
        device = self._device
        subset, valid = self._split_validation(train, valid)
        self.biases_: BiasTerms | None = None
        if self._uses_biases():
            lambdas = tune_bias_regularization(self, subset, valid)
            self.biases_ = build_bias_solver(self, subset)(*lambdas)
        with fork_seeded_rng(self._get_seed(), device):
            self._fit_preprocessing(subset)
            self._initialize_network()
            self._train_network(subset, valid)
        if self.biases_ is not None and len(subset) < len(train):  # refit with the held-out rows
            self.biases_ = build_bias_solver(self, train)(*lambdas)

    def _initialize_network(self) -> None:
        with torch.device("cpu"):  # so that every device starts from the same weights
            network = self._build_network()
        self.network_ = network.to(self._device).eval()

    def _build_training_targets(self, train: Interactions) -> tuple[Tensor, list[EmbeddingPrior]]:
        """Return what the biases leave unexplained in each row, and the id tables' priors.

        A row's residual is from biases fitted without it, as a test row's is.
        """
        targets, priors = self.scaler_.transform(train.ratings), []
        if self.biases_ is not None:
            shifts = self.biases_.compute_leave_one_out_shifts(train, targets)
            targets = targets - self.biases_.score_pairs(train) - sum(shifts.values())
            if tables := self._list_id_tables():
                features = compute_id_features(train, self.biases_, self._get_seed())
                if not self.who_rated_what:  # keep only the bias
                    features = {side: table[:, :1] for side, table in features.items()}
                priors = [EmbeddingPrior(table, features, shifts) for table in tables]
        return self._to_tensor(targets.astype(np.float32)), priors

    def _choose_batch_size(self, row_count: int) -> int:
        """A step has a fixed cost, and an epoch of a few steps learns too little to evaluate."""
        batch_size = min(self._default_batch_size, row_count // MIN_STEP_COUNT)
        return max(batch_size, row_count // self._max_step_count, MIN_BATCH_SIZE)

    def _train_network(self, train: Interactions, valid: Interactions | None) -> None:
        inputs = self._build_inputs(train, training=True)
        targets, priors = self._build_training_targets(train)
        trained = nn.ModuleList([self.network_, *priors])

        def compute_loss(batch: Tensor) -> Tensor:
            for prior in priors:
                prior.rows = batch
            return self._compute_loss([x.index_select(0, batch) for x in inputs], targets[batch])

        compute_rmse = None
        if valid is not None:
            score_valid, baseline = self._build_pair_scorer(valid), self._score_biases(valid)

            def compute_rmse() -> float:
                return self.scaler_.compute_rmse(score_valid() + baseline, valid.ratings)

        batch_size = self.batch_size or self._choose_batch_size(len(train))

        average = WeightAverage(trained) if self.average_weights else None

        def generate_batches() -> Iterable[Sequence[Tensor]]:
            batches = shuffle_batches(len(train), batch_size, self._device)
            steps = batches if average is None else average.wrap_epoch(batches)
            return zip(self._wrap_epoch(steps, len(batches)))

        early_stopping = EarlyStopping(trained, compute_rmse, self.patience)
        history = train_network(
            trained,
            self._build_optimizers(trained, train, batch_size),
            generate_batches,
            compute_loss,
            early_stopping,
            epochs=self.epochs,
            decay=self.decay,
            label=type(self).__name__,
            use_cuda_graph=self._use_cuda_graph and all(map(torch.is_tensor, inputs)),
        )
        for prior in priors:
            prior.merge_into_table()
        self.history_ = pd.DataFrame(history).set_index("epoch")
        train_rmse = self.history_.pop("train_loss") ** 0.5 * self.scaler_.std  # in rating units
        self.history_.insert(0, "train_rmse", train_rmse)
        self.best_epoch_ = early_stopping.best_epoch

    def _score_pairs(self, pairs: Interactions) -> np.ndarray:
        return self._build_pair_scorer(pairs)() + self._score_biases(pairs)

    def _build_pair_scorer(self, pairs: Interactions) -> Callable[[], np.ndarray]:
        """Return a function that runs the network, with its current weights, on ``pairs``."""
        inputs = self._build_inputs(pairs, training=False)
        return lambda: self._run_in_batches(self.network_, inputs).cpu().numpy()

    @torch.no_grad()
    def _run_in_batches(self, module: nn.Module, inputs: Sequence[Tensor]) -> Tensor:
        batches = zip(*(x.split(self._inference_batch_size) for x in inputs), strict=True)
        return torch.cat([module(*batch) for batch in batches])

    def _build_network_scorer(self) -> NetworkScorer | None:
        """Override it to score the catalog faster than pair by pair. Gradients are off."""
        return None

    @torch.no_grad()
    def _build_item_scorer(self) -> ItemScorer:
        if (score_users := self._build_network_scorer()) is None:
            return super()._build_item_scorer()

        @torch.no_grad()
        def score_items(users: np.ndarray) -> np.ndarray:
            baseline = 0.0 if self.biases_ is None else self.biases_.score_items(users)
            return score_users(users).cpu().numpy() + baseline

        return score_items

    def _score_biases(self, pairs: Interactions) -> np.ndarray | float:
        return 0.0 if self.biases_ is None else self.biases_.score_pairs(pairs)

    def _fold_in(self, changed: Interactions, items: pd.DataFrame | None) -> None:
        if self.biases_ is not None:
            self.biases_ = self.biases_.fold_in(self, changed)

    def _get_saved_state(self) -> SavedState:
        state = super()._get_saved_state()
        state.attributes["network_"] = dict(self.network_.state_dict())
        return state

    def _restore_attributes(self, attributes: dict[str, Any]) -> None:
        weights = attributes.pop("network_")
        super()._restore_attributes(attributes)
        with fork_seeded_rng(0, torch.device("cpu")):  # initialization draws random numbers
            self._initialize_network()
        self._load_weights(weights)

    def _load_weights(self, weights: dict[str, Tensor]) -> None:
        try:
            self.network_.load_state_dict(weights)
        except RuntimeError as error:
            raise ValueError(f"The saved weights do not match the parameters. {error}") from error

    @property
    def _device(self) -> torch.device:
        """The network's device, even if ``device`` was set again after the fit."""
        if hasattr(self, "network_"):
            return next(self.network_.parameters()).device
        return resolve_device(self.device)

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)
