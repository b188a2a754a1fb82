"""Shared benchmark helpers: the result type, timing, peak memory and peer subprocesses."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from recutils.book.stored_results import describe_machine

ROOT = Path(__file__).resolve().parents[1]
DEVICE = os.environ.get("DEVICE") or "cpu"  # make bench DEVICE=cuda


@dataclass(frozen=True)
class BenchmarkResult:
    """One row of the speed table. ``note`` gives both sides' errors, and any first-call cost."""

    job: str
    peer: str
    seconds: float
    peer_seconds: float
    target: float
    note: str = ""


def describe_hardware(device: str = DEVICE) -> str:
    if device == "cpu":
        return describe_machine()
    import torch  # a local import, so that it is not in the peak memory of jobs without torch

    return f"an {torch.cuda.get_device_name(device)}, with {describe_machine()}"


def measure_time(function: Callable[[], Any], repeats: int = 5) -> tuple[float, Any]:
    """Return the median wall time of ``function``, and its last return value."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return median(times), result


def create_process_pool() -> ProcessPoolExecutor:
    """Return a pool that runs each job in a new process, to isolate the job's peak memory."""
    # Not "spawn": on Linux, a spawned process starts with its parent's peak.
    return ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1)


def get_peak_memory_gb() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def run_peer(
    script: str, *arguments: object, package_path: object = None, **frames: pd.DataFrame
) -> Any:
    """Run a script of benchmarks/peers in the peers' environment, and parse its last line as JSON.

    Its first argument is a directory that holds each of ``frames`` as ``<name>.parquet``. With
    ``package_path``, it runs in this environment instead, and imports recutils from there.
    """
    with tempfile.TemporaryDirectory() as directory:
        for name, frame in frames.items():
            frame.to_parquet(Path(directory, f"{name}.parquet"))
        python, path = ROOT / ".venv-peers/bin/python", ROOT / "benchmarks/peers" / script
        environment = None
        if package_path is not None:
            python, environment = (
                Path(sys.executable),
                os.environ | {"PYTHONPATH": str(package_path)},
            )
        command = [str(argument) for argument in (python, path, directory, *arguments)]
        output = subprocess.run(
            command, check=True, stdout=subprocess.PIPE, text=True, env=environment
        ).stdout
    return json.loads(output.splitlines()[-1])
