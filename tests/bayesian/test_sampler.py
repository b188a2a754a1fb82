"""Each part of the sampler, against a posterior that is known in closed form."""

import numpy as np
import pytest
import torch
from scipy import stats

from recutils.core.interactions import SIDES
from recutils.models.bayesian_mf.likelihood import (
    compute_truncated_normal_moments,
    sample_truncated_normal,
)
from recutils.models.bayesian_mf.sampler import (
    FactorBlock,
    GibbsSampler,
    NoisePrecisionMultiplier,
    RandomEffects,
    RegressionPrior,
    sample_factors,
    sample_precision,
)
from recutils.nn.als import CSRPattern
from recutils.nn.devices import fork_seeded_rng

COPY_COUNT = 20_000  # entities with the same ratings, so that one step gives independent samples


@pytest.fixture(autouse=True)
def seed_rng():
    with fork_seeded_rng(0, torch.device("cpu")):
        yield


def build_repeated_pairs(rating_count):
    return torch.arange(COPY_COUNT).repeat_interleave(rating_count), torch.arange(
        rating_count
    ).repeat(COPY_COUNT)


def compute_posterior(features, targets, weights, mean, precision):
    """The posterior mean and covariance of Bayesian linear regression."""
    covariance = torch.linalg.inv(features.T * weights @ features + precision.diag())
    return covariance @ (features.T @ (weights * targets) + precision * mean), covariance


def assert_sampled_from(samples, mean, covariance):
    whitened = torch.linalg.solve(torch.linalg.cholesky(covariance), (samples - mean).T)
    np.testing.assert_allclose(whitened.mean(1), 0, atol=0.04)
    np.testing.assert_allclose(whitened.cov(), np.eye(len(mean)), atol=0.05)


def test_sample_factors_matches_bayesian_linear_regression():
    features, targets, weights = torch.randn(5, 3), torch.randn(5), 0.5 + 3 * torch.rand(5)
    mean, precision = torch.tensor([1.0, -1, 0.5]), torch.tensor([0.5, 2, 4])
    ratings = CSRPattern(5 * torch.arange(COPY_COUNT + 1), build_repeated_pairs(5)[1], 5)
    observations = targets.repeat(COPY_COUNT), weights.repeat(COPY_COUNT)
    posterior_means, samples = sample_factors(
        ratings, features, *observations, mean.expand(COPY_COUNT, 3), precision
    )
    expected = compute_posterior(features, targets, weights, mean, precision)
    np.testing.assert_allclose(posterior_means[-1], expected[0], atol=1e-5)
    assert_sampled_from(samples, *expected)


def freeze_prior(block, mean, precision):
    block.prior.mean, block.prior.precision = mean.expand_as(block.table), precision
    block.prior.resample = lambda table: None


def test_overrelaxation_preserves_the_conditional_distribution():
    other_table, targets, weights = torch.randn(4, 3), torch.randn(4), 0.5 + 3 * torch.rand(4)
    mean, precision = torch.tensor([1.0, -1, 0.5]), torch.tensor([0.5, 2, 4])
    block = FactorBlock(*build_repeated_pairs(4), (COPY_COUNT, 4), 2, [])
    freeze_prior(block, mean, precision)
    for _ in range(40):
        block.resample(other_table, targets.repeat(COPY_COUNT), weights.repeat(COPY_COUNT))
    features = torch.column_stack([other_table[:, :2], torch.ones(4)])
    expected = compute_posterior(features, targets - other_table[:, 2], weights, mean, precision)
    assert_sampled_from(block.table, *expected)


