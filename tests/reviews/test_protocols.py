"""Behavior of every text model: target_review, review order, tokenizers and thread safety."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import recutils
from tests.small import TEST, TRAIN, VALID, build_small_model

MODEL_NAMES = ["DeepCoNN", "DeepFRR", "DeepFM", "WideDeep", "ReviewRNN"]
pytestmark = pytest.mark.parametrize("name", MODEL_NAMES)


def fit_model(name, rows=TRAIN, **parameters):
    without_biases = {} if name == "DeepCoNN" else {"biases": False}
    return build_small_model(name, batch_size=50, **without_biases | parameters).fit(
        rows, valid=VALID
    )


def test_each_target_review_value_selects_its_protocol(name):
    values = ["masked", False, "training", "always", True]
    models = [fit_model(name, target_review=value) for value in values]
    masked, false, training, always, true = (model.predict(TEST) for model in models)
    np.testing.assert_array_equal(masked, false)
    np.testing.assert_array_equal(always, true)
    assert not np.allclose(masked, training, atol=1e-4)
    reads_text = [
        (model.predict(TEST.assign(text="rude")) != model.predict(TEST)).any() for model in models
    ]
    assert reads_text == [False, False, False, True, True]
    unfitted = {
        "a": build_small_model(name, target_review="training", epochs=1),
        "b": build_small_model(name, epochs=1),
    }
    results = recutils.compare(unfitted, splits=[(TRAIN, TEST)])
    assert list(results.index) == ["a (trains on the target review)", "b"]


@pytest.mark.parametrize("value", ["Masked", "False", "", 1, None])
def test_fit_rejects_invalid_target_review(name, value):
    with pytest.raises(ValueError, match=f"target_review must be 'masked' or .*not {value!r}"):
        build_small_model(name, target_review=value).fit(TRAIN)


def test_concurrent_predictions_equal_serial_predictions(name):
    model = fit_model(name, target_review="always")
    frames = [
        TEST.iloc[: 5 + n].assign(text=TRAIN.text.to_numpy()[n : 5 + 2 * n]) for n in range(40)
    ]
    serial = [model.predict(frame) for frame in frames]
    with ThreadPoolExecutor(4) as pool:
        for actual, expected in zip(pool.map(model.predict, frames * 3), serial * 3, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_custom_tokenizer_output_is_not_cached(name):
    stop_words = set()

    def tokenize(text):
        return [word for word in text.split() if word not in stop_words]

    assert "awful" in fit_model(name, tokenizer=tokenize).store_.vocabulary.words
    stop_words.add("awful")
    assert "awful" not in fit_model(name, tokenizer=tokenize).store_.vocabulary.words


def test_documents_contain_latest_reviews_regardless_of_row_order(name):
    def decode_document(model):
        store = model.store_
        documents = store.index_documents("user", len(model.users_), 2)
        [reviews] = documents.select_reviews(model.users_.get_indices(["new"]))
        return [store.vocabulary.decode(store[review]) for review in reviews]

    dates = pd.to_datetime(["2020-01-03", "2020-01-05", "2020-01-01", "2020-01-04", "2020-01-02"])
    words = ["doctor", "visit", "wait", "office", "staff"]
    user_rows = TRAIN.iloc[:5].assign(user="new", item=list("abcde"), text=words, timestamp=dates)
    rows = pd.concat([TRAIN.assign(timestamp=dates[0]), user_rows[:3]])
    model = fit_model(name, rows, epochs=1)
    assert decode_document(model) == [["visit"], ["doctor"]]
    assert decode_document(model.with_history(user_rows[3:])) == [["visit"], ["office"]]
    undated = user_rows[4:].drop(columns="timestamp")
    assert decode_document(model.with_history(undated)) == [["staff"], ["visit"]]
    refitted = build_small_model(name, epochs=1).fit(pd.concat([rows, user_rows[3:]]))
    assert decode_document(refitted) == [["visit"], ["office"]]
