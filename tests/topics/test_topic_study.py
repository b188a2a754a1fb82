"""The DeepFM chapter's experiments, on simulated reviews in Yelp's archive format."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import recutils
from recutils.book.studies import topic as study
from recutils.data import simulate_reviews
from recutils.models import Biases, DeepFM, GlobalMean
from tests.yelp_archive import write_yelp_download


@pytest.fixture(scope="module")
def ratings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("download")
    write_yelp_download(directory, simulate_reviews(n_users=250, n_items=60, n_ratings=900))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECUTILS_DATA", str(directory))
        patch.setenv("RECUTILS_CACHE", str(directory / "cache"))
        return recutils.load_dataset("yelp-medical").ratings


@pytest.mark.slow
def test_comparison_runs_on_yelp_archive(ratings):
    runs = study.run_comparisons(partial(study.build_models, device="cpu"), ratings, [0])
    table = study.tabulate_claims(runs).set_index(["protocol", "history", "minus", "model"])
    assert np.isfinite(table).all(axis=None)
    assert table.loc[("as published", "all", "Biases", "TF-IDF ridge"), "high"] < 0
    leaky = {
        protocol: [name for name, label in splits[0].labels.items() if label != name]
        for protocol, splits in runs.items()
    }
    assert leaky["as published"] == ["RNN", "Wide & Deep", *study.FEATURES, "TF-IDF ridge"]
    assert leaky["as deployable"] == []


def test_tabulate_differences_matches_multi_split_compare(ratings):
    models = {"Biases": Biases(), "Mean": GlobalMean()}
    runs = study.run_comparisons(lambda target_review: models, ratings, [0, 1])
    table = study.tabulate_differences(runs, ["Biases"], ["all", "0–1"]).query("model == 'Mean'")
    reference = recutils.compare(models, ratings, seeds=2, sizes=study.SPLIT_SIZES)
    cold_start = reference.by_history("user", edges=[0, 2]).iloc[1]
    for row, expected in enumerate([reference.loc["Mean"], cold_start]):
        np.testing.assert_allclose(
            table[["rmse", "value", "low", "high"]].iloc[row],
            expected[["rmse", "difference", "low", "high"]].astype(float),
        )


@pytest.mark.slow
def test_run_sweep_and_run_repeats_match_separate_fits(ratings):
    train, valid, test = recutils.split(ratings, 3, sizes=study.SPLIT_SIZES)

    def compute_rmse(**parameters):
        model = DeepFM(("lda",), target_review=True, device="cpu", **parameters)
        return -model.fit(train, valid=valid).score(test)

    sweep = study.run_sweep(ratings, "n_topics", [2, 20], [3], "cpu").set_index(
        ["protocol", "size"]
    )
    difference = compute_rmse(n_topics=2, random_state=3) - compute_rmse(random_state=3)
    assert sweep.loc[("as published", 2), "value"] == pytest.approx(difference)
    repeated = study.run_repeats(ratings, [3, 4], "cpu").set_index(["model", "seed"])
    expected = compute_rmse(epochs=8, patience=None, random_state=4)
    assert repeated.loc[("LDA", 4), "rmse"] == pytest.approx(expected)


def test_tfidf_ridge_detects_word_order_only_with_bigrams():
    texts, targets = ["good not bad", "bad not good"] * 20, [5, 1] * 20
    rows = pd.DataFrame({"user": range(40), "item": 0, "rating": targets, "text": texts})
    for max_ngram, expected in ((1, 0), (2, 4)):
        first, second = study.TfidfRidge(max_ngram).fit(rows).predict(rows[:2])
        assert first - second == pytest.approx(expected, abs=0.3)
