import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recutils.data import drop_duplicates, k_core, repeated_texts, split

FAST_SETTINGS = settings(max_examples=40, deadline=None, derandomize=True, database=None)
PAIR_LISTS = st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), max_size=40)


def build_frame(rows, columns=("user", "item")):
    return pd.DataFrame(rows, columns=list(columns))


def build_distinct_ratings(row_count):
    return pd.DataFrame({"user": np.arange(row_count), "item": 0, "rating": 1.0})


@pytest.mark.parametrize("row_count", [10, 37, 10_261])
def test_random_split_matches_documented_permutation(row_count):
    order = np.random.default_rng(3).permutation(row_count)
    expected = np.split(order, [int(0.8 * row_count), int(0.9 * row_count)])
    for part, rows in zip(split(build_distinct_ratings(row_count), seed=3), expected, strict=True):
        assert part["user"].tolist() == part.index.tolist() == rows.tolist()


@pytest.mark.parametrize(
    ("sizes", "lengths"),
    [((0.8, 0.2), [80, 20]), ((0.64, 0.16, 0.2), [64, 16, 20]), ((0.7, 0.1, 0.2), [70, 10, 20])],
)
def test_split_respects_sizes(sizes, lengths):
    assert [len(part) for part in split(build_distinct_ratings(100), sizes=sizes)] == lengths


def test_time_split_assigns_oldest_rows_to_train():
    ratings = build_distinct_ratings(4).assign(timestamp=pd.to_datetime([30, 10, 20, 20], unit="s"))
    train, test = split(ratings.set_axis([7, 7, 5, 1]), by="time", sizes=(0.5, 0.5))
    assert (train["user"].tolist(), test["user"].tolist()) == ([1, 2], [3, 0])


@pytest.mark.parametrize("by", ["random", "time"])
def test_split_keeps_duplicate_pairs_in_one_part(by):
    rng = np.random.default_rng(0)
    ratings = build_frame(rng.integers(15, size=(300, 2))).assign(timestamp=rng.permutation(300))
    parts = split(ratings, by=by)
    assert sorted(pd.concat(parts).index) == list(range(300))
    pair_sets = [set(zip(part["user"], part["item"], strict=True)) for part in parts]
    assert sum(map(len, pair_sets)) == len(set.union(*pair_sets))
    assert by == "random" or parts[0]["timestamp"].max() < 240


@pytest.mark.parametrize(
    ("ratings", "options", "message"),
    [
        (build_distinct_ratings(10), {"sizes": (0.8, 0.1)}, "sum to 1"),
        (build_distinct_ratings(10), {"sizes": (1.1, -0.1)}, "positive"),
        (build_distinct_ratings(10), {"by": "user"}, "'random' or 'time'"),
        (build_distinct_ratings(10), {"by": "time"}, "has no 'timestamp' column"),
        (
            build_distinct_ratings(10).assign(timestamp=pd.NaT),
            {"by": "time"},
            "10 rows have no 'timestamp'",
        ),
        (build_distinct_ratings(10).assign(timestamp="1/2/2020"), {"by": "time"}, "holds text"),
        (build_distinct_ratings(3), {}, "too few"),
    ],
)
def test_split_rejects_invalid_arguments(ratings, options, message):
    with pytest.raises(ValueError, match=message):
        split(ratings, **options)


def test_drop_duplicates_keeps_latest_row_and_last_on_tie(caplog):
    rows = [("a", 1, 1, 9), ("b", 1, 2, 5), ("a", 1, 3, 4), ("b", 1, 4, 5), ("a", 1, 5, None)]
    ratings = build_frame(rows, ["user", "item", "rating", "timestamp"])
    assert drop_duplicates(ratings)["rating"].tolist() == [1, 4]
    assert "Dropped 3 rows" in caplog.text
    assert drop_duplicates(ratings.drop(columns="timestamp"))["rating"].tolist() == [4, 5]


def test_repeated_texts_ignores_blanks_and_other_users():
    rows = [("a", "fine"), ("a", "fine"), ("b", "fine"), ("b", ""), ("b", "")]
    assert (
        repeated_texts(build_frame(rows, ["user", "text"])).tolist() == [True, True] + [False] * 3
    )


def test_k_core_iterates_to_fixed_point():
    core_pairs = [("a", 1), ("a", 2), ("b", 1), ("b", 2)]
    chain_pairs = [("c", 2), ("c", 3), ("d", 3), ("d", 4)]
    assert k_core(build_frame(core_pairs + chain_pairs), 2).index.tolist() == [0, 1, 2, 3]


