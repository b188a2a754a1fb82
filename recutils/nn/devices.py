"""Device selection, and seeding that leaves torch's global generator unchanged."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

# torch's generator is global to the process, and a Dask worker runs several fits in one.
_GENERATOR_LOCK = threading.RLock()


def resolve_device(name: str | torch.device) -> torch.device:
    """Turn a model's ``device`` parameter into a device. ``"auto"`` takes CUDA if it works."""
    text = str(name) if isinstance(name, str | torch.device) else ""
    if not re.fullmatch(r"auto|(cpu|cuda)(:\d+)?", text):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}.")
    if text == "auto":
        is_usable = torch.cuda.is_available() and _probe_cuda("cuda") is None
        return torch.device("cuda" if is_usable else "cpu")
    if text.startswith("cpu"):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ValueError(f"device={name!r}, but torch finds no CUDA GPU. Use device='auto'.")
    if error := _probe_cuda(text):
        raise ValueError(f"device={name!r}, but torch cannot use it: {error}. Use device='auto'.")
    return torch.device(text)


@cache
def _probe_cuda(name: str) -> str | None:
    """Launch one kernel, and return the error if any. A build may have no code for an old GPU."""
    try:
        torch.ones(1, device=name).add_(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        logging.getLogger("recutils").warning(f"torch cannot use the device {name!r}: {cause}")
        return cause
    return None


@contextmanager
def fork_seeded_rng(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch inside the block. Initializers and dropout take no generator of their own."""
    gpus = [device] if device.type == "cuda" else []
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
