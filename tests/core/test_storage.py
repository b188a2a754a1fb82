import datetime
import json
import os
import pickle
import uuid
from dataclasses import fields, make_dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import recutils
from recutils.core.interactions import RatingScaler
from recutils.core.serialization import SERIALIZABLE
from recutils.models import MF, BayesianMF, Biases, DeepCoNN, DeepFRR, model_file
from recutils.text.tokens import tokenize_without_negations
from tests.saved import DIRECTORY
from tests.small import ITEMS, TEST, TRAIN, VALID, build_small_model


@pytest.fixture
def model_path(tmp_path):
    Biases().fit(TRAIN).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("length", [0, 5, 200, -1])
def test_load_model_rejects_a_truncated_file(model_path, length):
    model_path.write_bytes(model_path.read_bytes()[:length])
    with pytest.raises(ValueError, match="truncated"):
        recutils.load_model(model_path)


def test_load_model_rejects_a_flipped_bit(model_path):
    content = bytearray(model_path.read_bytes())
    content[len(content) // 2] ^= 1
    model_path.write_bytes(content)
    with pytest.raises(ValueError, match="corrupt"):
        recutils.load_model(model_path)


def test_load_model_rejects_a_newer_format(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", model_file.FORMAT_VERSION + 1)
        Biases().fit(TRAIN).save(tmp_path / "model")
    with pytest.raises(ValueError, match="newer format"):
        recutils.load_model(tmp_path / "model")


def test_load_model_does_not_execute_a_pickle(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "model").write_bytes(pickle.dumps(FileCreator()))
    with pytest.raises(ValueError, match="Pickles"):
        recutils.load_model(tmp_path / "model")
    assert not (tmp_path / "ran").exists()


def test_failed_save_preserves_the_existing_file(model_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    before = model_path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        MF().fit(TRAIN).save(model_path)
    assert model_path.read_bytes() == before
    assert list(model_path.parent.iterdir()) == [model_path]


def test_cuda_model_loads_without_a_gpu(tmp_path):
    model = MF(device="cpu").fit(TRAIN).set_params(device="cuda")
    model.save(tmp_path / "model")
    loaded = recutils.load_model(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(TEST), model.predict(TEST))
    assert loaded.device == "auto"


def save_and_load(model, directory, **options):
    model.save(directory / "model")
    return recutils.load_model(directory / "model", device="cpu", **options)


def list_header_edits(content, change_shapes):
    """Each copy of a file with one array's key, dtype or shape changed in its header."""
    size = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + size])
    other_dtypes = {"F32": "I32", "I32": "F32", "F64": "I64", "I64": "F64", "U8": "I8"}
    for key in header.keys() - {"__metadata__"}:
        entry, rest = header[key], {k: v for k, v in header.items() if k != key}
        edits = [{key + "x": entry}, {key: entry | {"dtype": other_dtypes[entry["dtype"]]}}]
        if change_shapes:
            edits.append({key: entry | {"shape": [1, *entry["shape"]]}})
        for edit in edits:
            text = json.dumps(rest | edit).encode()
            yield len(text).to_bytes(8, "little") + text + content[8 + size :]


@pytest.mark.parametrize("released", [False, True])
def test_load_model_rejects_an_edited_header(tmp_path, released):
    MF(device="cpu").fit(TRAIN).save(tmp_path / "model")
    content = (DIRECTORY / "MF-1.model" if released else tmp_path / "model").read_bytes()
    edits = list(list_header_edits(content, change_shapes=not released))
    assert len(edits) > 10
    for edited in edits:
        (tmp_path / "model").write_bytes(edited)
        with pytest.raises(ValueError, match="corrupt"):
            recutils.load_model(tmp_path / "model")


def test_saving_keeps_an_existing_files_mode_and_follows_a_symlink(model_path):
    model_path.chmod(0o600)
    (link := model_path.with_name("link")).symlink_to(model_path)
    MF(device="cpu").fit(TRAIN).save(link)
    assert model_path.stat().st_mode & 0o777 == 0o600
    assert link.is_symlink()
    assert type(recutils.load_model(model_path)) is MF


def test_save_omits_personal_data_and_preserves_predictions(tmp_path):
    ids = [*TRAIN.user.unique(), "unrated-young", "unrated-old"]
    users = pd.DataFrame(index=pd.Index(ids, name="user"))
    users["age"] = [*(20 + 10 * TRAIN.groupby("user").rating.mean()[ids[:-2]]), 30, 70]
    users["email"] = [f"person{n // 2}@example.com" for n in range(len(ids))]  # shared by two
    items = ITEMS.assign(note=[f"secret {n}" for n in range(len(ITEMS))])
    model = BayesianMF(users=users, items=items, epochs=20, device="cpu").fit(TRAIN)
    loaded = save_and_load(model, tmp_path)
    content = (tmp_path / "model").read_bytes()
    assert not any(word in content for word in (b"example.com", b"email", b"unrated", b"secret"))
    assert loaded.users is None
    assert list(loaded.items) == ["genres"]
    assert model.users is users

    pairs = pd.DataFrame({"user": [*ids, "unknown"], "item": "film 1"})
    assert len(set(model.predict(pairs)[-3:])) == 3
    history = pd.DataFrame({"user": ["unrated-old"], "item": "film 2", "rating": 1})
    for copy in (loaded, save_and_load(loaded, tmp_path)):
        np.testing.assert_array_equal(copy.predict(pairs), model.predict(pairs))
        np.testing.assert_array_equal(
            *(m.with_history(history).predict(pairs) for m in (copy, model))
        )


@pytest.mark.parametrize("name", ["DeepFM", "ReviewRNN"])
def test_save_omits_training_reviews_under_the_always_protocol(name, tmp_path):
    model = build_small_model(name, target_review=True).fit(TRAIN, valid=VALID)
    loaded = save_and_load(model, tmp_path)
    assert len(loaded.store_.tokens) == 0 < len(model.store_.tokens)
    assert all(len(array) != len(model.store_) for array in load_file(tmp_path / "model").values())
    np.testing.assert_array_equal(loaded.predict(TEST), model.predict(TEST))


@pytest.mark.parametrize(
    "convert",
    [
        lambda n: uuid.UUID(int=n),
        lambda n: Decimal(n) / 4,
        lambda n: ("shop", n),
        lambda n: bytes([n]),
        lambda n: datetime.date(2000 + n, 1, 1),
        lambda n: n if n % 2 else f"{n:03}",
        lambda n: 2**70 + n,
    ],
    ids=["uuid", "decimal", "tuple", "bytes", "date", "mixed", "long"],
)
def test_ids_keep_their_type(convert, tmp_path):
    items = [convert(int(title.split()[1])) for title in TRAIN.item]
    rows = TRAIN.assign(user=TRAIN.user.map(convert), item=pd.Series(items, dtype=object))
    model = Biases().fit(rows[:300], valid=rows[300:])
    expected = model.recommend(rows.user)
    assert set(expected.item) <= set(items)
    pd.testing.assert_frame_equal(save_and_load(model, tmp_path).recommend(rows.user), expected)


@pytest.mark.parametrize("name", ["BayesianMF", "GenreDNN"])
def test_side_data_of_mixed_types_round_trips(name, tmp_path):
    cells = ["Action|Drama", ["Comedy"], ("Drama", 7), {"Horror"}, None, 1984]
    items = ITEMS.assign(genres=pd.Series(cells * 5, ITEMS.index), year=[1990, "unknown"] * 15)
    items[2020] = np.arange(30.0)
    model = build_small_model(name, items=items).fit(TRAIN)
    loaded = save_and_load(model, tmp_path)
    expected = items if name == "BayesianMF" else items[["genres"]]
    pd.testing.assert_frame_equal(loaded.items, expected)
    np.testing.assert_array_equal(loaded.predict(TEST), model.predict(TEST))
    np.testing.assert_array_equal(loaded.fit(TRAIN).predict(TEST), model.predict(TEST))


@pytest.mark.parametrize("cls", [DeepCoNN, DeepFRR])
def test_as_published_round_trips(cls, tmp_path):
    model = cls.as_published(word_vectors="random", epochs=1, device="cpu").fit(TRAIN)
    loaded = save_and_load(model, tmp_path)
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(*(m.with_history(VALID).predict(TEST) for m in (loaded, model)))
    if cls is DeepCoNN:
        assert save_and_load(model, tmp_path, tokenizer=tokenize_without_negations).tokenizer
    with pytest.raises(ValueError, match="leave tokenizer= out"):
        save_and_load(model, tmp_path, tokenizer=str.split)


@pytest.mark.parametrize(("fine_tune", "copy_count"), [(False, 1), (True, 2)])
def test_frozen_word_vectors_are_saved_once(fine_tune, copy_count, tmp_path):
    model = build_small_model("DeepCoNN", word_vectors="random", fine_tune=fine_tune).fit(TRAIN)
    loaded = save_and_load(model, tmp_path)
    shapes = [array.shape for array in load_file(tmp_path / "model").values()]
    assert shapes.count(model.word_vectors_.shape) == copy_count
    np.testing.assert_array_equal(loaded.predict(TEST), model.predict(TEST))


def test_renamed_class_loads_by_its_tag(model_path, monkeypatch):
    renamed = make_dataclass("Renamed", [field.name for field in fields(RatingScaler)])
    monkeypatch.setitem(SERIALIZABLE, "rating_scaler", renamed)
    assert type(recutils.load_model(model_path).scaler_) is renamed
    assert b"RatingScaler" not in model_path.read_bytes()


class ShiftedBiases(Biases):
    def __init__(self, shift=0.0, random_state=0):
        super().__init__(random_state=random_state)
        self.shift = shift

    def _fit(self, train, valid):
        super()._fit(train, valid)
        self.counts_ = pd.Series(train.items).value_counts()

    def _score_pairs(self, rows):
        return super()._score_pairs(rows) + self.shift


def test_load_model_opens_a_subclass_given_model_class(tmp_path):
    model = ShiftedBiases(shift=0.3).fit(TRAIN)
    loaded = save_and_load(model, tmp_path, model_class=ShiftedBiases)
    np.testing.assert_array_equal(loaded.predict(TEST), model.predict(TEST))
    pd.testing.assert_series_equal(loaded.counts_, model.counts_)
    with pytest.raises(ValueError, match="model_class=ShiftedBiases"):
        recutils.load_model(tmp_path / "model")
    with pytest.raises(ValueError, match="holds a ShiftedBiases"):
        recutils.load_model(tmp_path / "model", Biases)
    model.link_ = np.tanh
    with pytest.raises(TypeError, match="link_"):
        model.save(tmp_path / "model")


def test_subclass_with_the_base_class_name_is_not_loaded_as_the_base(tmp_path):
    with pytest.raises(ValueError, match="model_class="):
        save_and_load(type("Biases", (Biases,), {})().fit(TRAIN), tmp_path)
