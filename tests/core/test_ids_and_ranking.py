import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recutils
from recutils.core.ids import IdIndex
from recutils.core.ranking import select_top_k
from recutils.models import Biases

id_lists = st.lists(
    st.integers(0, 9) | st.sampled_from(["007", "7", "NA", "null", "é", ""]), min_size=1
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(id_lists, id_lists)
def test_id_index_compares_ids_as_strings(known, queries):
    strings = list(dict.fromkeys(map(str, known)))
    index, indices = IdIndex.from_ids(known)
    assert indices.tolist() == [strings.index(str(x)) for x in known]
    expected = [strings.index(str(x)) if str(x) in strings else -1 for x in queries]
    assert index.get_indices(queries).tolist() == expected
    strings = list(dict.fromkeys(map(str, known + queries)))
    assert index.with_ids(queries).get_indices(queries).tolist() == [
        strings.index(str(x)) for x in queries
    ]


@pytest.mark.parametrize("dtype", ["uint64", "category", "object", "UInt64"])
def test_large_integer_ids_stay_distinct_and_unchanged(dtype):
    long_ids = [9999999999999999998, 9999999999999999999]
    rows = pd.DataFrame(
        {"user": [1, 2], "item": pd.Series(long_ids, dtype=dtype), "rating": [1, 5]}
    )
    assert Biases().fit(rows).recommend([1, 2]).item.tolist() == long_ids[::-1]


def test_id_index_rejects_floats_beyond_integer_precision():
    with pytest.raises(ValueError, match="lose digits"):
        IdIndex.from_ids([1e18, 2e18])


@pytest.mark.parametrize("seed", range(10))
def test_select_top_k_matches_stable_sort(seed):
    rng = np.random.default_rng(seed)
    scores = rng.choice([-np.inf, 0, 1, 2, 2.5, 3], (6, 12))
    k = int(rng.integers(1, 13))
    np.testing.assert_array_equal(
        select_top_k(scores, k)[0], (-scores).argsort(kind="stable")[:, :k]
    )


def test_recommend_ranks_before_clipping_scores():
    rows = [("high", "x", 5), ("low", "x", 1), ("low", "good", 4), ("low", "best", 5)]
    model = Biases(0, 0).fit(pd.DataFrame(rows, columns=["user", "item", "rating"]))
    top = model.recommend("high")
    assert top.item.tolist() == ["best", "good"]
    assert top.score.tolist() == [5, 5]


def test_torch_gensim_and_numba_are_imported_lazily():
    code = (
        "import sys, recutils; from recutils.models import Biases; recutils.compare;"
        "print({'torch', 'gensim', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("dtype", ["float64", "float32", "Float64", "object", "category"])
def test_fractional_ids_give_same_predictions_per_row_and_in_batch(dtype, tmp_path):
    items = pd.Series([1.0, 2.5, 3.0] * 4, dtype=dtype)
    rows = pd.DataFrame({"user": np.arange(12) // 3, "item": items, "rating": [5, 3, 1] * 4})
    model = Biases(0.0, 0.0).fit(rows)
    model.save(tmp_path / "model")
    for fitted in (model, recutils.load_model(tmp_path / "model")):
        row_predictions = [fitted.predict(rows.iloc[[row]])[0] for row in range(12)]
        np.testing.assert_allclose(
            [row_predictions, fitted.predict(rows)], [rows.rating] * 2, atol=1e-3
        )
