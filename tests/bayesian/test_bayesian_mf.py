"""BayesianMF on synthetic ratings, whose true parameters are known."""

from dataclasses import fields, is_dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import recutils
from recutils.models import BayesianMF
from tests.saved import DIRECTORY
from tests.saved.cases import CASES, fit_case

USER_COUNT, ITEM_COUNT, NOISE_STD = 150, 80, 0.4
_rng = np.random.default_rng(0)
USER_FACTORS, ITEM_FACTORS = (
    _rng.normal(0, 0.8, (USER_COUNT, 2)),
    _rng.normal(0, 0.8, (ITEM_COUNT, 2)),
)
TRUE_SCORES = (
    USER_FACTORS @ ITEM_FACTORS.T
    + _rng.normal(0, 0.4, (USER_COUNT, 1))
    + _rng.normal(0, 0.4, ITEM_COUNT)
)
_users, _items = np.divmod(_rng.choice(USER_COUNT * ITEM_COUNT, 7000, replace=False), ITEM_COUNT)
CONTINUOUS = pd.DataFrame({"user": _users, "item": _items, "truth": TRUE_SCORES[_users, _items]})
CONTINUOUS["rating"] = CONTINUOUS.truth + _rng.normal(0, NOISE_STD, len(CONTINUOUS))
ORDINAL = CONTINUOUS.assign(rating=1 + np.searchsorted([-1.5, -0.8, 0, 1], CONTINUOUS.rating))


def build_model(**parameters):
    return BayesianMF(**{"rank": 4, "epochs": 60, "device": "cpu"} | parameters)


def split_rows(ratings):
    return ratings.iloc[:4000], ratings.iloc[4000:]


def compute_rmse(predictions, truth):
    return np.sqrt(np.mean((predictions - np.asarray(truth)) ** 2))


def compute_coverage(model, rows, level):
    bounds = model.predict_interval(rows, level)
    return rows.rating.between(bounds.lower, bounds.upper).mean()


@pytest.fixture(scope="module")
def gaussian_model():
    return build_model().fit(split_rows(CONTINUOUS)[0])


@pytest.fixture(scope="module")
def ordinal_model():
    return build_model().fit(split_rows(ORDINAL)[0])


def test_fit_recovers_true_scores_and_noise_std(gaussian_model):
    train, test = split_rows(CONTINUOUS)
    assert compute_rmse(gaussian_model.predict(test), test.truth) < 0.55 * NOISE_STD
    noise = gaussian_model.history_.noise.iloc[30:].mean() * train.rating.std()
    assert noise == pytest.approx(NOISE_STD, rel=0.1)


def test_excess_rank_does_not_overfit(gaussian_model):
    train, test = split_rows(CONTINUOUS)
    assert -build_model(rank=24).fit(train).score(test) < -1.04 * gaussian_model.score(test)


def test_fit_does_not_overfit_pure_noise():
    train, test = split_rows(CONTINUOUS.assign(rating=CONTINUOUS.rating - CONTINUOUS.truth))
    assert -build_model().fit(train).score(test) < 1.015 * test.rating.std()


def test_ordered_probit_has_lower_rmse_than_gaussian_on_skewed_ratings():
    train, test = split_rows(
        CONTINUOUS.assign(rating=1 + np.searchsorted([-2, -1.5, -1], CONTINUOUS.rating))
    )
    ordinal, gaussian = (
        -build_model(ordinal=flag).fit(train).score(test) for flag in (True, False)
    )
    assert ordinal < 0.99 * gaussian


@pytest.mark.parametrize("level", [0.5, 0.8, 0.95])
def test_predict_interval_has_nominal_coverage(gaussian_model, level):
    assert compute_coverage(gaussian_model, split_rows(CONTINUOUS)[1], level) == pytest.approx(
        level, abs=0.04
    )


def test_ordinal_intervals_end_on_levels_and_have_nominal_coverage(ordinal_model):
    test = split_rows(ORDINAL)[1]
    assert compute_coverage(ordinal_model, test, 0.9) == pytest.approx(0.9, abs=0.04)
    bounds = ordinal_model.predict_interval(test)
    assert bounds.index.equals(test.index)
    assert ((bounds % 1 == 0) | bounds.eq(ordinal_model.predict(test), axis=0)).all(axis=None)


