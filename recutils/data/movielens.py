"""MovieLens 100K, 1M and latest-small."""

import io
from pathlib import Path
from typing import Any

import pandas as pd

from recutils.data.dataset import Dataset, make_contiguous_folds, parse_unix_times
from recutils.data.download import Source
from recutils.data.ratings_file.delimited import shorten_separator

BASE_URL = "https://files.grouplens.org/datasets/movielens"
SOURCES = {
    "ml-100k": Source(
        f"{BASE_URL}/ml-100k.zip",
        {
            "ml-100k/u.data": "06416e597f82b7342361e41163890c81036900f418ad91315590814211dca490",
            "ml-100k/u.item": "553841ebc7de3a0fd0d6b62a204ea30c1e651aacfb2814c7a6584ac52f2c5701",
            "ml-100k/u.user": "f120e114da2e8cf314fd28f99417c94ae9ddf1cb6db8ce0e4b5995d40e90e62c",
        },
    ),
    "ml-1m": Source(
        f"{BASE_URL}/ml-1m.zip",
        dict.fromkeys(["ml-1m/ratings.dat", "ml-1m/movies.dat", "ml-1m/users.dat"]),
        md5="c4d9eecfca2ab87c1945afe126590906",
    ),
    "ml-latest-small": Source(
        f"{BASE_URL}/ml-latest-small.zip",
        {
            "ml-latest-small/ratings.csv": (
                "aa289ca83157595d0df6aea1be6a4ded676ddc4385472e8313a8ed9805352646"
            ),
            "ml-latest-small/movies.csv": (
                "5a5f32dd9bb3797b8e728a1b98958789d2b13f294a69fdfbc5727f8a9611aa07"
            ),
        },
    ),
}

GENRES = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime"),
    *("Documentary", "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery"),
    *("Romance", "Sci-Fi", "Thriller", "War", "Western"),
)

RATING_DTYPES = {"user": "int64", "item": "int64", "rating": "float64", "timestamp": "int64"}
MOVIE_DTYPES = {"item": "int64", "title": str, "genres": str}


def read_dataset(name: str, directory: Path) -> Dataset:
    """Read one of the three data sets from a data directory."""
    directory = directory / name
    users = None
    if name == "ml-100k":
        ratings = _read_table(directory / "u.data", RATING_DTYPES, "\t")
        details = dict.fromkeys(["title", "released", "on_video", "url"], str)
        flags = dict.fromkeys(GENRES, "int64")
        movies = _read_table(directory / "u.item", {"item": "int64"} | details | flags, "|")
        movies["genres"] = join_genres(movies[list(GENRES)])
        dtypes = {"user": "int64", "age": "int64", "gender": str, "occupation": str, "zip": str}
        users = _read_table(directory / "u.user", dtypes, "|")
    elif name == "ml-1m":
        ratings = _read_table(directory / "ratings.dat", RATING_DTYPES, "::")
        movies = _read_table(directory / "movies.dat", MOVIE_DTYPES, "::")
        # Occupations are integer codes here. They stay strings, so models treat them as categories.
        dtypes = {"user": "int64", "gender": str, "age": "int64", "occupation": str, "zip": str}
        users = _read_table(directory / "users.dat", dtypes, "::")
    else:
        ratings = _read_table(directory / "ratings.csv", RATING_DTYPES, ",", "utf-8", header=0)
        movies = _read_table(directory / "movies.csv", MOVIE_DTYPES, ",", "utf-8", header=0)
        movies["genres"] = movies["genres"].replace("(no genres listed)", GENRES[0])

    ratings["timestamp"] = parse_unix_times(ratings["timestamp"])
    movies["title"] = movies["title"].str.strip()
    movies["year"] = movies["title"].str.extract(r".*\((\d{4})\b", expand=False).astype(float)
    return Dataset(
        name,
        ratings,
        items=movies.set_index("item")[["title", "year", "genres"]],
        users=None if users is None else users.set_index("user")[["age", "gender", "occupation"]],
        folds=make_contiguous_folds(ratings) if name == "ml-100k" else None,
    )


def join_genres(flags: pd.DataFrame) -> list[str]:
    """Convert multi-hot genre columns to strings such as ``"Action|Comedy"``."""
    names = flags.columns.to_numpy()
    return ["|".join(names[row]) for row in flags.to_numpy(dtype=bool)]


def _read_table(
    path: Path,
    dtypes: dict[str, Any],
    separator: str,
    encoding: str = "latin-1",
    header: int | None = None,
) -> pd.DataFrame:
    content, separator = shorten_separator(path.read_bytes(), separator)
    options = {"sep": separator, "header": header, "encoding": encoding, "na_filter": False}
    try:
        return pd.read_csv(io.BytesIO(content), names=list(dtypes), dtype=dtypes, **options)
    except ValueError as error:
        raise ValueError(f"{path} has an unexpected format ({error}). Replace the file.") from None
