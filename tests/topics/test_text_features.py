"""LDA, Doc2vec and mean profiles, against gensim, simulated topics and precomputed values."""

import os
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from gensim.matutils import Sparse2Corpus
from gensim.models import LdaModel
from gensim.utils import FakeDict
from scipy import optimize, sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import normalize

from recutils.data import simulate_reviews
from recutils.kernels.lda import run_e_step
from recutils.kernels.negative_sampling import run_sgd
from recutils.models import DeepFM
from recutils.text.doc2vec import Doc2VecModel
from recutils.text.features import DenseFeature, MeanProfiles, OneHotWords, fit_features
from recutils.text.lda import LDAModel, count_words
from recutils.text.reuse import MAX_BYTES, forget_features, get_or_compute
from recutils.text.review_store import EMPTY, ReviewStore
from recutils.text.tokens import tokenize

DATASET = simulate_reviews(n_users=300, n_items=100, n_ratings=2_000)
TEXTS = DATASET.ratings["text"].tolist()


def build_store(texts, tokenizer=tokenize):
    """Return a store with one user and item per text, and the vocabulary that DeepFM would fit."""
    ids, min_count = np.arange(len(texts)), DeepFM()._get_min_word_count(len(texts))
    return ReviewStore.from_texts(texts, ids, ids, tokenizer, min_count)


def build_inference_store(texts, vocabulary):
    ids = np.zeros(len(texts), np.int64)
    return ReviewStore.from_vocabulary(vocabulary).with_texts(texts, ids, ids)


def test_run_e_step_matches_gensim():
    counts = count_words(build_store(TEXTS[:200]))[1:]
    corpus = list(Sparse2Corpus(sparse.csr_matrix(counts), documents_columns=False))
    options = {"iterations": 2_000, "gamma_threshold": 1e-6, "passes": 3, "random_state": 0}
    # With alpha > 1 the optimum is unique, so the result does not depend on the initialization.
    reference = LdaModel(corpus, 4, FakeDict(counts.shape[1]), alpha=1.5, **options)
    expected_gamma, expected_statistics = reference.inference(corpus, collect_sstats=True)
    word_weights = np.ascontiguousarray(reference.expElogbeta.T)
    indptr, words = counts.indptr.astype(np.int64), counts.indices.astype(np.int64)
    gamma, statistics = run_e_step(indptr, words, counts.data, word_weights, 1.5, 2_000, 1e-6)
    np.testing.assert_allclose(gamma, expected_gamma, rtol=2e-3)
    np.testing.assert_allclose(statistics.T, expected_statistics, rtol=2e-3, atol=1e-3)


def test_lda_transform_assigns_single_topic_word_to_its_topic():
    lda = LDAModel(np.array([[1e-3, 500, 1e-3], [1e-3, 1e-3, 500]], np.float32))
    store = ReviewStore.from_texts(["x x x y"], np.zeros(1, int), np.zeros(1, int), min_count=1)
    # The prior adds 0.5 to each count. For the empty review, the posterior equals the prior.
    np.testing.assert_allclose(lda.transform(store), [[0.5, 0.5], [0.7, 0.3]], atol=1e-4)


def test_lda_recovers_simulated_topics():
    true_topics, true_proportions = DATASET.truth.topics, DATASET.truth.topic_shares
    store = build_store(TEXTS, lambda text: [w for w in tokenize(text) if w in true_topics.columns])
    lda = LDAModel.fit(store, len(true_topics))
    true_probabilities = true_topics[store.vocabulary.words[1:]].to_numpy()
    similarity = normalize(true_probabilities) @ normalize(lda.get_word_probabilities()[:, 1:]).T
    rows, columns = optimize.linear_sum_assignment(similarity, maximize=True)
    is_recovered = similarity[rows, columns] > 0.9
    assert is_recovered.sum() >= 7  # variational Bayes may merge two topics and split another
    proportions = lda.transform(store)[store.reviews]
    for row, column in zip(rows[is_recovered], columns[is_recovered], strict=True):
        assert np.corrcoef(proportions[:, column], true_proportions.iloc[:, row])[0, 1] > 0.7
        words = store.vocabulary.decode(lda.find_top_words(5)[column])
        assert (true_topics.iloc[row][words] > 0).all()


def test_doc2vec_transform_takes_gradient_steps_on_negative_sampling_loss(monkeypatch):
    monkeypatch.setattr("recutils.text.doc2vec.INFERENCE_RATES", np.float32([0.5, 0.25]))
    vectors = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    weights, negative_samples = np.float32([1, 0.5, 1, 1]), np.array([[2, 3, 1, 2, 2], [3] * 5])
    store = ReviewStore.from_texts(["x x y"], np.zeros(1, int), np.zeros(1, int), min_count=1)
    expected = np.zeros(3)
    for step, (learning_rate, word) in enumerate(product((0.5, 0.25), (1, 1, 2))):
        positive, negatives = vectors[word], vectors[negative_samples[step % 2]]
        gradient = special.expit(negatives @ expected) @ negatives
        gradient -= special.expit(-positive @ expected) * positive
        expected -= learning_rate * weights[word] * gradient
    actual = Doc2VecModel(vectors, weights, negative_samples).transform(store)
    np.testing.assert_allclose(actual, [np.zeros(3), normalize([expected])[0]], atol=1e-5)


