"""The neighborhood terms against a dense reference, and the ensemble on planted content."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from recutils.models import BayesianMF, Biases
from recutils.models.bayesian_mf import neighbors

USER_COUNT, ARTIST_COUNT, ALBUM_COUNT = 250, 60, 12


def generate_reviews():
    """Each user has a taste for each artist: too many dimensions for the factors to learn."""
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(USER_COUNT), 3)
    artists = np.concatenate([rng.choice(ARTIST_COUNT, 3, False) for _ in range(USER_COUNT)])
    albums = np.concatenate([rng.choice(ALBUM_COUNT, 3, False) for _ in users])
    users, artists, tastes = (
        np.repeat(x, 3) for x in (users, artists, rng.normal(size=len(users)))
    )
    rows = pd.DataFrame({"user": users, "item": artists * ALBUM_COUNT + albums})
    rows["rating"] = np.rint(rng.normal(3 + tastes, 0.4)).clip(1, 5)
    rows["text"] = [f"artist{artist} word{rng.integers(5)}" for artist in artists]
    rows = rows.sample(frac=1, random_state=0)
    return rows[:1800], rows[1800:]


TRAIN, TEST = generate_reviews()


def fit_model(rows, **parameters):
    defaults = {"rank": 2, "epochs": 30, "who_rated_what": False, "device": "cpu"}
    return BayesianMF(**defaults | parameters).fit(rows)


@pytest.fixture(scope="module")
def model():
    return fit_model(TRAIN)


@pytest.fixture(scope="module")
def baseline():
    return fit_model(TRAIN, use_text=False)


def test_neighborhood_means_match_a_dense_reference(monkeypatch):
    monkeypatch.setattr(neighbors, "NEIGHBOR_COUNT", 5)
    monkeypatch.setattr(neighbors, "ROWS_PER_BLOCK", 7)
    rng = np.random.default_rng(0)
    profiles, values = rng.random((30, 8)), rng.normal(size=(30, 9)) * rng.integers(2, size=(30, 9))
    unit = profiles / np.linalg.norm(profiles, axis=1, keepdims=True)
    weights = (unit @ unit.T) ** 2 * (1 - np.eye(30))
    weights *= weights >= np.sort(weights)[:, [-5]]
    expected = weights @ values / (weights @ (values != 0) + neighbors.SHRINKAGE)
    profiles, values = sparse.csr_array(profiles), sparse.csr_array(values)
    graph = neighbors.find_neighbors(profiles, neighbors.build_inverted_index(profiles))
    means = neighbors.average_pairs(graph, values, *np.divmod(np.arange(270), 9))
    np.testing.assert_allclose(means, expected.ravel())


def test_planted_content_similarity_lowers_rmse(model, baseline):
    assert -model.score(TEST) < -0.8 * baseline.score(TEST)


def test_shuffled_text_is_ignored(baseline):
    shuffled = fit_model(TRAIN.assign(text=TRAIN.text.to_numpy()[::-1]))
    np.testing.assert_allclose(shuffled.predict(TEST), baseline.predict(TEST), atol=1e-3)


def test_text_that_reveals_only_its_own_rating_is_ignored():
    """Weights that were learned on rows whose reviews are in the profiles would trust this text."""
    rng = np.random.default_rng(1)
    train, test = (x.assign(rating=rng.integers(1, 6, len(x))) for x in (TRAIN, TEST))
    leaky = fit_model(train.assign(text=train.rating.map("stars{}".format)))
    assert leaky.ensemble_.weights[1:].max() < 0.15
    assert -leaky.score(test) < 1.02 * test.rating.std()


def test_copied_ratings_have_lower_rmse_than_biases():
    train, test = (x.assign(rating=(x.user + x["item"] // ALBUM_COUNT) % 5) for x in (TRAIN, TEST))
    assert -fit_model(train).score(test) < -0.7 * Biases().fit(train).score(test)


def test_new_users_get_the_neighborhood_terms_and_change_no_other_user(model):
    updated = model.with_history(TRAIN.assign(user=TRAIN.user + USER_COUNT))
    copies = TEST.assign(user=TEST.user + USER_COUNT)
    assert updated.score(copies) == pytest.approx(model.score(TEST), rel=0.05)
    np.testing.assert_array_equal(updated.predict(TEST), model.predict(TEST))


def test_new_item_finds_neighbors_by_its_latest_unrated_review(model):
    reviews = pd.DataFrame({"user": -1, "item": -1 - np.arange(ARTIST_COUNT)})
    reviews["text"] = [f"artist{artist}" for artist in range(ARTIST_COUNT)]
    pairs, updated = TEST.assign(item=-1 - TEST["item"] // ALBUM_COUNT), model.with_history(reviews)
    assert -updated.score(pairs) < -0.8 * model.score(pairs)
    replaced = model.with_history(reviews.assign(text="artist0")).with_history(reviews)
    np.testing.assert_allclose(replaced.predict(pairs), updated.predict(pairs), atol=1e-5)


def test_recommend_and_predict_chances_agree_with_predict():
    history = pd.DataFrame({"user": -1, "item": [0, -1], "rating": [5, None], "text": "artist0"})
    model = fit_model(TRAIN, who_rated_what=True).with_history(history)
    top = model.recommend([0, 1, -1, -2], n=1000)
    np.testing.assert_allclose(top.score, model.predict(top), atol=1e-4)
    chances = model.predict_chances(top)
    np.testing.assert_allclose(chances @ chances.columns, top.score, atol=1e-4)
