"""Bayesian matrix factorization: a posterior mean, under hierarchical priors."""

import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from recutils.core.ids import UNKNOWN
from recutils.core.interactions import OTHER_SIDE, SIDES, Interactions, Side
from recutils.core.parameters import PositiveInt, Seed
from recutils.core.side_data import add_side_data_ids
from recutils.models.base import InputSpec, ItemScorer, RatingPredictor
from recutils.models.bayesian_mf.ensemble import (
    Correction,
    Ensemble,
    fit_stacking_weights,
    split_folds,
)
from recutils.models.bayesian_mf.likelihood import OrderedProbit
from recutils.models.bayesian_mf.posterior import (
    SESSION_SECONDS,
    ChainSummary,
    SessionEffects,
    compute_session_keys,
    run_chain,
)
from recutils.models.bayesian_mf.prior_features import (
    ImplicitFeatures,
    PCAProjection,
    SideFeatureEncoder,
    split_components,
)
from recutils.models.bayesian_mf.review_features import ReviewFeatures
from recutils.models.bayesian_mf.sampler import FactorBlock, GibbsSampler, RandomEffects
from recutils.models.mf import validate_rank
from recutils.models.model_file import SavedState
from recutils.nn.devices import fork_seeded_rng, resolve_device

MIN_ENSEMBLE_ROWS = 200
SHORT_HISTORY = 20  # without text, the ensemble pays only if the median user has fewer ratings
FOLD_SWEEP_FRACTION = 0.2  # of epochs, for the chain of each cross-validation fold
UNKNOWN_COUNT_POWERS: dict[Side, float] = {"user": 0.0, "item": 0.25}
RELEASE_RATE = 0.02  # the assumed fraction of ratings that go to newly released items
NEW_ITEM_OFFSET_STD = 0.3
DESIGN_EFFECT = 2.0  # errors on one item are correlated, so this many rows count as one
IMPLICIT_TABLES = ("interactions", "log_count")


