"""``python -m benchmarks.devices`` times each torch model's default fit on the CPU and on a GPU."""

import inspect

import pandas as pd
import torch
from sklearn.base import clone

import recutils
from benchmarks.harness import ROOT, describe_hardware, measure_time
from recutils import models
from recutils.models.base import Recommender
from recutils.text.reuse import forget_features

TABLE_PATH = ROOT / "book" / "reference" / "devices-table.txt"
TITLES = {
    "ml-100k": "MovieLens 100K",
    "ml-1m": "MovieLens 1M",
    "amazon-2014/Musical_Instruments": "Musical Instruments",
}
CPU_THREADS = 2  # what a free Colab runtime has
SAMPLE_ROW_COUNT = 2_000


def list_datasets(name: str) -> list[tuple[str, int | None]]:
    """Return the model's data sets, each with an approximate row count; ``None`` means all."""
    if "tokenizer" in inspect.signature(getattr(models, name)).parameters:
        return [("amazon-2014/Musical_Instruments", count) for count in (SAMPLE_ROW_COUNT, None)]
    large: list[tuple[str, int | None]] = [("ml-1m", None)] if name in ("MF", "PMF") else []
    return [("ml-100k", SAMPLE_ROW_COUNT), ("ml-100k", None), *large]


def sample_users(ratings: pd.DataFrame, row_count: int | None) -> pd.DataFrame:
    fraction = 1 if row_count is None else row_count / len(ratings)
    users = ratings["user"].drop_duplicates().sample(frac=fraction, random_state=0)
    return ratings[ratings["user"].isin(users)]


def time_fit(model: Recommender, ratings: pd.DataFrame, device: str) -> tuple[float, float]:
    """Return the seconds of one full fit, text preparation included, and its test RMSE."""
    train, valid, test = recutils.split(ratings)
    model = clone(model).set_params(device=device)
    clone(model).set_params(epochs=2).fit(train[:1000], valid=valid)  # warm-up: loads GPU kernels
    forget_features()
    seconds, _ = measure_time(lambda: model.fit(train, valid=valid), repeats=1)
    return seconds, -model.score(test)


def main() -> None:
    torch.set_num_threads(CPU_THREADS)
    lines = ["| Model | Data | Interactions | CPU | GPU | CPU's RMSE | GPU's RMSE |"]
    lines.append("|---|---|--:|--:|--:|--:|--:|")
    for name in models.__all__:
        parameters = inspect.signature(cls := getattr(models, name)).parameters
        for dataset, row_count in list_datasets(name) if "device" in parameters else []:
            data = recutils.load_dataset(dataset)
            model = cls(items=data.items) if "items" in parameters else cls()
            ratings = sample_users(data.ratings, row_count)
            gpu, cpu = (time_fit(model, ratings, device) for device in ("cuda", "cpu"))
            cells = f"{cpu[0]:.2f}&nbsp;s | {gpu[0]:.2f}&nbsp;s | {cpu[1]:.3f} | {gpu[1]:.3f}"
            lines.append(f"| `{name}` | {TITLES[dataset]} | {len(ratings):,} | {cells} |")
            print(lines[-1], flush=True)
    footer = f"Measured on {describe_hardware('cuda')}. The CPU fits use {CPU_THREADS} threads."
    TABLE_PATH.write_text("\n".join([*lines, "", footer, ""]), "utf-8")


if __name__ == "__main__":
    main()
