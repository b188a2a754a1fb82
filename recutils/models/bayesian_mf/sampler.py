"""A blocked Gibbs sampler. It updates each tensor in place, so that a CUDA graph can replay it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from recutils.core.interactions import OTHER_SIDE, SIDES, Side
from recutils.models.bayesian_mf.likelihood import sample_truncated_normal
from recutils.nn.als import CSRPattern, build_normal_equations

# Over-relaxation coefficient a: x' = mean + a (x − mean) + sqrt(1 − a²) noise. A value in (−1, 0)
# preserves the conditional distribution and reduces autocorrelation.
OVERRELAXATION = -0.8
# Each precision has a Gamma hyperprior, equivalent to two observations with these mean squares.
PRIOR_PSEUDOCOUNT = 2.0
RESIDUAL_VARIANCE = 0.1
WEIGHT_VARIANCE = 0.01
NOISE_VARIANCE = 0.5
NOISE_MULTIPLIER_SHAPE = 8.0  # shrinks a multiplier as much as twice this many ratings would
# With fewer ratings per factor than this, unneeded factors add noise, so the hyperpriors' variances
# are scaled down. That is annealed: a tight prior from the start collapses useful factors too.
RATINGS_PER_FACTOR = 1500
MIN_VARIANCE_SCALE = 0.12
ANNEALING_RATE = 0.9
ANNEALING_SWEEPS = math.ceil(math.log(MIN_VARIANCE_SCALE, ANNEALING_RATE))


def sample_factors(
    pattern: CSRPattern,
    features: Tensor,
    targets: Tensor,
    weights: Tensor,
    mean: Tensor,
    precision: Tensor,
) -> tuple[Tensor, Tensor]:
    """Bayesian linear regression for each row: return its posterior mean and one sample.

    This is the step of alternating least squares, plus noise. ``weights`` is each rating's noise
    precision. The Gaussian prior has a ``mean`` for each row and a ``precision`` for each factor.
    """
    solutions = []
    equations = build_normal_equations(pattern, features, targets, precision.diag(), weights)
    for rows, lower, moments in equations:  # the posterior precision is lower @ lower.mT
        information = moments + precision * mean[rows]
        whitened = torch.linalg.solve_triangular(lower, information[..., None], upper=False)
        both = torch.cat([whitened, whitened + torch.randn_like(whitened)], dim=2)
        solutions.append(torch.linalg.solve_triangular(lower.mT, both, upper=True))
    posterior_mean, sample = torch.cat(solutions).unbind(dim=2)
    return posterior_mean, sample


def sample_normal(information: Tensor, precision: Tensor) -> Tensor:
    """Sample Gaussians with mean ``information / precision`` and variance ``1 / precision``."""
    return (information + precision.sqrt() * torch.randn_like(information)) / precision


def sample_gamma(shape: Tensor, rate: Tensor) -> Tensor:
    return torch.distributions.Gamma(shape, rate, validate_args=False).sample()


def sample_precision(sum_of_squares: Tensor, count: int, prior_variance: float) -> Tensor:
    """Sample the precision of ``count`` zero-mean Gaussians from its conjugate Gamma posterior."""
    shape = torch.full_like(sum_of_squares, (PRIOR_PSEUDOCOUNT + count) / 2)
    return sample_gamma(shape, (PRIOR_PSEUDOCOUNT * prior_variance + sum_of_squares) / 2)


def build_design_matrix(table: Tensor) -> Tensor:
    """Replace the bias column of ``table`` by ones, which multiply the other side's bias."""
    return pad(table[..., :-1], (0, 1), value=1.0)


def sum_by_group(values: Tensor, groups: Tensor, group_count: int) -> Tensor:
    return values.new_zeros(group_count).index_add_(0, groups, values)


