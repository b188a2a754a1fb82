"""DeepFM, WideDeep and ReviewRNN: their networks, and which reviews each protocol may read."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch

import recutils
from recutils.data import simulate_movies, simulate_reviews
from recutils.models import Biases, DeepFM, GlobalMean, ReviewRNN, WideDeep
from recutils.models.deepfm import (
    CrossedFieldEmbedding,
    DeepFMNetwork,
    FieldEmbedding,
    WideDeepNetwork,
)
from recutils.models.review_rnn import DocumentEmbedding, concatenate_review_prefixes
from recutils.nn.row_adagrad import RowAdagrad
from recutils.text.review_store import ReviewStore
from tests.yelp_archive import write_yelp_download

DATASET = simulate_reviews(n_users=700, n_items=250, n_ratings=2_400)
TRAIN, VALID, TEST = recutils.split(DATASET.ratings, sizes=(0.64, 0.16, 0.2))
SMALL_PARAMETERS = {"vector_size": 24, "learning_rate": 0.01, "device": "cpu"}
MODEL_FACTORIES = [
    pytest.param(partial(DeepFM, ("words",), **SMALL_PARAMETERS), id="words"),
    pytest.param(partial(DeepFM, **SMALL_PARAMETERS), id="lda and doc2vec"),
    pytest.param(partial(WideDeep, ("words", "doc2vec"), **SMALL_PARAMETERS), id="wide and deep"),
    pytest.param(partial(ReviewRNN, epochs=8, device="cpu"), id="rnn", marks=pytest.mark.slow),
]


@pytest.fixture(scope="module", params=MODEL_FACTORIES)
def model_factory(request):
    return request.param


@pytest.fixture(scope="module")
def masked_model(model_factory):
    return model_factory(biases=False).fit(TRAIN, valid=VALID)


@pytest.fixture(scope="module")
def leaky_model(model_factory):
    return model_factory(target_review=True).fit(TRAIN, valid=VALID)


def test_deepfm_network_equals_wide_deep_plus_pairwise_dot_products():
    torch.manual_seed(0)
    embedding = FieldEmbedding(torch.ones(3, dtype=bool), torch.ones(2, dtype=bool), [4, 2], rank=3)
    deepfm, wide_deep = DeepFMNetwork(embedding, [5], 0.0), WideDeepNetwork(embedding, [5], 0.0)
    wide_deep.deep = deepfm.deep
    for weight in deepfm.parameters():
        torch.nn.init.normal_(weight)
    blocks = torch.randn(1, 4), torch.randn(1, 2)
    inputs = torch.tensor([2]), torch.tensor([0]), *blocks
    fields = [embedding.ids.table.weight[3], embedding.ids.table.weight[4]]
    fields += [layer.weight @ x[0] for layer, x in zip(embedding.blocks, blocks, strict=True)]
    weights, vectors = [field[0] for field in fields], [field[1:] for field in fields]
    expected = sum(weights) + deepfm.deep(torch.cat(vectors)[None])
    torch.testing.assert_close(wide_deep(*inputs), expected)
    pairwise_term = sum(left @ right for left, right in combinations(vectors, 2))
    torch.testing.assert_close(deepfm(*inputs), expected + pairwise_term)


def test_crossed_embedding_gives_sum_over_all_pairs_of_features():
    torch.manual_seed(0)
    is_trained = torch.ones(1, dtype=bool)
    embedding = CrossedFieldEmbedding(is_trained, is_trained, [4, 2], rank=3)
    for weight in embedding.parameters():
        torch.nn.init.normal_(weight)
    ids, values = torch.zeros(5, dtype=int), torch.randn(5, 6)
    actual = DeepFMNetwork(embedding, [], 0.0)(ids, ids, *values.split([4, 2], dim=1))
    table = torch.cat([embedding.ids.table.weight[1:], *(x.weight.T for x in embedding.blocks)])
    weights, vectors, x = table[:, 0], table[:, 1:], torch.cat([torch.ones(5, 2), values], dim=1)
    pairs = (vectors[i] @ vectors[j] * x[:, i] * x[:, j] for i, j in combinations(range(8), 2))
    torch.testing.assert_close(actual, x @ weights + sum(pairs))


def test_as_published_uses_pv_dm_and_feature_crosses_in_predict_and_recommend(tmp_path):
    assert DeepFM.as_published().get_input_spec().reads_target_review
    model = DeepFM.as_published(target_review="masked", epochs=2, **SMALL_PARAMETERS)
    model.fit(TRAIN[:600]).save(tmp_path / "model")
    assert model.features_["doc2vec"].model.context_vectors.any()
    assert isinstance(model.network_.embedding, CrossedFieldEmbedding)
    top = model.recommend(TRAIN["user"][:3].unique(), n=5)
    loaded = recutils.load_model(tmp_path / "model", device="cpu")
    np.testing.assert_allclose(loaded.predict(top), top["score"].clip(1, 5), atol=1e-5)
    assert loaded.with_history(TEST[:5]).predict(TEST).std() > 0


def test_field_embedding_is_zero_for_unknown_or_untrained_id():
    embedding = FieldEmbedding(torch.tensor([True, False]), torch.tensor([False, True]), [], rank=2)
    indices = torch.tensor([-1, 0, 1, 2, 3, 9])
    is_nonzero = embedding(indices, indices).any(dim=2)
    assert indices[is_nonzero[:, 0]].tolist() == [0]
    assert indices[is_nonzero[:, 1]].tolist() == [1]


def test_row_adagrad_matches_torch_adagrad_without_repeated_rows():
    torch.manual_seed(0)
    actual, expected = map(torch.nn.Parameter, torch.randn(5, 3).repeat(2, 1, 1))
    weight_decay = torch.rand(5)
    optimizers = (
        RowAdagrad(actual, weight_decay, lr=0.3, initial_accumulator=0.5),
        torch.optim.Adagrad([expected], lr=0.3, initial_accumulator_value=0.5),
    )
    for rows in torch.tensor([[0, 3], [3, 1], [0, 1]]):
        torch.nn.functional.embedding(rows, actual, sparse=True).sin().sum().backward()
        (expected[rows].sin() + weight_decay[rows, None] * expected[rows] ** 2 / 2).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(actual, expected)


def test_row_adagrad_accumulates_each_occurrence_of_repeated_row():
    table = torch.nn.Parameter(torch.zeros(2, 1))
    embeddings = torch.nn.functional.embedding(torch.tensor([1, 1]), table, sparse=True)
    embeddings.backward(torch.tensor([[2.0], [4.0]]))
    RowAdagrad(table, torch.zeros(2), lr=1.0, initial_accumulator=5.0).step()
    torch.testing.assert_close(table.ravel(), torch.tensor([0, -6 / 5]))  # sqrt(5 + 4 + 16) = 5


def test_document_embedding_ignores_padding_and_depends_on_token_order():
    torch.manual_seed(0)
    embedding = DocumentEmbedding(torch.randn(4, 3), 5, document_count=1)
    states = embedding(torch.tensor([[1, 2, 0, 0], [2, 1, 0, 0], [0, 0, 0, 0]]))
    torch.testing.assert_close(states[:1], embedding(torch.tensor([[1, 2]])))
    assert not torch.allclose(states[0], states[1], atol=1e-3)
    assert not states[2].any()


def test_concatenate_review_prefixes_divides_length_among_reviews():
    ids = np.arange(3)
    store = ReviewStore.from_texts(["p q r u v", "w", "x y z"], ids, ids, min_count=1)
    tokens = concatenate_review_prefixes(store, np.array([[1, 3], [2, 1], [1, 0], [0, 0]]), 4)
    assert ["".join(store.vocabulary.decode(row)) for row in tokens] == ["pqxy", "wpq", "pqru", ""]


def test_masked_model_scores_between_global_mean_and_leaky_model(masked_model, leaky_model):
    baseline_score = GlobalMean().fit(TRAIN).score(TEST)
    assert leaky_model.score(TEST) - 0.05 > masked_model.score(TEST) > baseline_score + 0.03


def test_materialized_tensor_matches_lazy_batches(masked_model, monkeypatch):
    lazy_tensor = masked_model._build_text_inputs(masked_model.interactions_, training=True)[-1]
    rows = torch.tensor([700, 3, 41])
    batch = lazy_tensor.index_select(0, rows)
    torch.testing.assert_close(lazy_tensor.materialize_if_small()[rows, : batch.shape[1]], batch)
    monkeypatch.setattr("recutils.models.fields.MAX_RESIDENT_VALUES", 100)
    assert lazy_tensor.materialize_if_small() is lazy_tensor


def test_masked_protocol_excludes_target_review_in_training(model_factory):
    # Each review encodes only its own row's rating, so the masked inputs contain no signal.
    ratings = np.random.default_rng(0).integers(1, 6, 600)
    rows = pd.DataFrame({"user": range(600), "item": range(600), "rating": ratings})
    rows["text"] = [f"rated{rating} stars{rating}" for rating in ratings]
    train, valid = rows[:500], rows[500:]
    model = model_factory(biases=False, epochs=6, patience=None, learning_rate=0.02)
    if "regularization" in model.get_params():  # prevent the id embeddings from overfitting
        model.set_params(regularization=1e4, learning_rate=0.01)
    assert model.fit(train, valid=valid).history_["train_rmse"].min() > 0.9 * ratings.std()
    model.set_params(target_review=True, epochs=30).fit(train, valid=valid)
    assert -model.score(valid) < 0.6 * ratings.std()


def test_with_history_scores_new_user_from_text_only(masked_model):
    def predict_mean_rating(text):
        rows = pd.DataFrame({"user": "new", "item": ["other"], "text": text})
        return masked_model.with_history(rows).predict(TEST.assign(user="new")).mean()

    positive_text = "The staff was great, excellent and wonderful. I am easygoing and cheerful."
    negative_text = "The staff was awful, terrible and bad. I am picky, fussy."
    assert predict_mean_rating(positive_text) > predict_mean_rating(negative_text)


def test_with_history_replaces_earlier_review_of_same_pair(masked_model):
    row = pd.DataFrame({"user": "new", "item": ["other"], "text": "great wonderful dentist"})
    pairs = TEST.assign(user="new")
    updated_twice = masked_model.with_history(row.assign(text="awful surgery")).with_history(row)
    expected = masked_model.with_history(row).predict(pairs)
    np.testing.assert_allclose(updated_twice.predict(pairs), expected, atol=1e-6)


def test_profiles_include_reviews_of_held_out_rows():
    model = DeepFM(epochs=1, **SMALL_PARAMETERS).fit(TRAIN)
    assert model.store_.find_reviews(model.interactions_.users, model.interactions_.items).all()
    assert len(model.features_["doc2vec"].values) == len(model.store_)


def test_leaky_model_predicts_from_text_column_and_rejects_recommend(leaky_model, tmp_path):
    predictions = leaky_model.predict(TEST)
    np.testing.assert_allclose(leaky_model.predict(TEST[5:2:-1]), predictions[5:2:-1], atol=1e-5)
    assert np.isfinite(leaky_model.predict(TEST.assign(text=None))).all()
    with pytest.raises(ValueError, match="'text'"):
        leaky_model.predict(TEST[["user", "item"]])
    with pytest.raises(ValueError, match="cannot recommend"):
        leaky_model.recommend("U0001")
    leaky_model.save(tmp_path / "model")
    loaded = recutils.load_model(tmp_path / "model", device="cpu")
    np.testing.assert_array_equal(loaded.predict(TEST), predictions)


def test_vocabulary_excludes_words_of_validation_reviews():
    model = DeepFM(target_review=True, epochs=1, **SMALL_PARAMETERS)
    model.fit(TRAIN, valid=VALID.assign(text="unseen " * 9))
    assert "unseen" not in model.store_.vocabulary.words


def test_fit_and_load_model_use_custom_tokenizer(tmp_path):
    model = DeepFM(tokenizer=str.split, epochs=1, **SMALL_PARAMETERS).fit(TRAIN)
    assert "The" in model.store_.vocabulary.words
    model.save(tmp_path / "model")
    loaded = recutils.load_model(tmp_path / "model", device="cpu", tokenizer=str.split)
    np.testing.assert_array_equal(loaded.predict(TEST), model.predict(TEST))


def test_deepfm_without_text_learns_simulated_factors():
    ratings = simulate_movies(n_users=150, n_items=100, n_ratings=9_000, factor_signal=3).ratings
    train, valid, test = recutils.split(ratings)
    model = DeepFM((), learning_rate=0.01, device="cpu").fit(train, valid=valid)
    assert model.score(test) > Biases().fit(train, valid=valid).score(test) + 0.05


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (DeepFM("lda"), TRAIN, "features must be a tuple"),
        (DeepFM(("bert",)), TRAIN, "features must be a tuple"),
        (DeepFM((), target_review=True), TRAIN, "needs a text feature"),
        (DeepFM(hidden=64), TRAIN, "hidden must be"),
        (DeepFM(crosses="all"), TRAIN, "crosses must be"),
        (WideDeep(doc2vec_algorithm="cbow"), TRAIN, "doc2vec_algorithm must be"),
        (DeepFM(rank=None), TRAIN, "rank must be"),
        (DeepFM(dropout=1.0), TRAIN, "dropout must be"),
        (DeepFM(("lda",), n_topics=10**6), TRAIN, "n_topics must be"),
        (DeepFM(("doc2vec",), vector_size=10**6), TRAIN, "vector_size must be"),
        (ReviewRNN(max_words=10**6), TRAIN, "max_words must be"),
        (DeepFM(), TRAIN.drop(columns="text"), "no 'text' column"),
        (DeepFM(), TRAIN.assign(text="!!!"), r"no two words.*such as MF\(\)"),
    ],
)
def test_fit_error_names_invalid_input(model, rows, message):
    with pytest.raises(ValueError, match=message):
        model.fit(rows)


def test_deepfm_on_yelp_archive_yields_leakage_label_and_topics(tmp_path, monkeypatch):
    write_yelp_download(tmp_path, DATASET)
    monkeypatch.setenv("RECUTILS_DATA", str(tmp_path))
    monkeypatch.setenv("RECUTILS_CACHE", str(tmp_path / "cache"))
    deepfm = DeepFM(
        ("words", "lda", "doc2vec"), target_review=True, n_topics=10, **SMALL_PARAMETERS
    )
    models = {"Biases": Biases(), "DeepFM": deepfm}
    ratings = recutils.load_dataset("yelp-medical").ratings
    results = recutils.compare(models, ratings, seeds=1, sizes=(0.64, 0.16, 0.2), keep_models=True)
    assert results.loc["DeepFM (reads the target review)", "high"] < 0
    topics = results.models["DeepFM"].topic_words().groupby("topic")["word"].agg(set)
    assert topics.map(len).tolist() == [9] * 10
    assert any({"dentist", "teeth"} <= words for words in topics)
