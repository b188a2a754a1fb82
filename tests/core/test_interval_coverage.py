"""Coverage and width of the confidence intervals, over many independent simulated data sets."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import recutils
from recutils.evaluation import estimate
from recutils.models import Biases, GlobalMean

MODELS = {"Mean": GlobalMean(), "Biases": Biases(), "Untuned": Biases(5.0, 5.0)}


def simulate_ratings(rng, user_count, item_biases, history_length=20):
    users = np.repeat(np.arange(user_count), history_length)
    items = rng.random((user_count, len(item_biases))).argsort()[:, :history_length].ravel()
    scores = 3.5 + rng.normal(0, 0.4, user_count)[users] + item_biases[items]
    return pd.DataFrame({"user": users, "item": items, "rating": rng.normal(scores, 0.8)})


def collect_intervals(datasets):
    """Return value, low and high, each (data sets, 3): two differences and one model's RMSE."""
    pairs = [("Mean", "Biases"), ("Untuned", "Biases"), ("Biases", None)]
    runs = (recutils.compare(MODELS, ratings) for ratings in datasets)
    return np.moveaxis([[results.interval(*pair) for pair in pairs] for results in runs], -1, 0)


@pytest.mark.parametrize("user_count", [30, 100])
@pytest.mark.slow
def test_coverage_exceeds_90_percent_with_few_users(user_count):
    rng = np.random.default_rng(0)
    datasets = (simulate_ratings(rng, user_count, rng.normal(0, 0.4, 40)) for _ in range(120))
    value, low, high = collect_intervals(datasets)
    expected = value.mean(axis=0)
    coverage = ((low < expected) & (expected < high)).mean(axis=0)
    assert coverage.min() > 0.9, coverage


@pytest.mark.slow
def test_width_is_near_ideal_with_500_users():
    rng = np.random.default_rng(0)
    item_biases = rng.normal(0, 0.4, 150)
    value, low, high = collect_intervals(simulate_ratings(rng, 500, item_biases) for _ in range(50))
    relative_width = (high - low).mean(axis=0) / (3.92 * value.std(axis=0, ddof=1))
    assert relative_width.max() < 1.5, relative_width


def test_coverage_includes_noise_that_all_users_of_a_fit_share():
    rng, covered = np.random.default_rng(0), []
    users, splits = np.tile(np.arange(500), 5), np.repeat(np.arange(5), 500)
    for _ in range(300):
        errors = np.tile(rng.normal(size=500), 5)
        first, second = (errors * rng.normal(1, 0.05, 5)[splits] for _ in range(2))
        interval = estimate(first, users, minus=second, splits=splits)
        covered.append(interval.low < 0 < interval.high)
    assert 0.91 < np.mean(covered) < 0.99


@pytest.mark.parametrize(("ratio", "variance_factor"), [(0, 1), (0.25, 1.25), (1, 2), (8, 2)])
def test_training_variance_follows_nadeau_and_bengio(ratio, variance_factor):
    errors = np.tile([1.0, 3.0], 500)
    interval = estimate(errors, np.arange(1000), metric="mae", test_train_ratio=ratio)
    expected = stats.t.ppf(0.975, 999) * stats.sem(errors) * variance_factor**0.5
    assert interval.high - interval.value == pytest.approx(expected, rel=1e-3)


def test_dominant_user_gives_about_one_degree_of_freedom():
    errors = np.r_[100.0, np.ones(999)]
    interval = estimate(errors, np.arange(1000), metric="mae")
    expected = stats.t.ppf(0.975, 1) * stats.sem(errors)
    assert interval.high - interval.value == pytest.approx(expected, rel=0.01)