class RegressionPrior:
    """A hierarchical prior: ``table`` is Gaussian with mean ``intercept + Σ features @ weights``.

    Each group of features has centered, orthogonal columns, so its weights are independent. It has
    a precision per factor, which shrinks a useless group (automatic relevance determination).
    """

    def __init__(self, groups: Sequence[Tensor], table: Tensor, final_scale: float = 1.0) -> None:
        width = table.shape[1]
        self.groups, self.variance_scale, self.final_scale = groups, 1.0, final_scale
        self.squared_norms = [features.square().sum(0)[:, None] for features in groups]
        self.weights = [table.new_zeros(features.shape[1], width) for features in groups]
        self.weight_precisions = [table.new_full((width,), 1 / WEIGHT_VARIANCE) for _ in groups]
        self.intercept, self.mean = table.new_zeros(width), torch.zeros_like(table)
        self.precision = table.new_full((width,), 1 / RESIDUAL_VARIANCE)

    def resample(self, table: Tensor) -> None:
        """Sample every weight and precision, given ``table``."""
        residuals, precision, scale = table - self.mean, self.precision, self.variance_scale
        for features, squared_norms, weights, weight_precision in zip(
            self.groups, self.squared_norms, self.weights, self.weight_precisions, strict=True
        ):
            information = precision * (features.T @ residuals + squared_norms * weights)
            sample = sample_normal(information, precision * squared_norms + weight_precision)
            residuals -= features @ (sample - weights)
            weights.copy_(sample)
            squares = sample.square().sum(0)
            weight_precision.copy_(sample_precision(squares, len(sample), scale * WEIGHT_VARIANCE))
        residuals += self.intercept
        information = precision * residuals.sum(0)
        self.intercept.copy_(sample_normal(information, precision * len(table) + 1))
        residuals -= self.intercept
        squares = residuals.square().sum(0)
        self.precision.copy_(sample_precision(squares, len(table), scale * RESIDUAL_VARIANCE))
        self.variance_scale = max(ANNEALING_RATE * scale, self.final_scale)
        torch.sub(table, residuals, out=self.mean)


class NoisePrecisionMultiplier:
    """Heteroscedastic noise: one multiplier per user or item, with a Gamma prior of mean 1."""

    def __init__(self, groups: Tensor, group_count: int) -> None:
        self.groups, self.values = groups, torch.ones(group_count, device=groups.device)
        self.shapes = NOISE_MULTIPLIER_SHAPE + groups.bincount(minlength=group_count) / 2

    def resample(self, squared_errors: Tensor, weights: Tensor) -> Tensor:
        """Sample the multipliers. Return ``weights`` with them in place of the previous ones."""
        previous = self.values.clone()
        squares = sum_by_group(weights * squared_errors, self.groups, len(previous)) / previous
        self.values.copy_(sample_gamma(self.shapes, NOISE_MULTIPLIER_SHAPE + squares / 2))
        return weights * (self.values / previous).index_select(0, self.groups)


class RandomEffects:
    """A Gaussian intercept (or slope on ``covariate``) per group, with a learned variance."""

    def __init__(self, groups: Tensor, group_count: int, covariate: Tensor | float = 1.0) -> None:
        self.groups, self.covariate = groups, covariate
        self.values = torch.zeros(group_count, device=groups.device)
        self.conditional_mean = self.values.clone()
        self.precision = self.values.new_tensor(1 / RESIDUAL_VARIANCE)

    def resample(self, residuals: Tensor, weights: Tensor) -> Tensor:
        """Sample the effects and their precision. Return the change in each rating's prediction."""
        previous, count, weights = self.values.clone(), len(self.values), weights * self.covariate
        evidence = sum_by_group(weights * self.covariate, self.groups, count)
        information = sum_by_group(weights * residuals, self.groups, count) + evidence * previous
        self.conditional_mean.copy_(information / (evidence + self.precision))
        self.values.copy_(sample_normal(information, evidence + self.precision))
        self.precision.copy_(sample_precision(self.values.square().sum(), count, RESIDUAL_VARIANCE))
        return (self.values - previous).index_select(0, self.groups) * self.covariate


