"""Loading and fetching data sets by name."""

import gzip
from collections.abc import Callable
from pathlib import Path
from typing import Any

from recutils.data import amazon, movielens, yelp
from recutils.data.dataset import Dataset, clean_dataset
from recutils.data.download import Source, ensure_downloaded, find_local_copy
from recutils.data.ratings_file.read import RatingsSource, read_source
from recutils.data.simulation.movies import simulate_movies
from recutils.data.simulation.reviews import simulate_reviews

SIMULATORS: dict[str, Callable[[], Dataset]] = {
    "simulated-movies": simulate_movies,
    "simulated-reviews": simulate_reviews,
}
DATASET_NAMES = [
    *movielens.SOURCES,
    *(f"{edition}/<Category>" for edition in amazon.URL_TEMPLATES),
    "yelp-medical",
    *SIMULATORS,
]

GLOVE_HASH = "d8f717f8dd4b545cb7f418ef9f3d0c3e6e68a6f48b97d32f8b7aae40cb31f96f"
GLOVE_MIRROR_FILE = "glove/glove-wiki-gigaword-50.gz"


def _validate_glove_file(path: Path) -> None:
    with gzip.open(path) as lines:
        vector_count, dimension = map(int, lines.readline().split())
        if sum(line.count(b" ") >= dimension for line in lines) != vector_count:
            raise ValueError(f"{path.name} does not match its header of {vector_count:,} vectors.")


# Stanford publishes this file only inside a much larger zip, so download gensim's mirror.
GLOVE_MIRROR = Source(
    "https://github.com/piskvorky/gensim-data/releases/download/glove-wiki-gigaword-50"
    "/glove-wiki-gigaword-50.gz",
    {GLOVE_MIRROR_FILE: None},
    validate=_validate_glove_file,
)


def load_dataset(name: RatingsSource, *, keep_duplicates: bool = False, **options: Any) -> Dataset:
    """Load a data set by its name, or from a path.

    A published data set is read from ``RECUTILS_DATA`` or the cache, or else downloaded.

    Parameters
    ----------
    name
        ``ml-100k``, ``ml-latest-small``, ``ml-1m``, ``amazon-2014/<Category>``,
        ``amazon-2018/<Category>``, ``amazon-2023/<Category>``, ``yelp-medical``,
        ``simulated-movies`` or ``simulated-reviews``. Or anything that :func:`read_ratings` takes,
        or a directory, zip or tar for :func:`read_yelp`, of which every category is read.
    keep_duplicates
        Keep every row of a repeated user and item, not just the latest.
    **options
        For a file of ratings, the other arguments of :func:`read_ratings`.

    Raises
    ------
    DataUnavailableError
        The files have no local copy, and could not be downloaded.
    """
    if options or not isinstance(name, str | Path):
        return clean_dataset(read_source(name, **options), keep_duplicates)
    if name in SIMULATORS:
        return SIMULATORS[str(name)]()
    if name == "yelp-medical":
        return yelp.read_yelp(yelp.find_download(), keep_duplicates=keep_duplicates)
    if source := _find_source(name):
        reader = movielens if name in movielens.SOURCES else amazon
        data = reader.read_dataset(str(name), ensure_downloaded(source))
        return clean_dataset(data, keep_duplicates)
    path = _require_path(name)
    if yelp.is_yelp_download(path):
        return yelp.read_yelp(path, None, keep_duplicates=keep_duplicates)
    return clean_dataset(read_source(path), keep_duplicates)


def fetch(name: str | Path, *, download: bool = True) -> None:
    """Ensure that the files of a data set, or of ``"glove"``, exist locally. Nothing is loaded.

    With ``download=False`` no network request is made.

    Raises
    ------
    DataUnavailableError
        They do not, and could not be downloaded. Offline, this is raised within five seconds.
    """
    if name == "glove":
        glove_path(download=download)
    elif name == "yelp-medical":
        yelp.find_download()
    elif source := _find_source(name):
        ensure_downloaded(source, download)
    elif name not in SIMULATORS:
        _require_path(name)


def glove_path(*, download: bool = True) -> Path:
    """Return the text file of GloVe 6B's 50-dimensional vectors, downloading 66 MB if needed.

    The file may be gzip-compressed (``.gz``), and may start with a word2vec header line.
    """
    for filename in ("glove/glove.6B.50d.txt", "glove/glove.6B.50d.txt.gz"):
        source = Source("https://nlp.stanford.edu/data/glove.6B.zip", {filename: GLOVE_HASH})
        if directory := find_local_copy(source):
            return directory / filename
    return ensure_downloaded(GLOVE_MIRROR, download) / GLOVE_MIRROR_FILE


def _find_source(name: str | Path) -> Source | None:
    if isinstance(name, str) and name.partition("/")[0] in amazon.URL_TEMPLATES:
        return amazon.build_source(name)
    return movielens.SOURCES.get(name) if isinstance(name, str) else None


def _require_path(name: str | Path) -> Path:
    path = Path(name).expanduser()
    if not (name and path.exists()):
        raise ValueError(
            f"'{name}' is neither a file nor one of the data sets: {', '.join(DATASET_NAMES)}."
        )
    return path
