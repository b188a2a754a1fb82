"""A DeepCoNN fit and each network's top 10, against version 0.1.0 from the git history."""

import subprocess
import tarfile
import tempfile
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd

import recutils
from benchmarks.harness import ROOT, BenchmarkResult, run_peer

COMMIT, PEER = "ac2028c", "recutils 0.1.0"
USER_COUNT, ITEM_COUNT = 1_000, 100_000


def generate_catalog() -> pd.DataFrame:
    """Return one short review per item. The cost of ranking does not depend on the values."""
    rng = np.random.default_rng(0)
    words = rng.integers(500, size=(ITEM_COUNT, 5))
    return pd.DataFrame(
        {
            "user": rng.integers(USER_COUNT, size=ITEM_COUNT),
            "item": np.arange(ITEM_COUNT),
            "rating": rng.integers(1, 6, ITEM_COUNT),
            "text": [" ".join(f"word{word}" for word in row) for row in words.tolist()],
        }
    )


def run_benchmark() -> list[BenchmarkResult]:
    command = ["git", "archive", COMMIT, "recutils"]
    archive = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    with tempfile.TemporaryDirectory() as directory, tarfile.open(fileobj=BytesIO(archive)) as tar:
        tar.extractall(directory, filter="data")

        def run_job(job: str, name: str, frames: Any) -> list[dict[str, float]]:
            frames = dict(zip(("train", "valid", "test"), frames, strict=True))
            return [
                run_peer("first_release.py", job, name, package_path=path, **frames)
                for path in (ROOT, directory)
            ]

        splits = recutils.split(recutils.load_dataset("amazon-2014/Digital_Music").ratings)
        ours, peer = run_job("fit", "DeepCoNN", splits)
        note = (
            "Default settings, with tokenizing, word2vec and validation. "
            f"Test MSE {ours['mse']:.3f}, and the peer's {peer['mse']:.3f}."
        )
        job = "`DeepCoNN` whole fit, 64,706 Digital Music reviews"
        results = [BenchmarkResult(job, PEER, ours["seconds"], peer["seconds"], 4, note)]
        rows = generate_catalog()
        held_out = rows[:100].assign(user=USER_COUNT)
        for name in ("DMF", "DeepCoNN", "DeepFRR", "DeepFM"):
            ours, peer = run_job("recommend", name, (rows, held_out, held_out))
            job = f"`{name}` top 10, {USER_COUNT:,} users × {ITEM_COUNT:,} items"
            results.append(BenchmarkResult(job, PEER, ours["seconds"], peer["seconds"], 3))
    return results