def test_unknown_user_intervals_are_wider_and_have_nominal_coverage(gaussian_model):
    test = split_rows(CONTINUOUS)[1]
    unknown_users = test.assign(user=-1)
    known, unknown = (
        gaussian_model.predict_interval(x).eval("upper - lower") for x in (test, unknown_users)
    )
    assert unknown.mean() > 1.5 * known.mean()
    assert compute_coverage(gaussian_model, unknown_users, 0.9) == pytest.approx(0.9, abs=0.05)


def test_predict_chances_is_calibrated_and_its_mean_is_the_prediction(ordinal_model):
    test = split_rows(ORDINAL)[1]
    probabilities = ordinal_model.predict_chances(test)
    np.testing.assert_allclose(
        probabilities @ probabilities.columns, ordinal_model.predict(test), atol=1e-4
    )
    predicted = probabilities.to_numpy().ravel()
    observed = (test.rating.to_numpy()[:, None] == probabilities.columns.to_numpy()).ravel()
    bins = pd.Series(observed - predicted).groupby(np.digitize(predicted, [0.1, 0.3, 0.5, 0.7]))
    assert bins.mean().abs().max() < 0.05


def test_personal_noise_widens_intervals_of_high_variance_users():
    is_noisy = CONTINUOUS.user % 2 == 1
    ratings = CONTINUOUS.assign(
        rating=CONTINUOUS.rating + 2 * is_noisy * (CONTINUOUS.rating - CONTINUOUS.truth)
    )
    train, test = split_rows(ratings)
    widths = build_model().fit(train).predict_interval(test).eval("upper - lower")
    assert widths[is_noisy].mean() > 1.3 * widths[~is_noisy].mean()


@pytest.mark.parametrize(
    ("fixture_name", "ratings"), [("gaussian_model", CONTINUOUS), ("ordinal_model", ORDINAL)]
)
def test_folded_in_user_matches_trained_user_with_the_same_ratings(request, fixture_name, ratings):
    model, (train, test) = request.getfixturevalue(fixture_name), split_rows(ratings)
    copies, pairs = (x.assign(user=x.user + USER_COUNT) for x in (train[train.user < 50], test))
    pairs, trained_pairs = pairs[test.user < 50], test[test.user < 50]
    before, updated = model.predict(test), model.with_history(copies)
    assert compute_rmse(updated.predict(pairs), model.predict(trained_pairs)) < 0.1
    assert compute_coverage(updated, pairs, 0.9) == pytest.approx(0.9, abs=0.04)
    np.testing.assert_array_equal(updated.predict(test), before)
    np.testing.assert_array_equal(model.predict(test), before)


def test_recommend_follows_a_folded_in_users_ratings(ordinal_model):
    order = ITEM_FACTORS[:, 0].argsort()
    for liked, disliked, sign in [(order[-3:], order[:3], 1), (order[:3], order[-3:], -1)]:
        history = pd.DataFrame(
            {"user": -1, "item": [*liked, *disliked], "rating": [5] * 3 + [1] * 3}
        )
        top = ordinal_model.with_history(history).recommend(-1, n=10)["item"]
        assert sign * ITEM_FACTORS[top, 0].mean() > 0.5
        assert not top.isin(history["item"]).any()


def test_session_effects_apply_only_within_training_sessions():
    rng = np.random.default_rng(1)
    days, day_effects = rng.integers(3, size=len(CONTINUOUS)), rng.normal(0, 0.7, (USER_COUNT, 3))
    timestamps = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, unit="D")
    dated = CONTINUOUS.assign(
        rating=CONTINUOUS.rating + day_effects[CONTINUOUS.user, days], timestamp=timestamps
    )
    train, test = split_rows(dated)
    with_time, baseline = build_model(use_time=True).fit(train), build_model().fit(train)
    assert -with_time.score(test) < -0.8 * baseline.score(test)
    later = test.assign(timestamp=pd.Timestamp("2021-01-01"))
    np.testing.assert_array_equal(
        with_time.predict(later), with_time.predict(test[["user", "item"]])
    )
    np.testing.assert_array_equal(baseline.predict(later), baseline.predict(test))