@FAST_SETTINGS
@given(PAIR_LISTS, st.integers(1, 4))
def test_k_core_matches_reference_implementation(rows, k):
    remaining = set(rows)

    def is_below_k(pair):
        return any(sum(other[side] == pair[side] for other in remaining) < k for side in (0, 1))

    while pair := next(filter(is_below_k, remaining), None):
        remaining.remove(pair)
    kept = k_core(build_frame(rows), k).itertuples(index=False, name=None)
    assert list(kept) == [row for row in rows if row in remaining]


@pytest.mark.parametrize("convert_id", [str, float, np.int32])
def test_filters_equate_ids_of_different_types(convert_id):
    first = pd.DataFrame({"user": np.arange(100) // 10, "item": np.arange(100) % 10, "rating": 1.0})
    second = first.assign(user=pd.Series([convert_id(user) for user in first.user], dtype=object))
    both = pd.concat([first, second.assign(rating=2.0)], ignore_index=True).assign(text="same")
    assert drop_duplicates(both).rating.tolist() == [2.0] * 100
    assert k_core(both, 11).empty
    assert repeated_texts(both.iloc[[0, 101]]).all()
    train, _, test = (set(zip(x.user.map(int), x.item, strict=True)) for x in split(both))
    assert test and not train & test


@pytest.mark.parametrize(
    "times",
    [
        pd.to_datetime(["2020-01-10", "2020-01-09", None]),
        pd.to_datetime(["2020-01-10", "2020-01-09", None]).tz_localize("Asia/Tokyo"),
        ["2020-01-10T00:00+00:00", "2020-01-10T08:00+09:00", None],
        pd.Series([1_000_000_000, 999_999_999, None], dtype=object),
    ],
)
def test_drop_duplicates_orders_by_timestamp_with_missing_as_oldest(times):
    rows = pd.DataFrame({"user": 1, "item": 1, "rating": [5, 3, 1], "timestamp": times})
    assert drop_duplicates(rows).rating.tolist() == [5]


def test_drop_duplicates_rejects_ambiguous_date_strings():
    rows = pd.DataFrame({"user": 1, "item": 1, "timestamp": ["9/1/2020", "10/1/2020"]})
    with pytest.raises(ValueError, match=r"'9/1/2020'.*to_datetime"):
        drop_duplicates(rows)


@pytest.mark.parametrize("ids", [[0, 1, 2**31 - 1], [-1, 0, 2**32], [7, "7", "007"]])
@pytest.mark.parametrize("dtype", [None, "category"])
def test_duplicate_detection_matches_pandas(ids, dtype):
    rng = np.random.default_rng(0)
    columns = {role: [ids[k] for k in rng.integers(3, size=30)] for role in ("user", "item")}
    texts = rng.choice(["", " ", "ab", "ba", "c", "d", "e"], 30)
    ratings = pd.DataFrame(columns, dtype=dtype).assign(text=texts)
    strings = ratings.astype(object).map(str)
    expected = strings.drop_duplicates(["user", "item"], keep="last")
    assert drop_duplicates(ratings).index.equals(expected.index)
    is_copy = strings.duplicated(["user", "text"], keep=False) & (strings["text"].str.strip() != "")
    assert repeated_texts(ratings).tolist() == is_copy.tolist()


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), max_size=20), st.data())
def test_duplicate_detection_handles_chunked_arrow_strings(rows, data):
    """Strings are hashed by prefix and suffix, so include short ones and hash collisions."""
    words = st.text("aé", max_size=10) | st.text("ab", max_size=2).map(
        "same start {} same end".format
    )
    names = data.draw(st.lists(words, min_size=6, max_size=6))
    plain = build_frame([(names[user], names[item]) for user, item in rows]).astype(object)
    boundary = data.draw(st.integers(0, len(rows)))
    arrow = plain.astype("string[pyarrow]")
    chunked = pd.concat([plain[:boundary].astype("string[pyarrow]"), arrow[boundary:]])
    assert drop_duplicates(chunked).index.equals(plain.drop_duplicates(keep="last").index)
    expected = plain.duplicated(keep=False) & (plain.item != "")
    assert repeated_texts(chunked.rename(columns={"item": "text"})).tolist() == expected.tolist()
