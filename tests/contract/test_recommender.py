"""The contract of every model, rating predictor or ranker."""

import inspect
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold

import recutils
from recutils.models.base import Ranker
from recutils.text.reuse import forget_features
from tests.contract import MODEL_CLASSES, NEW_USER_ROWS, assert_valid_predictions, build_model
from tests.small import ITEMS, TEST, TRAIN, VALID

pytestmark = pytest.mark.parametrize("model_class", MODEL_CLASSES)


def save_and_load(model, path):
    model.save(path)
    is_built_in = type(model).__module__.startswith("recutils.")
    return recutils.load_model(path, None if is_built_in else type(model), device="cpu")


def test_predict_returns_one_valid_value_per_row(model):
    assert_valid_predictions(model, TEST, TRAIN)


def test_predict_ignores_ratings_and_texts(model):
    scrambled = TEST.assign(rating=TEST.rating.to_numpy()[::-1], text="awful terrible never again")
    np.testing.assert_array_equal(model.predict(scrambled), model.predict(TEST))
    np.testing.assert_array_equal(model.predict(TEST[["user", "item"]]), model.predict(TEST))


def test_prediction_is_independent_of_the_batch(model):
    batch = TEST.iloc[[7, 2, 2]]
    np.testing.assert_allclose(model.predict(batch), model.predict(TEST)[[7, 2, 2]], atol=1e-5)


def test_fit_ignores_validation_texts(model_class, model):
    refitted = build_model(model_class).fit(TRAIN, valid=VALID.assign(text="unheard of words"))
    np.testing.assert_array_equal(refitted.predict(TEST), model.predict(TEST))


def test_unknown_ids_get_valid_predictions(model):
    user, item = TRAIN.iloc[0][["user", "item"]]
    pairs = pd.DataFrame({"user": [user, "x", "x", "y"], "item": ["z", item, "z", "w"]})
    assert_valid_predictions(model, pairs, TRAIN)
    predictions = model.predict(pairs)
    assert predictions[2] == pytest.approx(predictions[3], abs=1e-5)
    assert len(model.recommend("x", n=3)) == 3


def test_ids_match_across_dtypes(model):
    expected = model.predict(TEST)
    np.testing.assert_array_equal(model.predict(TEST.astype({"user": str})), expected)
    np.testing.assert_array_equal(model.predict(TEST.astype({"user": float})), expected)


def test_empty_input_gives_empty_output_and_cannot_be_fitted(model_class, model):
    assert model.predict(TEST.iloc[:0]).shape == (0,)
    assert list(model.recommend([]).columns) == ["user", "item", "score"]
    with pytest.raises(ValueError, match="no rows"):
        build_model(model_class).fit(TRAIN.iloc[:0])


def test_predict_raises_before_fit(model_class):
    with pytest.raises(NotFittedError):
        build_model(model_class).predict(TEST)


def test_recommend_returns_the_top_unrated_items(model):
    users, rated = VALID.user.unique()[:3], pd.concat([TRAIN, VALID])
    top = model.recommend(users, n=4)
    assert top.user.tolist() == np.repeat(users, 4).tolist()
    np.testing.assert_allclose(top.score, model.predict(top), atol=1e-4)
    for user, rows in top.groupby("user"):
        unrated = sorted(set(model.items_.ids) - set(rated.item[rated.user == user]))
        scores = model.predict(pd.DataFrame({"user": user, "item": unrated}))
        assert set(rows.item) <= set(unrated)
        np.testing.assert_allclose(rows.score, np.sort(scores)[::-1][:4], atol=1e-4)
        assert sorted(model.recommend(user, n=10_000).item) == unrated


@pytest.mark.parametrize(
    "train",
    [
        TRAIN.iloc[:1],
        TRAIN.iloc[:10],
        TRAIN[TRAIN.user == TRAIN.user.iloc[0]],
        TRAIN[TRAIN.item == TRAIN.item.iloc[0]],
        TRAIN.assign(rating=4.0),
    ],
    ids=["one row", "ten rows", "one user", "one item", "equal ratings"],
)
def test_fit_accepts_degenerate_data(model_class, train):
    assert_valid_predictions(build_model(model_class).fit(train), TEST, train)


def test_refit_is_deterministic_and_leaves_its_input_unchanged(model_class, model):
    before = TRAIN.copy()
    forget_features()  # cached text features would hide nondeterminism
    refitted = build_model(model_class).fit(TEST).fit(TRAIN, valid=VALID)
    np.testing.assert_array_equal(refitted.predict(TEST), model.predict(TEST))
    pd.testing.assert_frame_equal(TRAIN, before)