def test_side_data_lowers_rmse_of_cold_start_items():
    items = pd.DataFrame(
        {"size": ITEM_FACTORS[:, 0], "kind": np.where(ITEM_FACTORS[:, 1] > 0, "a|b", "c")}
    )
    train, cold = CONTINUOUS[CONTINUOUS["item"] >= 15], CONTINUOUS[CONTINUOUS["item"] < 15]
    with_side_data = build_model(items=items).fit(train)
    assert -with_side_data.score(cold) < -0.88 * build_model().fit(train).score(cold)
    assert set(range(15)) <= set(with_side_data.recommend(0, n=ITEM_COUNT)["item"])
    folded_in = build_model(items=items[15:]).fit(train).with_history(items=items[:15])
    assert compute_rmse(folded_in.predict(cold), with_side_data.predict(cold)) < 0.25


def test_side_data_lowers_rmse_of_cold_start_users():
    train, cold = CONTINUOUS[CONTINUOUS.user >= 30], CONTINUOUS[CONTINUOUS.user < 30]
    with_side_data = build_model(users=pd.DataFrame(USER_FACTORS)).fit(train)
    assert -with_side_data.score(cold) < -0.88 * build_model().fit(train).score(cold)


def test_implicit_features_predict_user_bias():
    """A user's bias determines which items they rate. Ratings are few and noisy."""
    rng = np.random.default_rng(2)
    users = np.repeat(np.arange(600), 4)
    items = np.concatenate([rng.choice(20, 4, replace=False) + 20 * (u % 2) for u in range(600)])
    items[3::4] = 40 + rng.integers(5, size=600)
    rows = pd.DataFrame({"user": users, "item": items, "rating": rng.normal(users % 2, 1)})
    model = build_model().fit(rows)
    new_users = pd.DataFrame({"user": [-1] * 3 + [-2] * 3, "item": [0, 1, 2, 20, 21, 22]})
    new_users["rating"] = model.predict(new_users.assign(user=-3))  # uninformative ratings
    pairs = pd.DataFrame({"user": [-1, -2], "item": 40})
    with_implicit, baseline = (
        np.diff(x.with_history(new_users).predict(pairs)).item()
        for x in (model, build_model(who_rated_what=False).fit(rows))
    )
    assert with_implicit > 0.3 > abs(baseline)


def test_unrated_reviews_predict_a_new_items_bias():
    rng = np.random.default_rng(3)
    quality = rng.normal(size=ITEM_COUNT)
    is_positive = rng.random((len(CONTINUOUS), 6)) < stats.norm.cdf(quality[_items])[:, None]
    words = np.where(is_positive, "good", "bad").astype(object) + rng.choice(
        list("abcdef"), is_positive.shape
    )
    rows = CONTINUOUS.assign(
        rating=rng.normal(quality[_items], 0.5), text=list(map(" ".join, words))
    )
    train, new = rows[rows["item"] >= 15], rows[rows["item"] < 15]
    model = build_model().fit(train).with_history(new[["user", "item", "text"]])
    predictions = model.predict(pd.DataFrame({"user": 0, "item": range(15)}))
    assert np.corrcoef(predictions, quality[:15])[0, 1] > 0.9


@pytest.mark.parametrize("is_listed", [False, True])
def test_unseen_items_in_a_long_tail_are_not_overrated(is_listed):
    """Quality rises with popularity, so an item without training ratings is a poor one."""
    rng = np.random.default_rng(4)
    items = (1500 ** rng.random(9000)).astype(int)
    rows = pd.DataFrame({"user": rng.integers(100, size=9000), "item": items})
    rows = rows.assign(rating=rng.normal(-0.3 * np.log(items), 1)).drop_duplicates(["user", "item"])
    train, test = split_rows(rows.sample(frac=1, random_state=0))
    test = test[~test["item"].isin(train["item"])]
    catalog = pd.DataFrame(index=range(1500)).rename_axis("item") if is_listed else None
    errors = build_model(items=catalog).fit(train).predict(test) - test.rating
    assert abs(errors.mean()) < 0.25  # the item of the average rating is 0.5 better


