"""Data sets, readers, splits and simulators. This package never imports torch."""

from recutils.data.catalog import fetch, glove_path, load_dataset
from recutils.data.dataset import Dataset, LoadReport
from recutils.data.download import DataUnavailableError, cache_folder
from recutils.data.preprocessing import drop_duplicates, k_core, repeated_texts
from recutils.data.ratings_file.read import read_ratings
from recutils.data.simulation.movies import simulate_movies
from recutils.data.simulation.reviews import simulate_reviews
from recutils.data.splits import split
from recutils.data.truth import Truth
from recutils.data.yelp import read_yelp

__all__ = [
    "DataUnavailableError",
    "Dataset",
    "LoadReport",
    "Truth",
    "cache_folder",
    "drop_duplicates",
    "fetch",
    "glove_path",
    "k_core",
    "load_dataset",
    "read_ratings",
    "read_yelp",
    "repeated_texts",
    "simulate_movies",
    "simulate_reviews",
    "split",
]