def test_global_random_state_is_unchanged(model_class, tmp_path):
    def get_random_state():
        legacy = np.random.get_state()  # noqa: NPY002
        return random.getstate(), legacy[1].tolist(), legacy[2], torch.get_rng_state().tolist()

    before = get_random_state()
    forget_features()
    save_and_load(build_model(model_class).fit(TRAIN), tmp_path / "model").predict(TEST)
    assert get_random_state() == before


def test_with_history_adds_ids_to_a_copy(model):
    predictions, top = model.predict(TEST), model.recommend("new user", n=10_000)
    updated = model.with_history(NEW_USER_ROWS)
    unrated = set(model.items_.ids) - set(NEW_USER_ROWS.item)
    assert set(updated.recommend("new user", n=10_000).item) == unrated
    assert "new item" in set(updated.recommend(TRAIN.user.iloc[0], n=10_000).item)
    np.testing.assert_array_equal(model.predict(TEST), predictions)
    pd.testing.assert_frame_equal(model.recommend("new user", n=10_000), top)


def test_with_history_accepts_items_without_rows(model):
    updated = model.with_history(items=ITEMS.iloc[:1].set_axis(["new item"]))
    assert "new item" in set(updated.recommend(TRAIN.user.iloc[0], n=10_000).item)
    np.testing.assert_allclose(updated.predict(TEST), model.predict(TEST), atol=1e-5)


def test_save_and_load_round_trips(model, tmp_path):
    pairs = pd.concat([TEST, NEW_USER_ROWS.assign(item=TEST.item.iloc[:5].to_numpy())])
    for original in (model, model.with_history(NEW_USER_ROWS)):
        loaded = save_and_load(original, tmp_path / "model")
        assert type(loaded) is type(model)
        assert repr(loaded) == repr(model)
        np.testing.assert_array_equal(loaded.predict(pairs), original.predict(pairs))
        pd.testing.assert_frame_equal(loaded.recommend(pairs.user), original.recommend(pairs.user))
        np.testing.assert_array_equal(
            loaded.with_history(NEW_USER_ROWS).predict(pairs),
            original.with_history(NEW_USER_ROWS).predict(pairs),
        )


def test_pickle_round_trips(model):
    unpickled = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(unpickled.predict(TEST), model.predict(TEST))


def test_predict_and_recommend_rebind_no_attribute(model):
    updated = model.with_history(NEW_USER_ROWS)
    before = dict(vars(updated))
    updated.predict(TEST)
    updated.recommend("new user")
    assert vars(updated).keys() == before.keys()
    assert all(vars(updated)[key] is value for key, value in before.items())


@pytest.mark.parametrize(
    "value", [None, "masked?", -1, float("nan"), [[0]], np.random.RandomState(0)]
)
def test_invalid_parameter_is_named_in_the_error(model_class, value):
    for parameter in inspect.signature(model_class).parameters:
        candidate = build_model(model_class, **{parameter: value})
        try:
            candidate.fit(TRAIN.iloc[:60]).predict(TEST)
        except (TypeError, ValueError) as error:
            assert parameter in str(error)
        else:
            assert value is None, parameter
            assert_valid_predictions(candidate, TEST, TRAIN)


def test_clone_and_grid_search_work(model_class, model):
    with pytest.raises(NotFittedError):
        clone(model).predict(TEST)
    grid = {"random_state": [0, 1]} if "random_state" in model.get_params() else {}
    folds = KFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(build_model(model_class), grid, cv=folds, error_score="raise")
    search.fit(TRAIN.drop(columns="rating"), TRAIN.rating)
    low, high = (0, 1) if isinstance(model, Ranker) else (-2 * TRAIN.rating.std(), 0)
    assert low < search.best_score_ < high
    assert_valid_predictions(search.best_estimator_, TEST, TRAIN)


def test_every_tensor_is_created_on_the_models_device(model_class, model):
    # A tensor that is created without a device is placed on "meta", which holds no values.
    with torch.device("meta"):
        refitted = build_model(model_class).fit(TRAIN, valid=VALID)
        predictions = refitted.predict(TEST)
        top = refitted.with_history(NEW_USER_ROWS).recommend("new user")
    np.testing.assert_array_equal(predictions, model.predict(TEST))
    pd.testing.assert_frame_equal(top, model.with_history(NEW_USER_ROWS).recommend("new user"))
