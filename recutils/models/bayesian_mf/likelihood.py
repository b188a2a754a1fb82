"""The ordered probit likelihood: a rating gives the interval that holds a latent Gaussian score."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from recutils.core.serialization import serializable

MAX_LEVELS = 21
BISECTION_STEPS = 24
INFINITE_BOUND = 1e3  # replaces ±infinity in the lowest and the highest level's bounds
MAX_Z_SCORE = 12.0  # a normal tail probability beyond this underflows in single precision


@serializable("ordered_probit")
@dataclass(frozen=True, eq=False)
class OrderedProbit:
    """The distinct ratings, and the thresholds that separate them on the latent scale."""

    levels: np.ndarray
    thresholds: np.ndarray  # standard normal quantiles of the levels' cumulative frequencies

    @classmethod
    def from_ratings(cls, ratings: np.ndarray) -> "OrderedProbit | None":
        """Return ``None`` unless ``ratings`` has 2 to ``MAX_LEVELS`` distinct values."""
        levels, counts = np.unique(ratings, return_counts=True)
        if not 2 <= len(levels) <= MAX_LEVELS:
            return None
        return cls(levels, ndtri(counts.cumsum()[:-1] / len(ratings)))

    def get_bounds(self, ratings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the thresholds below and above each rating's nearest level."""
        indices = np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, ratings)
        bounds = np.r_[-INFINITE_BOUND, self.thresholds, INFINITE_BOUND]
        return bounds[indices], bounds[indices + 1]

    def compute_probabilities(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """Return a (rows, levels) array, for latent scores with this ``mean`` and ``std``."""
        return np.diff(ndtr((self.thresholds - mean[:, None]) / std[:, None]), prepend=0, append=1)

    def compute_expected_ratings(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """Return the lowest level plus Σ step × P(score > threshold)."""
        steps = zip(np.diff(self.levels), self.thresholds, strict=True)
        return self.levels[0] + sum(step * ndtr((mean - bound) / std) for step, bound in steps)

    def find_latent_means(self, ratings: np.ndarray, std: np.ndarray) -> np.ndarray:
        """Invert ``compute_expected_ratings``, by bisection."""
        means, step = np.zeros(len(ratings)), np.abs(self.thresholds).max() + 6 * std
        for _ in range(BISECTION_STEPS):
            step = step / 2
            means += np.where(self.compute_expected_ratings(means, std) < ratings, step, -step)
        return means

    def compute_interval(
        self, mean: np.ndarray, std: np.ndarray, mass: float, is_outward: np.ndarray
    ) -> list[np.ndarray]:
        """Return the ends of the range around the median whose probability is nearest ``mass``.

        Where ``is_outward``, the probability is at least ``mass``.
        """
        pmf = self.compute_probabilities(mean, std)
        order = np.abs(pmf.cumsum(axis=1) - pmf / 2 - 0.5).argsort(axis=1, kind="stable")
        excess = np.take_along_axis(pmf, order, axis=1).cumsum(axis=1) - mass
        last = np.where(is_outward, (excess[:, :-1] < 0).sum(axis=1), np.abs(excess).argmin(axis=1))
        ends = (extreme.accumulate(order, axis=1) for extreme in (np.minimum, np.maximum))
        return [self.levels[end[np.arange(len(last)), last]] for end in ends]


def compute_normal_cdf(z: Tensor) -> Tensor:
    return torch.erfc(z * -math.sqrt(0.5)) / 2  # erfc stays accurate far into the lower tail


def compute_normal_pdf(z: Tensor) -> Tensor:
    return (z.square() / -2).exp() / math.sqrt(2 * math.pi)


def sample_truncated_normal(low: Tensor, high: Tensor) -> Tensor:
    """Sample standard normals truncated to [``low``, ``high``], by inverse transform sampling."""
    low, high, sign = _reflect_to_lower_tail(low, high)
    uniform = torch.lerp(compute_normal_cdf(low), compute_normal_cdf(high), torch.rand_like(low))
    return torch.special.ndtri(uniform).clamp(low, high) * sign


def compute_truncated_normal_moments(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance of standard normals truncated to [``low``, ``high``]."""
    low, high, sign = _reflect_to_lower_tail(low, high)
    mass = compute_normal_cdf(high) - compute_normal_cdf(low)
    pdf_low, pdf_high = compute_normal_pdf(low) / mass, compute_normal_pdf(high) / mass
    mean = pdf_low - pdf_high
    return mean * sign, 1 + low * pdf_low - high * pdf_high - mean.square()


def linearize_probit(
    fitted: Tensor, low: Tensor, high: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the targets and weights of a step of iteratively reweighted least squares (IRLS)."""
    scale = weights.sqrt()
    low, high = (low - fitted) * scale, (high - fitted) * scale
    gradient, variance = compute_truncated_normal_moments(low, high)
    curvature = (1 - variance).clamp(0.01, 1)
    return fitted + gradient / curvature / scale, weights * curvature


def _reflect_to_lower_tail(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Negate each interval whose midpoint is positive. Also return the sign that undoes that."""
    sign = torch.ones_like(low).copysign(-(low + high))
    low, high = torch.minimum(low, -high), torch.minimum(high, -low)
    return low.clamp(min=-MAX_Z_SCORE - 1), high.clamp(-MAX_Z_SCORE, MAX_Z_SCORE), sign
