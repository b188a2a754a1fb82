"""``read_yelp`` against chunked ``pandas.read_json``, on an archive of the real shape and size.

It is generated: 150,346 businesses and seven million reviews, of which 2.5% are of clinics.
It takes about 2.5 GB in the temporary directory while the benchmark runs.
"""

import gzip
import os
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from benchmarks.harness import BenchmarkResult, create_process_pool, get_peak_memory_gb
from recutils.data import drop_duplicates, read_yelp
from tests.yelp_archive import build_business_record, build_review_record, encode_json_lines

REVIEW_COUNT, BUSINESS_COUNT, CLINIC_COUNT = 7_000_000, 150_346, 11_000
BLOCK_SIZE, CLINIC_ROW_COUNT = 10_000, 250  # reviews per block: all, and of clinics
CATEGORY = "Health & Medical"
TAR_NAME = "Yelp JSON/yelp_dataset.tar"


def write_archive(path: Path, n_reviews: int) -> int:
    """Write the zip, and return the size of its review file.

    To save minutes of compression, all blocks reuse one gzip member for their non-clinic reviews.
    Clinic reviews are unique to each block.
    """
    rng = np.random.default_rng(0)
    letters = np.array(list("etaoinshrdlucmfwypvbgk"))
    words = np.array(["".join(rng.choice(letters, rng.integers(2, 8))) for _ in range(20_000)])
    weights = 1 / np.arange(2, len(words) + 2)
    corpus = " ".join(rng.choice(words, 2_000_000, p=weights / weights.sum()))
    ids = [rng.bytes(11).hex() for _ in range(BUSINESS_COUNT)]

    def generate_reviews(count: int, businesses: list[str]) -> bytes:
        records = []
        for number in range(count):
            start, length = rng.integers(len(corpus) - 9_000), int(rng.gamma(2, 270))
            text = f'{corpus[start : start + length]}.\n\n"Café" {start}'
            user, item = rng.bytes(11).hex(), businesses[rng.integers(len(businesses))]
            stars, date = float(1 + start % 5), f"2019-03-{1 + start % 28:02} 10:11:12"
            records.append(build_review_record(number, user, item, stars, text, date))
        return encode_json_lines(records)

    def compress(content: bytes) -> tuple[int, bytes]:
        return len(content), gzip.compress(content, compresslevel=4)

    categories = (["Doctors", CATEGORY], ["Restaurants", "Food"])
    businesses = [
        build_business_record(item, item, categories[k >= CLINIC_COUNT])
        for k, item in enumerate(ids)
    ]
    others = compress(generate_reviews(BLOCK_SIZE - CLINIC_ROW_COUNT, ids[CLINIC_COUNT:]))
    files = {"business": [compress(encode_json_lines(businesses))], "review": []}
    for _ in range(n_reviews // BLOCK_SIZE):
        files["review"] += [
            others,
            compress(generate_reviews(CLINIC_ROW_COUNT, ids[:CLINIC_COUNT])),
        ]
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive,
        archive.open(TAR_NAME, "w", force_zip64=True) as tar,
    ):
        for kind, chunks in files.items():
            member = tarfile.TarInfo(f"yelp_academic_dataset_{kind}.json")
            member.size = sum(size for size, _ in chunks)
            tar.write(gzip.compress(member.tobuf()))
            for _, chunk in chunks:
                tar.write(chunk)
            tar.write(gzip.compress(bytes(-member.size % tarfile.BLOCKSIZE)))
        tar.write(gzip.compress(bytes(2 * tarfile.BLOCKSIZE)))
    return member.size


@contextmanager
def open_member(path: Path, kind: str) -> Iterator[IO[bytes] | None]:
    with zipfile.ZipFile(path) as zipped, tarfile.open(fileobj=zipped.open(TAR_NAME)) as tar:
        yield tar.extractfile(next(member for member in tar if kind in member.name))


def read_with_pandas(path: Path) -> pd.DataFrame:
    with open_member(path, "business") as stream:
        businesses = pd.read_json(stream, lines=True)
    is_medical = businesses["categories"].str.split(", ").map(lambda names: CATEGORY in names)
    clinics = businesses.loc[is_medical, "business_id"].to_numpy(dtype=object)
    names = {"user_id": "user", "business_id": "item", "stars": "rating", "date": "timestamp"}
    with open_member(path, "review") as stream:
        chunks = pd.read_json(stream, lines=True, chunksize=100_000)
        selected = [
            chunk.loc[chunk["business_id"].isin(clinics), [*names, "text"]] for chunk in chunks
        ]
    return drop_duplicates(pd.concat(selected).rename(columns=names))


def read_with_recutils(path: Path) -> pd.DataFrame:
    os.environ["RECUTILS_CACHE"] = str(path.parent / "cache")
    return read_yelp(path, CATEGORY).ratings


def measure_reader(read: Callable[[Path], pd.DataFrame], path: Path) -> dict[str, Any]:
    start, cpu_start = time.perf_counter(), time.process_time()
    ratings = read(path)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    peak = get_peak_memory_gb()
    rows = ratings[["user", "item", "rating", "text", "timestamp"]]
    rows = rows.astype({"rating": float, "timestamp": "datetime64[s]"})
    return {
        "seconds": seconds,
        "cpu": cpu,
        "gb": peak,
        "rows": len(rows),
        "hash": int(pd.util.hash_pandas_object(rows, index=False).sum()),
    }


def run_benchmark(n_reviews: int = REVIEW_COUNT) -> list[BenchmarkResult]:
    with tempfile.TemporaryDirectory() as directory, create_process_pool() as pool:
        path = Path(directory, "Yelp-JSON.zip")
        size = pool.submit(write_archive, path, n_reviews).result()
        ours, cached, peer = (
            pool.submit(measure_reader, read, path).result()
            for read in (read_with_recutils, read_with_recutils, read_with_pandas)
        )
    if not ours["hash"] == cached["hash"] == peer["hash"]:
        raise AssertionError(f"The readers disagree: {ours}, {cached}, {peer}")
    note = (
        f"One run each on a generated zip, with {size / 1e9:.1f} GB of reviews; both give the same "
        f"{ours['rows']:,} rows. Peak memory {ours['gb']:.2f} GB against {peer['gb']:.2f} GB; "
        f"processor time {ours['cpu']:.0f} s against {peer['cpu']:.0f} s. "
        f"A second call, from the cache, takes {cached['seconds']:.1f} s."
    )
    job = f"`read_yelp`, {n_reviews:,} reviews"
    return [
        BenchmarkResult(
            job, "chunked `pandas.read_json`", ours["seconds"], peer["seconds"], 2, note
        )
    ]
