"""DeepCoNN and Deep-FRR: simulated signal, leakage, cold start and parameters."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import recutils
from recutils.data import simulate_reviews
from recutils.models import Biases, DeepCoNN, DeepFRR, GlobalMean
from recutils.nn.text_cnn import ReviewEncoder
from tests.small import TEST, TRAIN, VALID, build_small_model

SMALL_PARAMETERS = {"n_filters": 24, "n_factors": 12, "batch_size": 64, "device": "cpu"}
FAST_PARAMETERS = SMALL_PARAMETERS | {"epochs": 3, "word_vectors": "random"}


def compute_test_mse(model, train, valid, test):
    return model.fit(train, valid=valid).score(test) ** 2


@pytest.fixture(scope="module")
def splits():
    """Few ratings per user, where text helps most. The test ratings are the noise-free scores."""
    data = simulate_reviews(2000, 800, 6000, factor_signal=0.0)
    train, valid, test = recutils.split(data.ratings, sizes=(0.6, 0.15, 0.25))
    return train, valid, test.assign(rating=data.truth.score)


@pytest.fixture(scope="module")
def deepconn(splits):
    train, valid, _ = splits
    return DeepCoNN(patience=6, **SMALL_PARAMETERS).fit(train, valid=valid)


@pytest.mark.slow
def test_deepconn_learns_simulated_text_signal(splits, deepconn):
    *_, test = splits
    assert deepconn.score(test) ** 2 < 0.6 * compute_test_mse(GlobalMean(), *splits)


@pytest.mark.slow
def test_deepfrr_outperforms_biases_only_with_text_module(splits):
    def compute_deepfrr_mse(**parameters):
        return compute_test_mse(DeepFRR(**SMALL_PARAMETERS, **parameters), *splits)

    biases_mse = compute_test_mse(Biases(), *splits)
    # patience=None, because the early-stopping epoch of a noisy curve depends on rounding errors.
    text_mses = [
        compute_deepfrr_mse(modules=["text"], patience=None, random_state=seed) for seed in range(3)
    ]
    assert np.mean(text_mses) < 0.93 * biases_mse
    # A smaller margin: the id modules overfit, which triggers early stopping.
    assert compute_deepfrr_mse() < biases_mse
    assert compute_deepfrr_mse(modules=("mf", "dmf")) > 0.98 * biases_mse


def test_deepfrr_without_text_learns_simulated_factors():
    ratings = simulate_reviews(80, 60, 3000, factor_signal=4.0, noise=0.3).ratings
    splits = recutils.split(ratings.drop(columns="text"))
    model = DeepFRR(modules=["mf"], **SMALL_PARAMETERS)
    assert compute_test_mse(model, *splits) < 0.7 * compute_test_mse(Biases(), *splits)


def test_deepfrr_refitted_without_text_predicts_like_new_model():
    refitted = DeepFRR(biases=False, **FAST_PARAMETERS).fit(TRAIN, valid=VALID)
    refitted.set_params(modules=["mf"]).fit(TRAIN, valid=VALID)
    new_model = DeepFRR(modules=["mf"], biases=False, **FAST_PARAMETERS).fit(TRAIN, valid=VALID)
    assert new_model.best_epoch_ > 0  # otherwise only the initial weights would be compared
    np.testing.assert_array_equal(refitted.predict(TEST), new_model.predict(TEST))


@pytest.mark.parametrize("model_factory", [DeepCoNN, partial(DeepFRR, modules=["text"])])
def test_only_leaky_protocols_read_rating_from_target_review(model_factory):
    rng = np.random.default_rng(0)
    ratings = rng.integers(1, 6, 600)
    items, texts = rng.integers(200, size=600), [f"stars{rating}" for rating in ratings]
    rows = pd.DataFrame({"user": range(600), "item": items, "rating": ratings, "text": texts})
    train, valid, test = recutils.split(rows)
    overrides = {"epochs": 12, "patience": None, "dropout": 0.0, "learning_rate": 0.01}
    masked, training, always = (
        model_factory(target_review=protocol, **FAST_PARAMETERS | overrides).fit(train, valid=valid)
        for protocol in ("masked", "training", "always")
    )
    assert training.history_["train_rmse"].min() < 0.4 < 0.7 < masked.history_["train_rmse"].min()
    assert -always.score(test) < 0.7 < 1.2 < min(-masked.score(test), -training.score(test))


@pytest.mark.slow
def test_predict_excludes_target_review_added_by_with_history(splits, deepconn):
    *_, test = splits
    pair = test[["user", "item"]].head(1).assign(user="new")
    updated = deepconn.with_history(pair.assign(text="awful terrible picky chaotic"))
    np.testing.assert_allclose(updated.predict(pair), deepconn.predict(pair), atol=1e-5)
    other_pair = pair.assign(item="unknown")
    assert updated.predict(other_pair) != pytest.approx(deepconn.predict(other_pair), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("side", "other_side"), [("user", "item"), ("item", "user")])
def test_with_history_scores_new_id_from_texts_only(splits, deepconn, side, other_side):
    *_, test = splits
    means = test.groupby(side).rating.agg(["mean", "size"]).query("size >= 2")["mean"]
    # 20 ids per group, since the prediction for a single text has high variance across seeds.
    high_ids, low_ids = means.nlargest(20).index, means.nsmallest(20).index
    rows = test.loc[test[side].isin([*high_ids, *low_ids]), ["user", "item", "text"]]
    rows[side], rows[other_side] = "new " + rows[side], "other " + rows[other_side]
    updated = deepconn.with_history(rows)
    high_mean, low_mean = (
        updated.predict(pd.DataFrame({side: "new " + ids, other_side: "unknown"})).mean()
        for ids in (high_ids, low_ids)
    )
    assert high_mean > low_mean + 0.3
    np.testing.assert_allclose(updated.predict(test), deepconn.predict(test), atol=1e-5)


@pytest.mark.slow
def test_cached_profiles_reproduce_best_validation_rmse(splits, deepconn):
    _, valid, _ = splits
    assert -deepconn.score(valid) == pytest.approx(deepconn.history_["valid_rmse"].min(), abs=1e-5)


def test_vocabulary_excludes_words_of_held_out_rows():
    unique_texts = [f"{'ab' * (1 + n // 20)}x{'cd' * (1 + n % 20)} " * 2 for n in range(len(TRAIN))]
    model = DeepCoNN(**FAST_PARAMETERS).fit(TRAIN.assign(text=unique_texts))
    assert sum("x" in word for word in model.store_.vocabulary.words) == 0.9 * len(TRAIN)


def test_store_includes_reviews_of_held_out_rows():
    store = DeepCoNN(**FAST_PARAMETERS).fit(TRAIN).store_
    assert np.count_nonzero(store.reviews) == len(TRAIN) - 2  # two reviews have no tokens


@pytest.mark.parametrize("per_review", [False, True])
def test_fit_matches_fit_with_dense_encoder(per_review, monkeypatch):
    overrides = {"epochs": 2, "per_review": per_review, "fine_tune": True, "max_words": 5}
    parameters = FAST_PARAMETERS | overrides | {"standardize": False, "search_interval": 1}
    fused_model = DeepCoNN(**parameters).fit(TRAIN, valid=VALID)
    monkeypatch.setattr(ReviewEncoder, "forward", ReviewEncoder.encode_dense)
    dense_model = DeepCoNN(**parameters | {"search_interval": None}).fit(TRAIN, valid=VALID)
    np.testing.assert_allclose(fused_model.history_, dense_model.history_, atol=1e-4)


@pytest.mark.parametrize("fine_tune", [False, True])
def test_word_vectors_are_updated_only_with_fine_tune(fine_tune):
    model = DeepFRR(fine_tune=fine_tune, biases=False, **FAST_PARAMETERS).fit(TRAIN, valid=VALID)
    trained_vectors = model.network_.towers.word_embedding.weight.detach().numpy()
    assert (trained_vectors != model.word_vectors_).any() == fine_tune
    assert not trained_vectors[0].any()


@pytest.mark.parametrize(("module", "input_size"), [("mf", 12), ("dmf", 12), ("text", 24)])
def test_deepfrr_with_single_module_fits_saves_and_loads(module, input_size, tmp_path):
    model = DeepFRR(modules=[module], biases=False, **FAST_PARAMETERS).fit(TRAIN, valid=VALID)
    assert model.network_.fusion.in_features == input_size
    model.save(tmp_path / "model")
    loaded = recutils.load_model(tmp_path / "model", device="cpu")
    assert loaded.recommend(100).equals(model.recommend(100))


@pytest.mark.parametrize("model_class", [DeepCoNN, DeepFRR])
def test_compare_labels_published_protocol_as_leaky(model_class):
    model = model_class.as_published(**FAST_PARAMETERS)
    results = recutils.compare({"Model": model}, splits=[(TRAIN, TEST)])
    assert list(results.index) == ["Model (trains on the target review)"]


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("modules", ()),
        ("modules", "text"),
        ("modules", ["cnn"]),
        ("target_review", "leaky"),
        ("dropout", 1.0),
        ("max_words", None),
        ("tokenizer", "spaces"),
    ],
)
def test_fit_error_names_invalid_parameter(parameter, value):
    with pytest.raises(ValueError, match=parameter):
        DeepFRR(**{parameter: value}).fit(TRAIN)


@pytest.mark.slow
@pytest.mark.parametrize(("model_class", "max_mse"), [(DeepCoNN, 0.750), (DeepFRR, 0.733)])
def test_default_model_meets_mse_target_on_real_data(load_real_dataset, model_class, max_mse):
    reviews = load_real_dataset("amazon-2014/Musical_Instruments").ratings
    assert recutils.compare({"Model": model_class(device="cpu")}, reviews).mse["Model"] <= max_mse


def test_mutating_word_vectors_does_not_corrupt_the_cache():
    first = build_small_model("DeepCoNN").fit(TRAIN)
    expected = first.word_vectors_.copy()
    first.word_vectors_[:] = 0
    np.testing.assert_array_equal(build_small_model("DeepCoNN").fit(TRAIN).word_vectors_, expected)
