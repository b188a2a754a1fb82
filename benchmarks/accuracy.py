"""``python -m benchmarks.accuracy [CACHE]`` rewrites the manual's table of the networks' errors."""

import sys

import recutils
from benchmarks.harness import ROOT
from recutils.book.stored_results import describe_machine
from recutils.models import Biases, DeepCoNN, DeepFM, DeepFRR

TABLE_PATH = ROOT / "book" / "reference" / "accuracy-table.txt"
#: Each data set's title, and its target test MSE for each network.
DATASETS = {
    "amazon-2014/Amazon_Instant_Video": ("Instant Video", 0.920, 0.888, 0.885),
    "amazon-2014/Digital_Music": ("Digital Music 2014", 0.825, 0.800, 0.795),
    "amazon-2018/Digital_Music": ("Digital Music 2018", 0.345, 0.312, 0.308),
}


def main(cache: str | None = None) -> None:
    networks = {cls.__name__: cls(device="cpu") for cls in (DeepCoNN, DeepFRR, DeepFM)}
    lines = ["| Data | Model | Test MSE | Minus `Biases` (95% interval) | Kept epoch | Target |"]
    lines.append("|---|---|--:|--:|--:|--:|")
    for name, (title, *targets) in DATASETS.items():
        ratings, models = recutils.load_dataset(name).ratings, {"Biases": Biases(), **networks}
        results = recutils.compare(models, ratings, seeds=1, metric="mse", cache=cache)
        lines.append(f"| {title} | `Biases` | {results.mse['Biases']:.4f} | | | |")
        for model, target in zip(networks, targets, strict=True):
            mse, gap = results.mse[model], results.interval(model, "Biases")
            verdict = f"{target:.3f}" + ("" if mse <= target else ", missed")
            cells = f"{mse:.4f} | {gap:+.3f} | {results.best_epoch[model]:.0f} | {verdict}"
            lines.append(f"| | `{model}` | {cells} |")
            print(lines[-1], flush=True)
    TABLE_PATH.write_text(
        "\n".join([*lines, "", f"Measured on {describe_machine()}.", ""]), "utf-8"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
