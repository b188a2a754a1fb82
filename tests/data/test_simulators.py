import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from recutils.data import load_dataset, simulate_movies, simulate_reviews


@pytest.mark.parametrize("simulate", [simulate_movies, simulate_reviews])
def test_simulator_respects_sizes_seed_and_rating_scale(simulate):
    ratings = simulate(40, 30, 900, min_history=12, seed=1).ratings
    assert len(ratings.drop_duplicates(["user", "item"])) == 900
    assert ratings["user"].value_counts().min() >= 12
    assert set(ratings["rating"]) <= {1, 2, 3, 4, 5}
    assert ratings.equals(simulate(40, 30, 900, min_history=12, seed=1).ratings)
    assert not ratings.equals(simulate(40, 30, 900, min_history=12, seed=2).ratings)
    assert len(simulate(3, 4, 12, min_history=1).ratings) == 12
    with pytest.raises(ValueError, match="n_ratings must be"):
        simulate(3, 4, 13, min_history=1)


def test_simulated_movies_have_long_tail_genres_and_folds():
    data = load_dataset("simulated-movies")
    user_counts, item_counts = (data.ratings[column].value_counts() for column in ("user", "item"))
    assert user_counts.min() >= 20 and (user_counts >= 100).sum() >= 60
    assert item_counts.max() > 3 * item_counts.median()
    assert data.items["genres"].str.get_dummies().shape[1] == 19
    assert data.items["title"].is_unique
    assert sorted(pd.concat([test for _, test in data.folds]).index) == list(range(25_000))
    assert all(sorted([*a.index, *b.index]) == list(range(25_000)) for a, b in data.folds)


@pytest.mark.parametrize("simulate", [simulate_movies, simulate_reviews])
def test_ground_truth_reconstructs_scores(simulate):
    data = simulate(rounded=False, noise=0.3)
    truth, users, items = data.truth, data.ratings["user"], data.ratings["item"]
    score = truth.mean + truth.user_bias[users].to_numpy() + truth.item_bias[items].to_numpy()
    score += (
        (truth.user_factors @ truth.item_factors.T)
        .stack()[list(zip(users, items, strict=True))]
        .to_numpy()
    )
    if truth.genre_tastes is not None:
        flags = data.items["genres"].str.get_dummies()[truth.genre_tastes.columns]
        preferences = truth.genre_tastes.loc[users].to_numpy() * flags.loc[items].to_numpy()
        score += (
            preferences.sum(axis=1) / flags.loc[items].sum(axis=1).to_numpy()
            + truth.mood.to_numpy()
        )
    np.testing.assert_allclose(truth.score, score)
    assert (data.ratings["rating"] - score).std() == pytest.approx(0.3, rel=0.05)


def test_zero_signals_give_constant_score():
    signals = dict.fromkeys(["bias_signal", "factor_signal", "genre_signal", "mood_signal"], 0)
    assert simulate_movies(**signals).truth.score.nunique() == 1


@pytest.mark.parametrize("side", ["user", "item"])
@pytest.mark.parametrize(("signal", "low", "high"), [(1, 0.15, 1), (0, -0.08, 0.08)])
def test_text_signal_controls_correlation_of_other_reviews_with_rating(side, signal, low, high):
    ratings = simulate_reviews(text_signal=signal).ratings
    positive_counts = ratings["text"].str.count(
        r"(?:was|were|am|is) (?:great|good|superb|relaxed|modern)"
    )
    groups = positive_counts.groupby(ratings[side])
    leave_one_out_means = (groups.transform("sum") - positive_counts) / (
        groups.transform("size") - 1
    )
    assert low < leave_one_out_means.corr(ratings["rating"]) < high


def test_word_counts_match_ground_truth_topics():
    data = simulate_reviews()
    topics, shares = data.truth.topics, data.truth.topic_shares
    counts = CountVectorizer(vocabulary=topics.columns).transform(data.ratings["text"]).toarray()
    observed = counts / counts.sum(axis=1, keepdims=True)
    # Least squares, from the shares to the words, recovers the topics.
    np.testing.assert_allclose(np.linalg.lstsq(shares, observed)[0], topics, atol=0.03)
    assert data.ratings["text"].str.contains("not good").any()


def test_word_vectors_cover_vocabulary_and_cluster_by_topic(tmp_path, monkeypatch):
    monkeypatch.setenv("RECUTILS_CACHE", str(tmp_path))
    data = simulate_reviews()
    vectors = pd.read_csv(data.truth.word_vectors_path(), sep=" ", header=None, index_col=0)
    assert vectors.shape[1] == 50
    assert set(data.ratings["text"].str.lower().str.findall("[a-z]+").explode()) <= {*vectors.index}
    nearest = (vectors @ vectors.loc["dentist"]).nlargest(10).index
    assert (data.truth.topics.loc["dental", nearest] > 0).all()


def test_simulate_reviews_is_reproducible_across_processes_without_torch():
    code = (
        "import sys, recutils; print(recutils.load_dataset('simulated-reviews').ratings.text[9]);"
        "assert 'torch' not in sys.modules"
    )
    stdout = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert stdout.decode().strip() == simulate_reviews().ratings["text"][9]