def test_pv_dm_transform_predicts_each_word_from_mean_of_review_and_context(monkeypatch):
    monkeypatch.setattr("recutils.text.doc2vec.INFERENCE_RATES", np.float32([0.5, 0.25]))
    monkeypatch.setattr("recutils.text.doc2vec.WINDOW", 2)
    vectors, context_vectors = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
    weights, negative_samples = np.float32([1, 0.5, 1, 0.8]), np.array([[2, 3, 1, 3, 3]])
    store = build_store(["z y", "x x y z x y"])
    words, expected = store[2], np.zeros(3)
    for learning_rate, (position, word) in product((0.5, 0.25), enumerate(words)):
        context = words[np.isin(np.abs(np.arange(6) - position), (1, 2))]
        hidden = np.average([expected, *context_vectors[context]], 0, [1, *weights[context]])
        outputs = vectors[[word, *negative_samples[0]]]
        errors = np.eye(6)[0] - special.expit(outputs @ hidden)
        expected += learning_rate * weights[word] * errors @ outputs
    actual = Doc2VecModel(vectors, weights, negative_samples, context_vectors).transform(store)
    np.testing.assert_allclose(actual[2], normalize([expected])[0], atol=1e-5)


@pytest.mark.parametrize(
    ("window", "review_count"), [(0, 2), (2, 2), (2, 0)], ids=["dbow", "dm", "cbow"]
)
def test_run_sgd_training_matches_numpy_reference(window, review_count):
    rng = np.random.default_rng(0)
    actual = [rng.normal(0, 0.3, (n, 40)).astype(np.float32) for n in (review_count, 7, 7)]
    reviews, inputs, outputs = expected = [x.astype(float) for x in actual]
    tokens, offsets = rng.integers(7, size=9, dtype=np.int32), np.array([0, 4, 9])
    rates, negative_samples = np.float32([[0.2], [0.1]]), rng.integers(7, size=(3, 5))
    for position, review in enumerate([0] * 4 + [1] * 5):
        positions = np.arange(offsets[review], offsets[review + 1])
        context = tokens[positions[(abs(positions - position) <= window) & (positions != position)]]
        hidden = np.vstack([reviews[review : review + 1], inputs[context]]).mean(axis=0)
        targets = [tokens[position], *negative_samples[position % 3]]
        steps = rates[review] * (np.eye(6)[0] - special.expit(outputs[targets] @ hidden))
        steps[1:] *= np.not_equal(targets[1:], targets[0])
        gradient = steps @ outputs[targets]
        reviews[review : review + 1] += gradient
        np.add.at(inputs, context, gradient)
        np.add.at(outputs, targets, np.outer(steps, hidden))
    run_sgd(offsets, tokens, rates, *actual, np.ones(7, np.float32), negative_samples, window, True)
    np.testing.assert_allclose(np.vstack(actual), np.vstack(expected), atol=1e-5)


@pytest.mark.parametrize("algorithm", ["dbow", "dm"])
def test_doc2vec_transform_is_independent_of_batches_and_other_reviews(algorithm, monkeypatch):
    store = build_store(TEXTS[:40])
    model = Doc2VecModel.fit(store, 40, 0, algorithm)
    expected = model.transform(store)[store.reviews]
    monkeypatch.setattr("recutils.text.doc2vec.INFERENCE_BATCH_SIZE", 3)
    reverse = build_inference_store(TEXTS[39::-1], store.vocabulary)
    np.testing.assert_array_equal(model.transform(reverse)[reverse.reviews[::-1]], expected)


@pytest.mark.parametrize("algorithm", ["dbow", "dm"])
def test_doc2vec_nearest_neighbor_of_new_review_has_same_topic(algorithm):
    train = build_store(TEXTS[:1_500])
    feature = DenseFeature.fit("doc2vec", train, 32, 0, algorithm)
    test = build_inference_store(TEXTS[1_500:], train.vocabulary)
    similarity = normalize(feature.transform(test)[test.reviews]) @ normalize(feature.values).T
    dominant_topics = DATASET.truth.topic_shares.to_numpy().argmax(axis=1)
    neighbors = similarity[:, train.reviews].argmax(axis=1)
    assert (dominant_topics[neighbors] == dominant_topics[1_500:]).mean() > 0.5  # chance is 0.1


