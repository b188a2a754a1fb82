"""Hou, Xie and Chen's experiments on four Amazon data sets, three splits each."""

from recutils.book.stored_results import save_results
from recutils.book.studies.review import run_deepfrr_study

DATASETS = [
    "amazon-2014/Musical_Instruments",
    "amazon-2018/All_Beauty",
    "amazon-2018/Gift_Cards",
    "amazon-2018/Magazine_Subscriptions",
]


def main() -> None:
    table = run_deepfrr_study(DATASETS, range(3), "glove", "cpu")
    save_results("deep-frr", table, "python -m scripts.sweeps.deep_frr")


if __name__ == "__main__":
    main()
