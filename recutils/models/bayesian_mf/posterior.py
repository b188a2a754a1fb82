"""Running the Gibbs sampler, and summarizing its samples so that a prediction is cheap."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor
from tqdm import tqdm

from recutils.core.interactions import SIDES, Interactions, Side
from recutils.core.serialization import serializable
from recutils.models.bayesian_mf.likelihood import linearize_probit
from recutils.models.bayesian_mf.sampler import ANNEALING_SWEEPS, GibbsSampler, build_design_matrix
from recutils.nn.als import CSRPattern, build_normal_equations, convert_to_csr
from recutils.nn.cuda_graph import capture_on_cuda

BURN_IN_FRACTION = 0.15
# Factors are identifiable only up to rotation, so their mean over a whole chain is biased to zero.
# They rotate slowly, so the means over a few segments of the chain lose almost no accuracy.
CHAIN_SEGMENT_COUNT = 10
NEWTON_STEPS = 5
RIDGE_ALPHAS = np.logspace(0, 7, 15)
VALUES_PER_BLOCK = 2**20
SESSION_SECONDS = (86_400, 600, 1)  # a day, ten minutes, and one submission of a rating form


@serializable("factor_posterior")
@dataclass(frozen=True, eq=False)
class FactorPosterior:
    """The posterior of all users, or all items. Along ``rank + 1`` are the factors, then bias."""

    means: np.ndarray  # (entities, segments, rank + 1)
    variances: np.ndarray  # (entities, rank + 1): within a segment
    noise_multipliers: np.ndarray  # (entities,): of the noise variance
    prior_weights: np.ndarray  # (features + 1, segments, rank + 1): the intercept is last
    prior_precision: np.ndarray  # (segments, rank + 1)

    def with_prior(self, indices: np.ndarray, features: np.ndarray, size: int) -> "FactorPosterior":
        """Return a copy with ``size`` rows, where ``indices`` get the prior for ``features``."""
        rows = np.minimum(np.arange(size), len(self.means) - 1)
        means, variances = self.means[rows], self.variances[rows]
        multipliers = self.noise_multipliers[rows]
        means[indices] = np.tensordot(features, self.prior_weights, 1)
        variances[indices], multipliers[indices] = (1 / self.prior_precision).mean(axis=0), 1
        return replace(self, means=means, variances=variances, noise_multipliers=multipliers)

    def with_features(self, features: np.ndarray, residuals: np.ndarray) -> "FactorPosterior":
        """Return a copy whose prior also reads ``features``, by ridge regression of ``residuals``.

        Leave-one-out error chooses each factor's penalty, so useless features get no weight.
        """
        weights = np.zeros((features.shape[1], *residuals.shape[1:]), np.float32)
        if weights.size and len(features) > 2:
            ridge = RidgeCV(RIDGE_ALPHAS, alpha_per_target=True)
            ridge.fit(features.astype(np.float64), residuals.reshape(len(features), -1))
            weights[:] = ridge.coef_.T.reshape(weights.shape)
        return replace(self, prior_weights=np.insert(self.prior_weights, [-1], weights, axis=0))

    def set_unknown(self, weights: np.ndarray) -> None:
        """Set the last row to the moments of a mixture of the first rows, by ``weights``."""
        weights = (weights / weights.sum()).astype(np.float32)
        means, variances = self.means[: len(weights)], self.variances[: len(weights)]
        self.means[-1] = np.tensordot(weights, means, 1)
        self.variances[-1] = weights @ (variances + np.square(means - self.means[-1]).mean(axis=1))

    def score_segments(self, other: "FactorPosterior", pairs: Sequence[np.ndarray]) -> np.ndarray:
        """Return ``b_u + b_i + p_u·q_i`` by pair and segment. ``pairs`` indexes self and other."""
        rows, columns = pairs
        scores = np.empty((len(rows), self.means.shape[1]), np.float32)
        block_size = max(1, VALUES_PER_BLOCK // self.means[0].size)
        for start in range(0, len(rows), block_size):
            block = slice(start, start + block_size)
            p, q = self.means.take(rows[block], 0), other.means.take(columns[block], 0)
            products = np.einsum("nsk,nsk->ns", p[..., :-1], q[..., :-1])
            scores[block] = products + p[..., -1] + q[..., -1]
        return scores

    def compute_variance_terms(self, indices: np.ndarray, side: Side, noise: float) -> np.ndarray:
        """Return a vector per index. A user's times an item's is their latent score's variance.

        That is the ``noise`` variance, plus the variance of each bias and each product of factors.
        """
        indices, inverse = np.unique(indices, return_inverse=True)
        factors, bias = self.variances[indices, :-1], self.variances[indices, -1]
        squares = np.square(self.means[indices, :, :-1]).mean(axis=1) + factors / 2
        ones = np.ones_like(bias)
        terms = [factors, squares, bias, ones] if side == "user" else [squares, factors, ones, bias]
        return np.column_stack([*terms, noise**0.5 * self.noise_multipliers[indices]])[inverse]

    def fold_in(
        self,
        other: "FactorPosterior",
        pairs: Sequence[np.ndarray],
        observations: Sequence[np.ndarray],
        noise_variances: np.ndarray,
    ) -> None:
        """Update the rows in ``pairs`` from prior to posterior, in place, with ``other`` fixed.

        ``observations`` holds the scores, or their two probit bounds, less any random effects.
        With bounds, the posterior is a Laplace approximation: a Gaussian at the mode.
        """
        (indices, rows), (other_indices, columns) = (np.unique_inverse(x) for x in pairs)
        segments, width = self.prior_precision.shape
        # One regression per entity and segment, scaled so that its prior is standard normal.
        rows, columns = (x[:, None] * segments + np.arange(segments) for x in (rows, columns))
        shape, cpu = (len(indices) * segments, len(other_indices) * segments), torch.device("cpu")

        def convert(values: np.ndarray) -> tuple[CSRPattern, Tensor]:
            values = np.broadcast_to(values, rows.shape).ravel()
            return convert_to_csr(rows.ravel(), columns.ravel(), values, shape, cpu)

        pattern, precisions = convert(1 / noise_variances[:, None])
        prior_scores = self.score_segments(other, pairs)
        residuals = [convert(values[:, None] - prior_scores)[1] for values in observations]
        prior_std = torch.from_numpy(self.prior_precision).rsqrt()
        features = build_design_matrix(torch.from_numpy(other.means[other_indices])) * prior_std
        features, identity = features.flatten(0, 1), torch.eye(width, device=cpu)
        shifts, variances = features.new_zeros(2, pattern.row_count, width)
        is_ordinal, targets, weights = len(residuals) == 2, residuals[0], precisions
        for _ in range(NEWTON_STEPS if is_ordinal else 1):
            if is_ordinal:
                fitted, (low, high) = pattern.compute_dot_products(shifts, features), residuals
                targets, weights = linearize_probit(fitted, low, high, precisions)
            equations = build_normal_equations(pattern, features, targets, identity, weights)
            for block, lower, moments in equations:
                covariance = torch.cholesky_inverse(lower)
                shifts[block] = (covariance @ moments[..., None])[..., 0]
                variances[block] = covariance.diagonal(0, 1, 2)
        self.means[indices] += (shifts.view(-1, segments, width) * prior_std).numpy()
        variances = variances.view(-1, segments, width) * prior_std**2
        self.variances[indices] = variances.mean(1).numpy()


@serializable("session_effects")
@dataclass(frozen=True, eq=False)
class SessionEffects:
    """The posterior of a random intercept for each session: one user and one time interval."""

    seconds: int  # the length of an interval
    keys: np.ndarray
    moments: np.ndarray  # each session's mean, and mean square; the last is an unseen session's

    def compute_moments(self, rows: Interactions) -> np.ndarray:
        """Return the mean and the variance of each row's effect."""
        indices = np.full(len(rows), -1)
        if rows.timestamps is not None:
            keys = compute_session_keys(rows, self.seconds)
            indices = np.where(keys < 0, -1, pd.Index(self.keys).get_indexer(keys))
        mean, mean_square = self.moments[:, indices]
        return np.stack([mean, np.maximum(mean_square - mean**2, 0)])