def test_valid_calibrates_unseen_items_unless_it_is_tiny(gaussian_model):
    train, test = split_rows(CONTINUOUS)
    unseen = test.assign(item=-1 - test["item"], rating=test.rating - 1)
    calibrated, barely = (build_model().fit(train, valid=unseen[:n]) for n in (500, 1))
    assert (calibrated.predict(unseen) - unseen.rating).mean() == pytest.approx(0, abs=0.15)
    assert np.abs(barely.predict(unseen) - gaussian_model.predict(unseen)).max() < 0.15
    np.testing.assert_array_equal(calibrated.predict(test), gaussian_model.predict(test))


def test_ordinal_interval_of_an_unknown_user_has_at_least_the_requested_mass(ordinal_model):
    pairs = pd.DataFrame({"user": -1, "item": range(ITEM_COUNT)})
    chances, bounds = ordinal_model.predict_chances(pairs), ordinal_model.predict_interval(pairs)
    masses = sum(chances[x] * (bounds.lower <= x) * (x <= bounds.upper) for x in chances)
    assert masses.min() >= 0.9


def test_valid_is_recorded_in_history_and_does_not_change_predictions(ordinal_model):
    train, test = split_rows(ORDINAL)
    validated = build_model().fit(train, valid=test)
    np.testing.assert_array_equal(validated.predict(test), ordinal_model.predict(test))
    assert validated.history_.valid_rmse.iloc[-1] == pytest.approx(
        -ordinal_model.score(test), abs=1e-4
    )


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({"use_time": True}, ValueError, "timestamp"),
        ({"items": [1, 2]}, TypeError, "DataFrame"),
        ({"items": pd.DataFrame({"item": [0, 1]})}, ValueError, "set_index"),
        ({"users": pd.DataFrame({"age": [30, 40]}, index=[1, 1])}, ValueError, "two rows"),
    ],
)
def test_fit_rejects_invalid_parameters(parameters, error, message):
    with pytest.raises(error, match=message):
        build_model(**parameters).fit(ORDINAL)


def test_prediction_methods_reject_invalid_calls(gaussian_model):
    with pytest.raises(ValueError, match="between 0 and 1"):
        gaussian_model.predict_interval(CONTINUOUS, level=90)
    with pytest.raises(ValueError, match="predict_interval"):
        gaussian_model.predict_chances(CONTINUOUS)


def test_prior_does_not_extrapolate_to_a_very_short_history():
    """User bias grows with log count, and all counts are high. A count of 0 or 1 gets the mean."""
    train = split_rows(CONTINUOUS)[0]
    log_counts = np.log(train.groupby("user").rating.transform("size"))
    train = train.assign(rating=train.rating + 3 * log_counts)
    model, catalog = build_model().fit(train), pd.DataFrame({"user": -1, "item": range(ITEM_COUNT)})
    assert model.predict(catalog).mean() == pytest.approx(train.rating.mean(), abs=0.25)
    single_rating = catalog[:1].assign(rating=model.predict(catalog[:1]))
    updated = model.with_history(single_rating)
    assert updated.predict(catalog).mean() == pytest.approx(train.rating.mean(), abs=0.25)


def describe_structure(value):
    """The nested types, keys, dtypes and shapes of ``value``."""
    if is_dataclass(value):
        return type(value), [describe_structure(getattr(value, x.name)) for x in fields(value)]
    if isinstance(value, dict):
        return {key: describe_structure(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), list(map(describe_structure, value))
    return (value.dtype, value.shape) if isinstance(value, np.ndarray) else type(value)


@pytest.mark.parametrize("case", [case for case in CASES if case.startswith("BayesianMF")])
def test_migrated_format_1_model_has_the_structure_of_a_new_fit(case):
    expected = vars(fit_case(case))
    migrated = vars(recutils.load_model(DIRECTORY / f"{case}-1.model"))
    # Format 1 stored no validation pairs, and timestamps only for a model that reads them.
    expected["valid_pairs_"] = None
    if not (expected["use_time"] or expected["uses_text_"]):
        expected["interactions_"] = replace(expected["interactions_"], timestamps=None)
    # Its text features, and so its priors, have other shapes. It has no ensemble.
    for name in ("ensemble_", *expected["uses_text_"] * ("review_features_", "posteriors_")):
        assert type(migrated.pop(name)) is type(expected.pop(name))
    assert describe_structure(migrated) == describe_structure(expected)