@dataclass(repr=False, eq=False)
class BayesianMF(RatingPredictor):
    r"""Matrix factorization by Gibbs sampling, which learns its own regularization.

    A latent score is :math:`b_u + b_i + p_u \cdot q_i` plus Gaussian noise, and thresholds turn it
    into a rating (ordered probit). The prediction is the rating's posterior mean, so there is no
    penalty to tune. Each factor and bias has a Gaussian prior, whose variance is learned and whose
    mean is a regression on features of the user or item: implicit feedback and side data. An id
    without ratings gets that prior.

    With reviews or short histories, this is blended with ridge biases and with the residuals of
    similar users and items. The weights are learned by cross-validation on the training rows.

    Parameters
    ----------
    rank : int
        The length of each vector. Factors that the data cannot support shrink to zero.
    items, users : DataFrame, optional
        Side data indexed by id: numbers, dates, or labels such as ``"Action|Comedy"``. Items
        that have no rating join the catalog.
    who_rated_what : bool
        Use which items a user rated, and who rated an item, in the priors and to find neighbors.
    use_text : bool
        If there is a ``text`` column, use the reviews to find neighbors, and in the prior of an
        id that gets unrated reviews through ``with_history``.
    use_time : bool
        Add a random effect for each user's day, ten minutes and second, read from ``timestamp``.
        These apply only within a session that has training ratings, so they cannot forecast.
    ordinal : bool
        Treat ratings as ordered categories, if they take 2 to 21 values. Otherwise the score is
        the standardized rating itself.
    personal_noise : bool, optional
        Give each user and item a noise variance. By default, yes, unless one value makes up half
        the ratings: then a high bias cannot be distinguished from a low variance.
    epochs : int
        Gibbs sweeps. The first 15% are discarded as burn-in, and the rest averaged.
    device : str
    random_state : int, optional

    Attributes
    ----------
    personal_noise_ : bool
        Whether each user and item has its own noise variance.
    history_ : DataFrame
        Each sweep's ``noise``, as a standard deviation of the score. If ``valid`` was given, ten
        of the sweeps also have the ``valid_rmse`` of the average so far.
    """

    rank: PositiveInt = 16
    _: KW_ONLY
    items: pd.DataFrame | None = None
    users: pd.DataFrame | None = None
    who_rated_what: bool = True
    use_text: bool = True
    use_time: bool = False
    ordinal: bool = True
    personal_noise: bool | None = None
    epochs: PositiveInt = 200
    device: str = "auto"
    random_state: Seed | None = 0

    def predict_interval(self, X: pd.DataFrame, level: float = 0.9) -> pd.DataFrame:
        """``lower`` and ``upper`` bounds that should cover a fraction ``level`` of the ratings.

        They account for noise and for the posterior variance of the user and the item. Where
        ratings are categories, the bounds are inclusive ratings, so one interval may cover more
        or less than ``level``. For an id without ratings, they are rounded outward. They always
        enclose the prediction. The index is that of ``X``.
        """
        check_is_fitted(self)
        if not isinstance(level, Real) or not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.9, not {level!r}.")
        pairs = self._encode_pairs(X, "X")
        mean, std = self._compute_predictive_moments(pairs)
        if self.probit_ is None:
            margin = ndtri((1 + level) / 2) * std
            lower, upper = self._convert_scores(mean - margin), self._convert_scores(mean + margin)
        else:
            # A prior is the first thing that a change over time makes wrong.
            is_outward = self.rounds_outward_ & ~self._find_rated_pairs(pairs)
            lower, upper = self.probit_.compute_interval(mean, std, level, is_outward)
        predictions = self._convert_scores(self._compute_expected_scores(mean, std))
        bounds = {"lower": np.minimum(lower, predictions), "upper": np.maximum(upper, predictions)}
        return pd.DataFrame(bounds, index=X.index)

    def predict_chances(self, X: pd.DataFrame) -> pd.DataFrame:
        """The probability of each rating (a column) for each row of ``X``."""
        check_is_fitted(self)
        if self.probit_ is None:
            raise ValueError("This model's ratings are not categories. Use predict_interval.")
        mean, std = self._compute_predictive_moments(self._encode_pairs(X, "X"))
        columns = pd.Index(self.probit_.levels, name="rating")
        return pd.DataFrame(self.probit_.compute_probabilities(mean, std), X.index, columns)

    def get_input_spec(self) -> InputSpec:
        return InputSpec(uses_text=getattr(self, "uses_text_", False), uses_time=self.use_time)

    def _encode_training_rows(self, X: pd.DataFrame, y: Any) -> Interactions:
        self.uses_text_ = bool(self.use_text) and "text" in getattr(X, "columns", ())
        train = super()._encode_training_rows(X, y)
        if self.use_time and (train.timestamps is None or np.isnan(train.timestamps).all()):
            raise ValueError("use_time=True needs a 'timestamp' column that holds dates.")
        self.trained_counts_ = {side: len(self._get_id_index(side)) for side in SIDES}
        self.side_encoders_: dict[Side, SideFeatureEncoder] = {}
        if self.users is not None:
            self.users_ = add_side_data_ids(self.users_, self.users, "user")
            self.side_encoders_["user"] = SideFeatureEncoder.from_frame(self.users, self.users_)
        if self.items is not None:
            self.items_ = add_side_data_ids(self.items_, self.items, "item")
            self.side_encoders_["item"] = SideFeatureEncoder.from_frame(self.items, self.items_)
        return train

    def _fit(self, train: Interactions, valid: Interactions | None) -> None:
        validate_rank(self.rank)
        seed = self._get_seed()
        self.probit_ = OrderedProbit.from_ratings(train.ratings) if self.ordinal else None
        self.personal_noise_ = self.personal_noise
        if self.personal_noise is None:
            mode_count = np.unique_counts(train.ratings).counts.max()
            self.personal_noise_ = bool(mode_count < len(train) / 2)
        self.rounds_outward_, self.review_variance_ = True, 0.0  # differ in first-release files
        self.review_features_: ReviewFeatures | None = None  # the chain reads no text
        reviews = None
        if self.uses_text_:
            reviews = ReviewFeatures.from_rows(train, self.scaler_.transform(train.ratings), seed)
        self.ensemble_ = Ensemble()
        is_sparse = np.median(np.bincount(train.users)) < SHORT_HISTORY
        if (reviews or is_sparse) and len(train) >= MIN_ENSEMBLE_ROWS:
            self._fit_ensemble(reviews, seed)
        chain = self._sample_posterior(seed)
        if reviews:
            self._fit_text_priors(reviews, seed)
        self._fit_unrated_ids()
        history = {"noise": np.sqrt(chain.noise_variances), "valid_rmse": np.nan}
        self.history_ = pd.DataFrame(history, pd.RangeIndex(1, self.epochs + 1, name="epoch"))
        if valid is not None:
            self._calibrate_unrated_items(valid)
            mean, std = self._compute_latent_moments(valid)
            by_segment = self._score_segments(valid)
            correction = self.ensemble_.correct_pairs(valid)
            for count, end in enumerate(chain.segment_ends, start=1):
                running_mean = mean - by_segment.mean(axis=1) + by_segment[:, :count].mean(axis=1)
                scores = self._blend_scores(running_mean, std, correction)
                rmse = self.scaler_.compute_rmse(scores, valid.ratings)
                self.history_.loc[end, "valid_rmse"] = rmse

    def _fit_ensemble(self, reviews: ReviewFeatures | None, seed: int) -> None:
        """Learn the stacking weights on rows whose ratings and reviews a short chain never saw."""
        rows, folds = self.interactions_, []
        for is_held_out in split_folds(len(rows), seed):
            model, held_out = copy.copy(self), rows[is_held_out]
            model.interactions_ = rows[~is_held_out]
            model.epochs = int(np.ceil(FOLD_SWEEP_FRACTION * self.epochs))
            model._sample_posterior(seed)
            ensemble = model._build_ensemble(reviews and reviews.select_rows(~is_held_out))
            held_out = held_out[model._find_rated_pairs(held_out)]
            terms = ensemble.compute_terms(held_out)
            moments = model._compute_latent_moments(held_out)
            folds.append((terms, held_out.ratings, held_out.users, *moments))
        terms, ratings, users, mean, std = map(np.concatenate, zip(*folds, strict=True))
        if len(ratings) >= MIN_ENSEMBLE_ROWS / 2:
            targets, blend = self.scaler_.transform(ratings), partial(self._blend_scores, mean, std)
            weights = fit_stacking_weights(terms, targets, users, blend)
            self.ensemble_ = replace(self._build_ensemble(reviews), weights=weights)

    def _build_ensemble(self, reviews: ReviewFeatures | None) -> Ensemble:
        sentiments = [np.zeros(size) for size in self._table_sizes]
        if reviews:
            scores = self.scaler_.transform(self.interactions_.ratings)
            sentiments = reviews.compute_sentiment_biases(scores, self._table_sizes)
        profiles = self._compute_profiles(reviews)
        return Ensemble.from_profiles(self, profiles, sentiments, self.trained_counts_)

    def _compute_profiles(self, reviews: ReviewFeatures | None) -> list[sparse.csr_array]:
        """Return the vectors that each of the ensemble's graphs compares. Unused ones are zero."""
        sizes = dict(zip(SIDES, self._table_sizes, strict=True))
        profiles = 2 * [sparse.csr_array((size, 1), dtype=np.float32) for size in sizes.values()]
        if reviews:
            profiles[:2] = [reviews.compute_profiles(*entry) for entry in sizes.items()]
        if self.who_rated_what:
            rows, counts = self.interactions_, self.trained_counts_
            entries = np.ones(len(rows), np.float32), (rows.users, rows.items)
            matrix = sparse.csr_array(entries, self._table_sizes)
            profiles[2:] = matrix[:, : counts["item"]], matrix[: counts["user"]].T.tocsr()
        return profiles

    def _find_rated_pairs(self, pairs: Interactions) -> np.ndarray:
        """Return a mask of the pairs whose user and item both have a rating."""
        rated = self.interactions_.drop_unrated()
        return np.isin(pairs.users, rated.users) & np.isin(pairs.items, rated.items)

    def _sample_posterior(self, seed: int) -> ChainSummary:
        """Run the Gibbs sampler, and store the posteriors of the factors and the random effects."""
        self._fit_prior_features(seed)
        device, counts = resolve_device(self.device), self.trained_counts_
        order = np.argsort(self.interactions_.keys)
        rows = self.interactions_[order]
        durations = SESSION_SECONDS if self.use_time else ()
        sessions = [pd.factorize(compute_session_keys(rows, seconds)) for seconds in durations]

        def to_tensor(array: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(array.astype("f4") if array.dtype == "f8" else array).to(device)

        def build_block(side: Side) -> FactorBlock:
            tables = self._compute_features(side, np.arange(counts[side])).values()
            features = [to_tensor(group) for table in tables for group in split_components(table)]
            indices, other_indices = map(to_tensor, _get_pairs(rows, side))
            shape = counts[side], counts[OTHER_SIDE[side]]
            return FactorBlock(indices, other_indices, shape, self.rank, features)

        with fork_seeded_rng(seed, device):
            blocks = {side: build_block(side) for side in SIDES}
            effects = [RandomEffects(to_tensor(groups), len(keys)) for groups, keys in sessions]
            scores = to_tensor(self.scaler_.transform(rows.ratings))
            bounds = map(to_tensor, self.probit_.get_bounds(rows.ratings) if self.probit_ else ())
            sampler = GibbsSampler(blocks, scores, [*bounds], effects, bool(self.personal_noise_))
            chain = run_chain(sampler, self.epochs)
        self.posteriors_, effect_moments = chain.posteriors, chain.effect_moments
        self.noise_variance_ = float(chain.noise_variances[self.epochs // 2 :].mean())
        self.session_effects_ = [
            SessionEffects(seconds, keys, moments)
            for seconds, (_, keys), moments in zip(durations, sessions, effect_moments, strict=True)
        ]
        return chain

    def _fit_prior_features(self, seed: int) -> None:
        self.implicit_features_: dict[Side, ImplicitFeatures] = {}
        self.projections_: dict[Side, dict[str, PCAProjection]] = {}
        for side, count in self.trained_counts_.items():
            if self.who_rated_what:
                pairs = _get_pairs(self.interactions_, side)
                self.implicit_features_[side] = ImplicitFeatures.from_pairs(*pairs)
            tables = self._build_feature_tables(side, np.arange(count)).items()
            self.projections_[side] = {
                name: PCAProjection.from_table(x, seed) for name, x in tables
            }

    def _fit_text_priors(self, reviews: ReviewFeatures, seed: int) -> None:
        """Regress the posterior means on the reviews, to place an id that has only text."""
        for side, count in self.trained_counts_.items():
            posterior = self.posteriors_[side]
            tables = self._compute_features(side, np.arange(count))
            if side == "item" and self.who_rated_what:  # a new item's reviewers are mostly unknown
                tables["interactions"] *= 0
            features = np.hstack([*tables.values(), np.ones((count, 1), np.float32)])
            residuals = posterior.means - np.tensordot(features, posterior.prior_weights, 1)
            columns, means = [], np.hsplit(reviews.compute_means(side, count), [1])
            for name, table in zip(("sentiment", "topics"), means, strict=True):
                projection = PCAProjection.from_table(table, seed)
                # Uncentered, so that an id without unrated reviews gets no shift.
                self.projections_[side][name] = replace(projection, mean=0 * projection.mean)
                columns.append(projection.transform(table))
            self.posteriors_[side] = posterior.with_features(np.hstack(columns), residuals)
        self.review_features_ = reviews.select_rows(np.zeros(len(reviews.rows), bool))

    def _fit_unrated_ids(self) -> None:
        """Give a prior to each id that only side data lists, and to ``UNKNOWN``."""
        # A listed item without ratings is either a new release, which draws an audience like any
        # rating's item, or an obscure one. Items rated once stand for the latter (Good-Turing).
        counts = np.bincount(self.interactions_.items)
        weights = counts * (RELEASE_RATE + (counts == 1))
        tables = self._compute_features("item", np.arange(len(counts)))
        self.mean_item_features_ = {
            name: np.average(tables[name], 0, weights) for name in IMPLICIT_TABLES if name in tables
        }
        for side, count in self.trained_counts_.items():
            self._reset_to_prior(side, np.r_[count : len(self._get_id_index(side)), UNKNOWN])
            counts = np.bincount(self.interactions_.get_indices(side))
            self.posteriors_[side].set_unknown(counts ** UNKNOWN_COUNT_POWERS[side])

    def _calibrate_unrated_items(self, valid: Interactions) -> None:
        """Shift the bias of all unrated items by one offset, which is shrunk toward zero."""
        count = self.trained_counts_["item"]
        rows = valid[(valid.items >= count) | (valid.items == UNKNOWN)]
        if len(rows) == 0:
            return
        mean, std = self._compute_latent_moments(rows)
        targets = self.scaler_.transform(rows.ratings)

        def compute_loss(offset: float) -> float:
            errors = self._compute_expected_scores(mean + offset, std) - targets
            return errors @ errors / DESIGN_EFFECT + (offset / NEW_ITEM_OFFSET_STD) ** 2

        offset = minimize_scalar(compute_loss, bounds=(-3, 3)).x
        self.posteriors_["item"].means[count:, :, -1] += offset

    def _build_feature_tables(self, side: Side, indices: np.ndarray) -> dict[str, Any]:
        """Return the raw prior features of these users or items, with one table per source."""
        tables: dict[str, Any] = {}
        if implicit := self.implicit_features_.get(side):
            tables |= implicit.build_tables(*_get_pairs(self.interactions_, side), indices)
        if encoder := self.side_encoders_.get(side):
            tables["side_data"] = encoder.table[indices]
        if self.review_features_ is not None:
            means = self.review_features_.compute_means(side, self._get_id_index(side).table_size)
            tables["sentiment"], tables["topics"] = np.hsplit(means[indices], [1])
        return tables

    def _compute_features(self, side: Side, indices: np.ndarray) -> dict[str, np.ndarray]:
        tables = self._build_feature_tables(side, indices).items()
        return {name: self.projections_[side][name].transform(table) for name, table in tables}

    def _reset_to_prior(self, side: Side, indices: np.ndarray) -> None:
        tables = self._compute_features(side, indices)
        # Shrink a very short history's implicit features to the mean, rather than extrapolate.
        if implicit := self.implicit_features_.get(side):
            rows = self.interactions_.get_indices(side)
            reliability = implicit.compute_reliability(rows, indices)
            for name in IMPLICIT_TABLES:
                tables[name] *= reliability[:, None]
                if side == "item":
                    tables[name] += np.outer(1 - reliability, self.mean_item_features_[name])
        features = np.hstack([*tables.values(), np.ones((len(indices), 1), np.float32)])
        table_size = self._get_id_index(side).table_size
        self.posteriors_[side] = self.posteriors_[side].with_prior(indices, features, table_size)

    def _score_pairs(self, pairs: Interactions) -> np.ndarray:
        correction = self.ensemble_.correct_pairs(pairs)
        return self._blend_scores(*self._compute_latent_moments(pairs), correction)

    def _blend_scores(
        self, mean: np.ndarray, std: np.ndarray, correction: Correction
    ) -> np.ndarray:
        weights, bias_scores, shifts = correction
        scores = self._compute_expected_scores(mean + shifts, std)
        limits = self.scaler_.transform(np.array([self.scaler_.low, self.scaler_.high]))
        return scores + weights * (np.clip(bias_scores + shifts, *limits) - scores)

    def _compute_predictive_moments(self, pairs: Interactions) -> tuple[np.ndarray, np.ndarray]:
        """Return the latent moments, with the mean moved so that it gives the blended score."""
        mean, std = self._compute_latent_moments(pairs)
        if self.ensemble_.graphs:
            mean = self._blend_scores(mean, std, self.ensemble_.correct_pairs(pairs))
            if self.probit_ is not None:
                mean = self.probit_.find_latent_means(self._convert_scores(mean), std)
        return mean, std

    def _compute_expected_scores(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        if self.probit_ is None:
            return mean
        return self.scaler_.transform(self.probit_.compute_expected_ratings(mean, std))

    def _compute_latent_moments(self, pairs: Interactions) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of each latent score, noise included."""
        mean, variance = self._compute_session_moments(pairs)
        mean += self._score_segments(pairs).mean(axis=1)
        terms = [self._compute_variance_terms(side, pairs.get_indices(side)) for side in SIDES]
        return mean, np.sqrt(variance + np.vecdot(*terms) + self.review_variance_)

    def _score_segments(self, pairs: Interactions) -> np.ndarray:
        users, items = self.posteriors_["user"], self.posteriors_["item"]
        return users.score_segments(items, (pairs.users, pairs.items))

    def _compute_session_moments(self, rows: Interactions) -> np.ndarray:
        """Return the mean and the variance of the sum of each row's session effects."""
        moments = (effects.compute_moments(rows) for effects in self.session_effects_)
        return sum(moments, np.zeros((2, len(rows))))

    def _compute_variance_terms(self, side: Side, indices: np.ndarray) -> np.ndarray:
        return self.posteriors_[side].compute_variance_terms(indices, side, self.noise_variance_)

    def _build_item_scorer(self) -> ItemScorer:
        items = self.posteriors_["item"].means[: len(self.items_)]
        item_factors = items[..., :-1].reshape(len(items), -1).T / items.shape[1]
        item_biases = items[..., -1].mean(axis=1)
        item_terms = self._compute_variance_terms("item", np.arange(len(items)))
        session_variance = sum(effects.moments[1, UNKNOWN] for effects in self.session_effects_)
        effect_variance = self.review_variance_ + session_variance
        correct_items = self.ensemble_.build_item_corrector()

        def score_items(indices: np.ndarray) -> np.ndarray:
            users = self.posteriors_["user"].means[indices]
            mean = users[..., :-1].reshape(len(users), -1) @ item_factors
            mean += item_biases + users[..., -1].mean(axis=1, keepdims=True)
            variance = self._compute_variance_terms("user", indices) @ item_terms.T
            std = np.sqrt(variance + effect_variance)
            return self._blend_scores(mean, std, correct_items(indices))

        return score_items

    def _fold_in(self, changed: Interactions, items: pd.DataFrame | None) -> None:
        """Recompute the users in ``changed``, and then the items that were not in training."""
        rows, review_effects = self.interactions_, np.zeros(len(self.interactions_))
        if self.review_features_ is not None:
            self.review_features_ = reviews = self.review_features_.with_rows(changed)
            if len(reviews.slopes):
                review_effects = reviews.compute_review_effects(self._table_sizes)
        if self.ensemble_.graphs:
            profiles = self._compute_profiles(self.review_features_)
            self.ensemble_ = self.ensemble_.fold_in(self, changed, profiles)
        for side, encoder in self.side_encoders_.items():
            frame = items if side == "item" else None
            self.side_encoders_[side] = encoder.with_rows(frame, self._get_id_index(side))
        new_items = changed.items
        if items is not None:
            new_items = np.r_[new_items, self.items_.get_indices(items.index)]
        new_items = new_items[new_items >= self.trained_counts_["item"]]
        stale = {"user": np.unique(changed.users), "item": np.unique(new_items)}
        for side in SIDES:
            self._reset_to_prior(side, stale[side])
        for side in SIDES:
            mask = np.isin(rows.get_indices(side), stale[side]) & ~np.isnan(rows.ratings)
            if mask.any():
                self._update_posterior(side, rows[mask], review_effects[mask])

    def _update_posterior(self, side: Side, rows: Interactions, review_effects: np.ndarray) -> None:
        other, columns = self.posteriors_[OTHER_SIDE[side]], rows.get_indices(OTHER_SIDE[side])
        session_means, variances = self._compute_session_moments(rows)
        noise_variances = self.noise_variance_ * other.noise_multipliers[columns]
        variances += noise_variances + other.variances[columns, -1]
        variances += self.review_variance_ * (review_effects == 0)
        scores = self.scaler_.transform(rows.ratings)
        observed = [scores] if self.probit_ is None else self.probit_.get_bounds(rows.ratings)
        adjusted = [values - session_means - review_effects for values in observed]
        self.posteriors_[side].fold_in(other, _get_pairs(rows, side), adjusted, variances)

    def _get_saved_state(self) -> SavedState:
        """Of ``users``, only encoded rows are saved. Of ``items``, only the columns in use."""
        parameters, attributes = super()._get_saved_state()
        parameters["users"] = None
        if encoder := self.side_encoders_.get("user"):  # with_history never encodes more users
            redacted = replace(encoder, knots={}, labels={})
            attributes["side_encoders_"] = self.side_encoders_ | {"user": redacted}
            unrated = np.setdiff1d(np.arange(len(self.users_)), self.interactions_.users)
            attributes["users_"] = self.users_.pseudonymize(unrated)
        if (encoder := self.side_encoders_.get("item")) and self.items is not None:
            used = [*encoder.knots, *(name for name, known in encoder.labels.items() if known)]
            parameters["items"] = self.items.loc[:, self.items.columns.isin(used)]
        return SavedState(parameters, attributes)


def _get_pairs(rows: Interactions, side: Side) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index on ``side``, and on the other side."""
    return rows.get_indices(side), rows.get_indices(OTHER_SIDE[side])
