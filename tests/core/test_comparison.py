import copy
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import recutils
from recutils.evaluation import estimate, mae, mse, rmse
from recutils.models import MF, Biases, GlobalMean
from recutils.models.base import InputSpec
from tests.small import RATINGS, TEST, TRAIN

MODELS = {"Mean": GlobalMean(), "Biases": Biases(), "MF": MF(2)}


@pytest.fixture(scope="module")
def results():
    return recutils.compare(MODELS, RATINGS, seeds=[3, 4])


def test_metrics_match_known_values():
    ratings, predictions = [1, 2, 5], [1, 2, 2]
    assert (mse(ratings, predictions), mae(ratings, predictions)) == (3, 1)
    assert rmse(ratings, predictions) == pytest.approx(3**0.5)
    with pytest.raises(ValueError, match="predictions"):
        mse(ratings, [[1], [2], [2]])


def test_compare_matches_separate_fits(results):
    scores = []
    for seed in (3, 4):
        train, valid, test = recutils.split(RATINGS, seed=seed)
        predicted = MF(2, random_state=seed).fit(train, valid=valid).predict(test)
        scores.append([metric(test.rating, predicted) for metric in (rmse, mse, mae)])
    np.testing.assert_allclose(results.loc["MF", ["rmse", "mse", "mae"]], np.mean(scores, axis=0))
    np.testing.assert_allclose(results.difference, results.rmse - results.rmse["Biases"])
    assert results.low["Mean"] > 0
    assert (results.fit_seconds > 0).all()
    assert not hasattr(MODELS["MF"], "interactions_")


def test_estimate_has_nominal_coverage_with_user_correlated_errors():
    rng, users, covered = np.random.default_rng(0), np.repeat(np.arange(150), 10), []
    for _ in range(400):
        errors = rng.normal(size=1500)
        other_errors = errors + rng.normal(size=150)[users]  # so its true MSE is 2
        interval = estimate(errors, users, minus=other_errors)
        covered.append(interval.low < 1 - 2**0.5 < interval.high)
    assert 0.91 < np.mean(covered) < 0.98


def test_estimate_is_unchanged_by_duplicate_splits():
    errors, users = np.random.default_rng(0).normal(size=200), np.arange(200) // 4
    repeated = estimate(np.tile(errors, 3), np.tile(users, 3), splits=np.repeat([0, 1, 2], 200))
    assert repeated == pytest.approx(estimate(errors, users))


def test_by_history_includes_cold_start_rows():
    test = pd.concat([TEST, TEST.head(3).assign(user=999)])
    results = recutils.compare(MODELS, splits=[(TRAIN, test)])
    lengths = test.user.map(TRAIN.user.value_counts()).fillna(0)
    table = results.by_history("user", edges=[1, 10]).query("model == 'Mean'")
    assert table.rows.tolist() == [3, lengths.between(1, 9).sum(), (lengths >= 10).sum()]
    assert table.history.iloc[0] == "0"
    assert table.rmse.iloc[0] == pytest.approx(rmse(TEST.rating[:3], TRAIN.rating.mean()))


def test_plots_match_table_values(results):
    plotted = [line.get_xdata()[0] for line in results.plot().lines[:3]]
    np.testing.assert_allclose(plotted, results.difference)
    legend = results.plot_history("item").get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["Mean", "MF"]
    plt.close("all")


@pytest.mark.parametrize(
    "derive",
    [
        lambda table: table.sort_values("rmse"),
        lambda table: table.loc[["MF", "Mean"]],
        lambda table: table.head(2),
        lambda table: table.query("difference != 0"),
        lambda table: table.round(2),
        lambda table: table.drop("Biases"),
        lambda table: table.drop(columns="rmse"),
        lambda table: table.assign(note="").copy(),
        copy.deepcopy,
        lambda table: pickle.loads(pickle.dumps(table.iloc[::-1])),
    ],
)
def test_derived_tables_keep_plots_and_intervals(results, derive):
    table = derive(results)
    plotted = [line.get_xdata()[0] for line in table.plot().lines[:-1]]
    np.testing.assert_allclose(plotted, table.difference)
    assert table.interval("MF", "Biases") == results.interval("MF", "Biases")
    history = results.by_history()
    expected = history[history.model.isin(table.index)].reset_index(drop=True)
    pd.testing.assert_frame_equal(table.by_history(), expected)
    legend = table.plot_history().get_legend()
    assert {text.get_text() for text in legend.get_texts()} == set(table.index) - {"Biases"}
    plt.close("all")


@pytest.mark.parametrize(
    "derive",
    [
        lambda table: table[["rmse", "mae"]],
        lambda table: table.drop(columns="low"),
        lambda table: table.T,
        lambda table: table.describe(),
        lambda table: pd.concat([table, table]),
    ],
)
def test_tables_without_intervals_or_models_are_plain_dataframes(results, derive):
    table = derive(results)
    assert type(table) is pd.DataFrame
    pd.testing.assert_frame_equal(table, derive(pd.DataFrame(results)))


def test_reset_index_uses_pandas_plot_and_keeps_all_models(results):
    table = results.reset_index()
    assert [line.get_label() for line in table.plot().lines] == list(results.columns)
    pd.testing.assert_frame_equal(table.by_history(), results.by_history())
    plt.close("all")


def test_pandas_plots_remain_available(results):
    table = results.sort_values("rmse")
    for ax in (table.plot.bar(y="mae"), table.plot(kind="bar", y="mae")):
        np.testing.assert_allclose([bar.get_height() for bar in ax.patches], table.mae)
    plt.close("all")


def test_custom_splits_and_by_history_give_same_interval(results):
    splits = [recutils.split(RATINGS, seed=seed) for seed in (3, 4)]
    custom = recutils.compare({name: MODELS[name] for name in ("Mean", "Biases")}, splits=splits)
    assert custom.test_train_ratio == 1 / 8
    assert custom.interval("Mean", "Biases") == pytest.approx(results.interval("Mean", "Biases"))
    in_mse = recutils.compare(MODELS, splits=splits, metric="mse")
    columns = ["difference", "low", "high"]
    np.testing.assert_allclose(in_mse.by_history(edges=[0])[columns], in_mse[columns])


def test_compare_labels_leaky_model():
    class LeakyMean(GlobalMean):
        def get_input_spec(self):
            return InputSpec(target_review="always")

    results = recutils.compare({"Mean": GlobalMean(), "Leaky": LeakyMean()}, RATINGS, seeds=1)
    assert list(results.index) == ["Mean", "Leaky (reads the target review)"]
    assert results.interval("Leaky", "Mean").value == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"baseline": "SVD"}, "not among the models"),
        ({"metric": "r2"}, "metric must be"),
        ({"seeds": 0}, "at least one"),
        ({"splits": [(TRAIN, TEST)]}, "not both"),
    ],
)
def test_compare_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        recutils.compare(MODELS, RATINGS, **arguments)
