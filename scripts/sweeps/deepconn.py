"""The DeepCoNN walk-through with one parameter changed at a time, on three splits."""

import recutils
from recutils.book.stored_results import save_results
from recutils.book.studies.review import run_deepconn_study


def main() -> None:
    ratings = recutils.load_dataset("amazon-2014/Musical_Instruments").ratings
    table = run_deepconn_study(ratings, range(3), "glove", "cpu")
    save_results("deepconn", table, "python -m scripts.sweeps.deepconn")


if __name__ == "__main__":
    main()