def test_gibbs_sampler_converges_to_the_joint_posterior_of_biases():
    """Independent copies of two users and two items, with factors fixed at zero."""
    pairs, scores = torch.tensor([[0, 0], [0, 1], [1, 1]]), torch.tensor([1.5, -0.5, 0.8])
    users, items = (2 * torch.arange(COPY_COUNT)[:, None, None] + pairs).flatten(0, 1).T
    blocks = [
        FactorBlock(*indices, (2 * COPY_COUNT,) * 2, 1, [])
        for indices in [(users, items), (items, users)]
    ]
    for block, precision in zip(blocks, [1.0, 3.0], strict=True):
        freeze_prior(block, torch.zeros(2), torch.tensor([1e8, precision]))
    sampler = GibbsSampler(dict(zip(SIDES, blocks, strict=True)), scores.repeat(COPY_COUNT))
    weights = torch.full((3,), 2.0)
    for _ in range(40):
        sampler.weights = weights.repeat(COPY_COUNT)
        sampler.run_sweep()
    design = torch.cat([torch.eye(2)[indices] for indices in pairs.T], dim=1)
    expected = compute_posterior(
        design, scores, weights, torch.zeros(4), torch.tensor([1.0, 1, 3, 3])
    )
    assert_sampled_from(
        torch.cat([block.table[:, 1].view(-1, 2) for block in blocks], dim=1), *expected
    )


@pytest.mark.parametrize(("low", "high"), [(-1, 0.5), (0.2, 0.4), (-1e3, -6), (7, 1e3), (-2, 1e3)])
def test_truncated_normal_samples_and_moments_match_scipy(low, high):
    expected, bounds = (
        stats.truncnorm(low, high),
        torch.tensor([[low], [high]], dtype=torch.float32),
    )
    assert (
        stats.kstest(sample_truncated_normal(*bounds.expand(2, COPY_COUNT)), expected.cdf).statistic
        < 0.015
    )
    np.testing.assert_allclose(
        torch.cat(compute_truncated_normal_moments(*bounds)), expected.stats(), atol=2e-3
    )


def test_sample_truncated_normal_is_finite_in_the_far_tails():
    samples = sample_truncated_normal(torch.tensor([40.0, -1e3]), torch.tensor([41.0, -60]))
    assert samples.isfinite().all() and samples[0] > 10 and samples[1] < -10


def test_sample_precision_matches_its_gamma_posterior():
    samples = sample_precision(torch.full((COPY_COUNT,), 7.0), count=10, prior_variance=0.5)
    assert stats.kstest(samples, stats.gamma(6, scale=1 / 4).cdf).statistic < 0.015


def test_noise_precision_multiplier_matches_its_gamma_posterior():
    multiplier = NoisePrecisionMultiplier(build_repeated_pairs(2)[0], COPY_COUNT)
    squares, weights = torch.tensor([1.0, 5]).repeat(COPY_COUNT), torch.full((2 * COPY_COUNT,), 2.0)
    for _ in range(2):  # the second sample must divide out the first one's multipliers
        weights = multiplier.resample(squares, weights)
    assert stats.kstest(multiplier.values, stats.gamma(9, scale=1 / 14).cdf).statistic < 0.015
    np.testing.assert_allclose(weights, 2 * multiplier.values[multiplier.groups], rtol=1e-5)


def test_random_effects_match_their_gaussian_posterior():
    covariate, residuals, weights = torch.tensor([[1.0, 2], [1, 0.5], [3, 1]]).repeat(1, COPY_COUNT)
    effects = RandomEffects(build_repeated_pairs(2)[0], COPY_COUNT, covariate)
    for _ in range(2):
        effects.precision = torch.tensor(2.0)
        residuals = residuals - effects.resample(residuals, weights)
    assert stats.kstest(effects.values, stats.norm(4 / 9, 1 / 3).cdf).statistic < 0.015


def test_regression_prior_recovers_weights_and_shrinks_irrelevant_features():
    columns = torch.randn(2000, 40)
    columns = torch.linalg.qr(columns - columns.mean(0)).Q * 2000**0.5
    slopes = torch.tensor([[0.5], [-0.3]])
    table = 1 + columns[:, :2] @ slopes + 0.2 * torch.randn(2000, 1)
    prior = RegressionPrior([columns[:, :2], columns[:, 2:]], table)
    for _ in range(30):
        prior.resample(table)
    np.testing.assert_allclose(prior.weights[0], slopes, atol=0.03)
    assert prior.intercept.item() == pytest.approx(1, abs=0.03)
    assert prior.precision.item() == pytest.approx(25, rel=0.15)
    assert prior.weight_precisions[1] > 30 * prior.weight_precisions[0]
