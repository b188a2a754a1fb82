"""Amazon reviews: the 2014 and 2018 5-core files, and the 2023 raw ones."""

import re
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa

from recutils.data.dataset import Dataset, parse_unix_times
from recutils.data.download import Source
from recutils.data.jsonlines import read_reviews

UCSD_URL = "https://mcauleylab.ucsd.edu/public_datasets/data"
URL_TEMPLATES = {
    "amazon-2014": "https://snap.stanford.edu/data/amazon/productGraph/categoryFiles"
    "/reviews_{}_5.json.gz",
    "amazon-2018": UCSD_URL + "/amazon_v2/categoryFilesSmall/{}_5.json.gz",
    "amazon-2023": UCSD_URL + "/amazon_2023/raw/review_categories/{}.jsonl.gz",
}
HASHES = {
    "amazon-2014/Musical_Instruments": (
        "8e1aaab451ba61484dfe393f53d11886246bc426c7046b180b62352580f68c1d"
    ),
    "amazon-2018/All_Beauty": "2216c07d74d92744fefcff3cfe9eac5831634bcc77bfb2a47352f7d51f96cb86",
    "amazon-2018/Gift_Cards": "9a712964d5f4d6d6ce905efc63dd41fe1309dd02a6daa4e7e0570725a44261cf",
    "amazon-2018/Magazine_Subscriptions": (
        "2092c2821ab8c720988443f1a1a2e203e6339595daa0f7bc1ca190e9181d7e7d"
    ),
}

COLUMNS = ["user", "item", "rating", "text", "timestamp"]
TYPES = [pa.string(), pa.string(), pa.float64(), pa.string(), pa.int64()]
FIELDS = ["reviewerID", "asin", "overall", "reviewText", "unixReviewTime"]
FIELDS_2023 = ["user_id", "parent_asin", "rating", "text", "timestamp"]  # `asin` is a variant


def build_source(name: str) -> Source:
    """Return the source of a data set such as ``amazon-2014/Musical_Instruments``."""
    edition, _, category = name.partition("/")
    if not re.fullmatch(r"\w+", category, re.ASCII):
        raise ValueError(
            f"{name!r} needs a category as the publisher spells it, with underscores, "
            f"such as '{edition}/Musical_Instruments'."
        )
    url = URL_TEMPLATES[edition].format(category)
    files = {"amazon/" + url.rpartition("/")[2]: HASHES.get(name)}
    return Source(url, files, validate=partial(_read_file, name))


def read_dataset(name: str, directory: Path) -> Dataset:
    """Read one category from a data directory."""
    [filename] = build_source(name).files
    return Dataset(name, _read_file(name, directory / filename))


def _read_file(name: str, path: Path) -> pd.DataFrame:
    fields, unit = (FIELDS_2023, "ms") if name.startswith("amazon-2023") else (FIELDS, "s")
    with pa.input_stream(path) as stream:
        table = read_reviews(stream, path, pa.schema(zip(fields, TYPES, strict=True)))
    ratings = table.rename_columns(COLUMNS).to_pandas()
    if ratings.empty:
        raise ValueError(f"{path} contains no reviews. Replace the file.")
    try:
        ratings["timestamp"] = parse_unix_times(ratings["timestamp"], unit)
    except pd.errors.OutOfBoundsDatetime:
        raise ValueError(f"{path}: {fields[-1]!r} is not in {unit!r}. Replace the file.") from None
    return ratings