def compute_session_keys(rows: Interactions, seconds: int) -> np.ndarray:
    """Return an integer for each row's session. An undated row gets its own, negative one."""
    assert rows.timestamps is not None
    intervals = np.nan_to_num(rows.timestamps // seconds).astype(np.int64)
    keys = (rows.users.astype(np.int64) << 36) + intervals + 2**35
    return np.where(np.isnan(rows.timestamps), -1 - np.arange(len(rows)), keys)


class ChainSummary(NamedTuple):
    posteriors: dict[Side, FactorPosterior]
    effect_moments: list[np.ndarray]  # for each of the sampler's effects, as in SessionEffects
    noise_variances: np.ndarray  # by sweep
    segment_ends: np.ndarray  # the last sweep of each segment


def run_chain(sampler: GibbsSampler, sweep_count: int) -> ChainSummary:
    """Run ``sweep_count`` sweeps, and average their statistics in each segment after burn-in."""
    burn_in = int(BURN_IN_FRACTION * sweep_count)
    boundaries = np.unique(np.linspace(burn_in, sweep_count, CHAIN_SEGMENT_COUNT + 1).astype(int))
    totals: dict[tuple, Any] = defaultdict(int)
    averages: dict[tuple, list[np.ndarray]] = defaultdict(list)

    def run_sweep() -> list[Tensor]:
        sampler.run_sweep()
        for key, value in _compute_statistics(sampler).items():
            totals[key] += value  # in place after the first sweep, as a CUDA graph requires
        return [1 / sampler.noise_precision]

    # A graph cannot be captured until annealing, which changes a Python float, has ended.
    step = capture_on_cuda(run_sweep, sampler.scores.device, warmup_calls=ANNEALING_SWEEPS)
    noise_variances: list[Tensor] = []
    start = 0
    for sweep in tqdm(range(1, sweep_count + 1), "BayesianMF", unit="sweep", delay=2, leave=False):
        noise_variances += step()
        if sweep in boundaries:
            for key, total in totals.items():
                if sweep > burn_in:
                    averages[key].append((total / (sweep - start)).cpu().numpy())
                total.zero_()
            start = sweep
    posteriors = {side: _build_posterior(averages, side) for side in SIDES}
    moments = [np.mean(averages[effects, "moments"], axis=0) for effects in sampler.effects]
    noise = torch.stack(noise_variances).cpu().numpy()
    return ChainSummary(posteriors, moments, noise, boundaries[1:])


def _compute_statistics(sampler: GibbsSampler) -> dict[tuple, Tensor]:
    """Conditional means replace samples, for a lower Monte Carlo error (Rao-Blackwellization)."""
    statistics: dict[tuple, Tensor] = {}
    for side, block in sampler.blocks.items():
        statistics[side, "mean"] = block.conditional_mean
        statistics[side, "square"] = block.table.square()
        statistics[side, "noise"] = 1 / block.noise_multiplier.values
        statistics[side, "weights"] = torch.cat([*block.prior.weights, block.prior.intercept[None]])
        statistics[side, "precision"] = block.prior.precision
    for effects in sampler.effects:  # the appended entry is the prior, for an unseen group
        mean = torch.nn.functional.pad(effects.conditional_mean, (0, 1))
        square = torch.cat([effects.values.square(), 1 / effects.precision[None]])
        statistics[effects, "moments"] = torch.stack([mean, square])
    return statistics


def _build_posterior(averages: dict[tuple, list[np.ndarray]], side: Side) -> FactorPosterior:
    means, squares = averages[side, "mean"], averages[side, "square"]
    total_variance = sum(square - mean**2 for mean, square in zip(means, squares, strict=True))
    return FactorPosterior(
        means=np.stack(means, axis=1),
        variances=np.maximum(total_variance / len(means), 0),
        noise_multipliers=np.mean(averages[side, "noise"], axis=0),
        prior_weights=np.stack(averages[side, "weights"], axis=1),
        prior_precision=np.stack(averages[side, "precision"]),
    )
