"""The ablation from MF to BayesianMF, on the five folds of MovieLens 100K.

Given a file of MovieLens 1M's ratings, it scores the default model on a random tenth of those.
"""

import argparse
from pathlib import Path

import recutils
from recutils.book.stored_results import save_results
from recutils.book.studies.bayesian import build_ablation_models, tabulate_ablation
from recutils.models import BayesianMF

COMMAND = "python -m scripts.sweeps.beyond_the_papers"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="a file of MovieLens 1M's ratings")
    if (path := parser.parse_args().path) is None:
        data = recutils.load_dataset("ml-100k")
        results = recutils.compare(build_ablation_models(data, device="cpu"), splits=data.folds)
        save_results("beyond-the-papers", tabulate_ablation(results), COMMAND)
    else:
        models = {"BayesianMF": BayesianMF(device="cpu")}
        results = recutils.compare(models, recutils.read_ratings(path), seeds=1, sizes=(0.9, 0.1))
        save_results(
            "beyond-the-papers-1m", results[["rmse"]].reset_index(), f"{COMMAND} {path.name}"
        )


if __name__ == "__main__":
    main()
