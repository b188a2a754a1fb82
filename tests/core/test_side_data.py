"""Side data is validated identically for every model, in fit and in with_history."""

import numpy as np
import pandas as pd
import pytest

from recutils.models import Biases
from tests.small import ITEMS, TRAIN, build_small_model

ITEM_IDS = np.arange(1, 31)
ROWS = TRAIN.assign(item=TRAIN.item.str[5:].astype(int) + 1)
TABLE = ITEMS.set_axis(ITEM_IDS)

INVALID_TABLES = {
    "zero-padded": (TABLE.set_axis([f"{n:02}" for n in ITEM_IDS]), "'01'.*ratings have"),
    "float text": (TABLE.set_axis([f"{n}.0" if n < 5 else n for n in ITEM_IDS]), r"'1\.0'"),
    "spaces": (TABLE.set_axis([f" {n}" if n == 9 else n for n in ITEM_IDS]), "' 9'.* 9"),
    "default index": (TABLE.reset_index(drop=True), "default index.*without a row: 30.*rating: 0"),
    "id column": (TABLE.reset_index(names="movieId")[5:], r"set_index\('movieId'\)"),
    "repeated id": (TABLE.set_axis([*ITEM_IDS[:-1], "1"]), "two rows"),
    "blank id": (TABLE.set_axis([*ITEM_IDS[:-1], None]), "without blanks"),
    "repeated column": (TABLE[["genres", "genres"]], "two columns"),
}


@pytest.mark.parametrize("case", INVALID_TABLES)
@pytest.mark.parametrize("name", ["BayesianMF", "GenreDNN"])
def test_fit_rejects_invalid_item_table(name, case):
    items, message = INVALID_TABLES[case]
    with pytest.raises(ValueError, match=message):
        build_small_model(name, items=items).fit(ROWS)


@pytest.mark.parametrize("case", INVALID_TABLES)
def test_with_history_rejects_invalid_item_table(case):
    items, message = INVALID_TABLES[case]
    with pytest.raises(ValueError, match=message):
        Biases().fit(ROWS).with_history(items=items)


def test_fit_rejects_invalid_user_table():
    users = pd.DataFrame({"age": 30}, index=[f"0{n}" for n in range(100, 140)])
    with pytest.raises(ValueError, match="users has the ids '0100'"):
        build_small_model("BayesianMF", users=users).fit(TRAIN)


def test_fit_accepts_default_index_for_zero_based_ids():
    model = build_small_model("GenreDNN", items=TABLE.reset_index(drop=True)).fit(
        ROWS.assign(item=ROWS.item - 1)
    )
    assert set(model.recommend("unknown", n=100).item) == set(range(30))


def test_fit_accepts_partial_table_with_new_items_and_similar_rated_ids():
    rows = pd.concat([ROWS, ROWS[:1].assign(item="007")])
    items = TABLE.iloc[:4].set_axis(["1", 2, "007", "new"])
    model = build_small_model("BayesianMF", items=items).fit(rows)
    assert set(model.recommend("unknown", n=100).item) == {*ITEM_IDS, "007", "new"}


@pytest.mark.parametrize("name", ["BayesianMF", "GenreDNN"])
def test_with_history_keeps_stored_side_data_for_blank_value(name):
    new = pd.DataFrame({"genres": ["Action"]}, index=["new"])
    model = build_small_model(name, items=TABLE).fit(ROWS).with_history(items=new)
    pairs = ROWS.assign(item="new")
    updated = model.with_history(items=new.assign(genres=None))
    np.testing.assert_array_equal(updated.predict(pairs), model.predict(pairs))
