"""``python -m benchmarks.scaling [NAME ...]`` times every model and reader at three sizes."""

import inspect
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import recutils
from benchmarks.harness import ROOT, create_process_pool, get_peak_memory_gb, measure_time
from recutils import models
from recutils.book.stored_results import describe_machine
from recutils.models.base import Recommender

ROW_COUNTS = (1_000, 100_000, 1_000_000)
FORMATS = ("csv", "jsonl", "parquet")
TABLE_PATH = ROOT / "book" / "reference" / "scaling-table.txt"
RESULTS_PATH = ROOT / "benchmarks" / "results" / "scaling.csv"
GENRES = ["Action", "Comedy|Drama", "Drama|War", "Horror|Sci-Fi|Action", "Romance|Comedy"]


def generate_ratings(n_rows: int, text: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Generate string ids, very skewed histories, and reviews of 20 words (median) to 2,000."""
    rng = np.random.default_rng(0)

    def sample_skewed(n_values: int, size: int) -> np.ndarray:
        return (n_values * rng.random(size) ** 4).astype(int)

    n_users, n_items = n_rows // 10, n_rows // 20
    pairs = pd.unique(
        sample_skewed(n_users, 3 * n_rows) * n_items + sample_skewed(n_items, 3 * n_rows)
    )
    users, items = np.divmod(pairs[:n_rows], n_items)
    user_factors = rng.normal(0, 0.6, (n_users, 2))
    item_factors = rng.normal(0, 0.6, (n_items, 2))
    user_rows, item_rows = user_factors[users], item_factors[items]
    scores = 3.6 + user_rows[:, 0] + item_rows[:, 0] + user_rows[:, 1] * item_rows[:, 1]
    ratings = np.rint(rng.normal(scores, 0.7)).clip(1, 5)
    item_ids = pd.Index([f"B{number:09X}" for number in range(n_items)])
    rows = pd.DataFrame({"user": [f"user-{u}" for u in users], "item": item_ids[items]})
    rows["rating"] = ratings
    if text:
        words = np.array(["".join(word) for word in rng.choice([*"aeioudlmnrst"], (20_000, 6))])
        lengths = rng.lognormal(3, 1, len(rows)).astype(int).clip(max=2_000)
        rows["text"] = [" ".join(words[sample_skewed(len(words), n)].tolist()) for n in lengths]
    return rows, pd.DataFrame({"genres": rng.choice(GENRES, n_items)}, index=item_ids)


def time_model(name: str, n_rows: int, directory: Path) -> dict[str, float]:
    model_class = getattr(models, name)
    accepted = inspect.signature(model_class).parameters
    # A fixed number of epochs, because early stopping would hide how the time grows.
    parameters = {"device": "cpu", **({"epochs": 1} if "learning_rate" in accepted else {})}

    def build_model(items: pd.DataFrame) -> Recommender:
        return model_class(
            **{k: v for k, v in {**parameters, "items": items}.items() if k in accepted}
        )

    rows, items = generate_ratings(200, text=True)
    uses_text = build_model(items).fit(rows).get_input_spec().uses_text  # also a warm-up
    rows, items = generate_ratings(n_rows, uses_text)
    fit_seconds, model = measure_time(lambda: build_model(items).fit(rows), 1)
    pairs = rows.sample(frac=0.1, random_state=0)
    jobs = {
        "predict": lambda: model.predict(pairs),
        "top 10": lambda: model.recommend(rows.user.unique()[:20]),
        "save": lambda: model.save(directory / "model"),
        "load": lambda: recutils.load_model(directory / "model", device="cpu"),
    }
    return {"fit": fit_seconds} | {
        job: measure_time(function, 1)[0] for job, function in jobs.items()
    }


def write_files(n_rows: int, directory: Path) -> None:
    rows, _ = generate_ratings(n_rows, text=True)
    rows.to_csv(directory / "rows.csv", index=False)
    rows.to_json(directory / "rows.jsonl", orient="records", lines=True)
    rows.to_parquet(directory / "rows.parquet")


def measure_job(name: str, n_rows: int, directory: Path) -> dict[str, object]:
    if name in FORMATS:
        read = recutils.read_ratings
        seconds = {"load": measure_time(lambda: read(directory / f"rows.{name}"), 1)[0]}
    else:
        seconds = time_model(name, n_rows, directory)
    return {"name": name, "rows": n_rows, **seconds, "GB": get_peak_memory_gb()}


def format_table(results: pd.DataFrame) -> str:
    columns = ["fit", "predict", "top 10", "save", "load", "GB"]
    lines = [f"| | Interactions | {' | '.join(columns)} |", "|---|" + "--:|" * (len(columns) + 1)]
    for _, row in results.iterrows():
        cells = ["" if pd.isna(row[key]) else f"{float(f'{row[key]:.2g}'):g}" for key in columns]
        lines.append(f"| `{row['name']}` | {row['rows']:,} | {' | '.join(cells)} |")
    return "\n".join([*lines, "", f"Measured on {describe_machine()}.", ""])


def main() -> None:
    all_names = [*models.__all__, *FORMATS]
    names, measured = sys.argv[1:] or all_names, []
    with create_process_pool() as pool:
        for n_rows in ROW_COUNTS:
            with tempfile.TemporaryDirectory() as directory:
                if set(names) & set(FORMATS):
                    pool.submit(write_files, n_rows, Path(directory)).result()
                for name in names:
                    measured.append(
                        pool.submit(measure_job, name, n_rows, Path(directory)).result()
                    )
                    print(measured[-1], flush=True)
    previous = [pd.read_csv(RESULTS_PATH)] if RESULTS_PATH.exists() else []
    results = pd.concat([*previous, pd.DataFrame(measured)])
    results = results.drop_duplicates(["name", "rows"], keep="last").sort_values("rows")
    results = results.sort_values("name", key=lambda n: n.map(all_names.index), kind="stable")
    results.to_csv(RESULTS_PATH, index=False, float_format="%.4g")
    TABLE_PATH.write_text(format_table(results), encoding="utf-8")


if __name__ == "__main__":
    main()
