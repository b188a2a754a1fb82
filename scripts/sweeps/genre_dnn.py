"""Cheng and Gao's full experiment on MovieLens 100K: seven training sizes, five folds each."""

import recutils
from recutils.book.stored_results import save_results
from recutils.book.studies import genre as study


def main() -> None:
    data = recutils.load_dataset("ml-100k")
    models = study.build_models(data.items, device="cpu")
    runs = {n: study.run_comparison(models, data.ratings, n, range(5)) for n in study.TRAIN_SIZES}
    curve = study.tabulate_learning_curve(runs)
    save_results("genre-dnn", curve, "python -m scripts.sweeps.genre_dnn")


if __name__ == "__main__":
    main()
