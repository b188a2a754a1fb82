"""Multi-hot encoding of each supported genre format, and ratings as classes."""

import numpy as np
import pandas as pd
import pytest

from recutils.models.genre_dnn.features import MAX_GENRES, RatingClasses, encode_genres

IDS = ["a", "b", "c"]
EXPECTED = {"Action": [True, False, False], "Comedy": [True, True, False]}


@pytest.mark.parametrize(
    "columns",
    [
        {"genres": ["Action|Comedy", "Comedy", None]},
        {"genres": [" Comedy | Action|Action", "Comedy|", ""]},
        {"genres": pd.array(["Action|Comedy", "Comedy", pd.NA], dtype="string")},
        {"genres": pd.Categorical(["Action|Comedy", "Comedy", np.nan])},
        {"genres": [["Action", "Comedy"], ("Comedy",), []]},
        {"genres": [np.array(["Action", "Comedy"]), {"Comedy"}, np.nan]},
        {"genres": ["Action|Comedy", "Comedy", None], "seen": [0, 1, 1]},
        {"title": list("xyz"), "year": [1, 2, 3], "Comedy": [1, 1, 0], "Action": [1.0, 0, 0]},
        EXPECTED,
    ],
)
def test_encode_genres_gives_same_result_for_every_format(columns):
    encoded = encode_genres(pd.DataFrame(columns, index=IDS))
    assert encoded.to_dict("list") == EXPECTED
    assert list(encoded.columns) == ["Action", "Comedy"]
    assert list(encoded.index) == IDS


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (pd.DataFrame({"title": ["x", "y"]}), "no 'genres' column.*title"),
        (pd.DataFrame({"genres": ["A", "B"]}, index=[7, "7"]), "two rows for the id 7"),
        (pd.DataFrame({"movieId": [1, 2], "genres": ["A", "B"]}), r"set_index\('movieId'\)"),
        (pd.DataFrame({"genres": range(MAX_GENRES + 1)}), "limit is 500"),
        (pd.DataFrame({"Action": [1, None], "Drama": [0, 1]}), "'Action'.*blanks"),
    ],
)
def test_encode_genres_rejects_invalid_table(items, message):
    with pytest.raises(ValueError, match=message):
        encode_genres(items)


def test_encode_genres_requires_dataframe():
    with pytest.raises(TypeError, match="DataFrame"):
        encode_genres({"a": "Action"})


def test_rating_classes_keep_half_stars_distinct():
    ratings = np.arange(1, 11) / 2
    classes = RatingClasses.from_ratings(np.repeat(ratings, 2))
    np.testing.assert_array_equal(classes.values, ratings)
    assert classes.get_indices(np.array([0.5, 3.0, 3.1, 9, -1])).tolist() == [0, 5, 5, 9, 0]


@pytest.mark.parametrize("seed", range(5))
def test_rating_classes_preserve_mean_when_binning(seed):
    ratings = np.append(np.random.default_rng(seed).normal(-5, 2, 200), 10)
    classes = RatingClasses.from_ratings(ratings)
    binned = classes.values[classes.get_indices(ratings)]
    assert 2 < len(classes.values) < 11  # the bins below the outlier are empty
    assert binned.mean() == pytest.approx(ratings.mean())
    assert np.abs(binned - ratings).max() < np.ptp(ratings) / 11