@pytest.mark.parametrize("name", ["lda", "doc2vec"])
def test_features_of_training_and_new_reviews_have_same_distribution(name):
    train = build_store(TEXTS[:1_000])
    feature = DenseFeature.fit(name, train, 16, seed=0)
    train_values = feature.values[train.reviews]
    reversed_train = build_inference_store(TEXTS[999::-1], train.vocabulary)
    reversed_values = feature.transform(reversed_train)[reversed_train.reviews]
    np.testing.assert_array_equal(reversed_values[::-1], train_values)

    test = build_inference_store(TEXTS[1_000:], train.vocabulary)
    values = np.vstack([train_values, feature.transform(test)[test.reviews]])
    inputs, is_new = np.hstack([values, values**2]), np.arange(2_000) >= 1_000
    assert cross_val_score(LogisticRegression(), inputs, is_new, scoring="roc_auc").mean() < 0.56


@pytest.mark.slow
def test_fit_features_is_deterministic_across_processes():
    script = (
        "import hashlib, numpy as np\n"
        "from recutils.data import simulate_reviews\n"
        "from recutils.text.features import fit_features\n"
        "from recutils.text.review_store import ReviewStore\n"
        "texts, ids = simulate_reviews(60, 30, 300).ratings['text'].tolist(), np.arange(300)\n"
        "store = ReviewStore.from_texts(texts, ids, ids)\n"
        "for seed in (1, 2):\n"
        "    for feature in fit_features(store, {'lda': 5, 'doc2vec': 8}, seed).values():\n"
        "        print(hashlib.sha256(feature.values.tobytes()).hexdigest())\n"
    )
    first_digests, second_digests = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | variables).split()
        for variables in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2"})
    )
    assert first_digests == second_digests
    assert len(set(first_digests)) == 4


@pytest.mark.slow
def test_lda_is_deterministic_regardless_of_array_addresses():
    store = build_store(simulate_reviews(60, 30, 300).ratings.text.tolist())
    results = set()
    for _ in range(12):
        forget_features()
        results.add(fit_features(store, {"lda": 5, "doc2vec": 8}, 2)["lda"].values.tobytes())
    assert len(results) == 1


def test_dense_feature_is_cached_by_text_size_and_seed():
    feature = DenseFeature.fit("lda", build_store(TEXTS[:100]), 3, 0)
    assert DenseFeature.fit("lda", build_store(list(TEXTS[:100])), 3, 0) is feature
    for texts, size, seed in ((TEXTS[1:101], 3, 0), (TEXTS[:100], 4, 0), (TEXTS[:100], 3, 1)):
        assert DenseFeature.fit("lda", build_store(texts), size, seed) is not feature
    forget_features()
    refitted = DenseFeature.fit("lda", build_store(TEXTS[:100]), 3, 0)
    assert refitted is not feature
    np.testing.assert_array_equal(refitted.values, feature.values)


def test_get_or_compute_evicts_least_recently_used_result():
    forget_features()
    # Two of these fit in the cache. A broadcast view reports its nbytes without allocating them.
    result = np.broadcast_to(np.uint8(0), int(0.4 * MAX_BYTES))
    computed_keys = []
    for key in "abacab":
        get_or_compute(key, lambda key=key: computed_keys.append(key) or result)
    assert computed_keys == list("abcb")


def test_one_hot_words_matches_precomputed_values():
    store = build_store(["x x x y z", "y", "z", "x y"])
    value = 0.5**0.5  # of each of two words, after L2 normalization
    actual = OneHotWords(2).transform(store).toarray()
    np.testing.assert_allclose(actual, [[0, 0], [value, value], [0, 1], [0, 0], [value, value]])


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(5))
def test_profile_is_mean_of_distinct_reviews_without_target(to_matrix, seed):
    rng = np.random.default_rng(seed)
    users, items = np.divmod(rng.choice(8 * 6, 25, replace=False), 6)
    texts = rng.choice(["", "x", "y", "x y", "z z"], 25).tolist()
    store = ReviewStore.from_texts(texts, users, items, min_count=1)
    values = rng.normal(size=(len(store), 3)).astype(np.float32)
    values[EMPTY] = 0
    profiles = MeanProfiles(store, to_matrix(values), "user", table_size=9)  # with the unknown id
    for row, profile in enumerate(profiles.compute_means(users, exclude=store.reviews)):
        values_by_text = {
            texts[n]: values[store.reviews[n]]
            for n in np.flatnonzero(users == users[row])
            if texts[n] not in ("", texts[row])
        }
        expected = np.mean(list(values_by_text.values()), axis=0) if values_by_text else np.zeros(3)
        np.testing.assert_allclose(profile, expected, atol=1e-5)
    assert not profiles.compute_means(np.array([-1]), exclude=np.array([EMPTY])).any()