class FactorBlock:
    """The parameters of all users, or of all items. A row of ``table`` is factors, then bias.

    ``rows`` and ``columns`` hold each rating's index on this side and on the other side.
    """

    def __init__(
        self, rows: Tensor, columns: Tensor, shape: Sequence[int], rank: int, features: list[Tensor]
    ) -> None:
        row_count, column_count = shape
        self.rows, self.order = rows, rows.argsort(stable=True)
        indptr = pad(rows.bincount(minlength=row_count).cumsum(0), (1, 0))
        self.pattern = CSRPattern(indptr, columns[self.order], column_count)
        self.table = 0.1 * torch.randn(row_count, rank + 1, device=rows.device)
        self.conditional_mean = self.table.clone()
        variance_scale = min(max(len(rows) / (RATINGS_PER_FACTOR * rank), MIN_VARIANCE_SCALE), 1)
        self.prior = RegressionPrior(features, self.table, variance_scale)
        self.noise_multiplier = NoisePrecisionMultiplier(rows, row_count)

    def resample(self, other_table: Tensor, targets: Tensor, weights: Tensor) -> None:
        """Sample ``table`` given ``other_table``, and then the prior given ``table``."""
        targets, weights = targets.index_select(0, self.order), weights.index_select(0, self.order)
        targets -= other_table[:, -1].contiguous().index_select(0, self.pattern.indices)
        features, prior = build_design_matrix(other_table), (self.prior.mean, self.prior.precision)
        mean, sample = sample_factors(self.pattern, features, targets, weights, *prior)
        noise = (1 - OVERRELAXATION**2) ** 0.5 * (sample - mean)
        self.table.copy_(mean + OVERRELAXATION * (self.table - mean) + noise)
        self.conditional_mean.copy_(mean)
        self.prior.resample(self.table)


class GibbsSampler:
    """The state of the Markov chain, for ``scores`` that are sorted by user.

    With ordered probit ``bounds``, the scores are latent, and sampled too (data augmentation).
    """

    def __init__(
        self,
        blocks: dict[Side, FactorBlock],
        scores: Tensor,
        bounds: Sequence[Tensor] = (),
        effects: Sequence[RandomEffects] = (),
        personal_noise: bool = False,
    ) -> None:
        self.blocks, self.scores, self.bounds = blocks, scores.clone(), bounds
        self.effects, self.personal_noise = effects, personal_noise
        self.offsets = torch.zeros_like(scores)  # the sum of each rating's random effects
        self.noise_precision = scores.new_ones(())
        self.weights = torch.ones_like(scores)  # noise_precision times each rating's multipliers

    def run_sweep(self) -> None:
        """Sample each variable in turn from its full conditional distribution."""
        for side in SIDES:
            other_table = self.blocks[OTHER_SIDE[side]].table
            self.blocks[side].resample(other_table, self.scores - self.offsets, self.weights)
        users, items = self.blocks["user"], self.blocks["item"]
        fitted = users.pattern.compute_dot_products(users.table, build_design_matrix(items.table))
        fitted += items.table[:, -1].contiguous().index_select(0, items.rows)
        for effects in self.effects:
            self.offsets += effects.resample(self.scores - fitted - self.offsets, self.weights)
        fitted += self.offsets
        if self.bounds:
            scale = self.weights.sqrt()
            low, high = ((bound - fitted) * scale for bound in self.bounds)
            torch.add(fitted, sample_truncated_normal(low, high) / scale, out=self.scores)
        self._resample_noise((self.scores - fitted).square())

    def _resample_noise(self, squared_errors: Tensor) -> None:
        multipliers = self.weights / self.noise_precision
        squares = multipliers @ squared_errors
        self.noise_precision.copy_(sample_precision(squares, len(multipliers), NOISE_VARIANCE))
        weights = multipliers * self.noise_precision
        for side in SIDES if self.personal_noise else ():
            weights = self.blocks[side].noise_multiplier.resample(squared_errors, weights)
        self.weights.copy_(weights)
