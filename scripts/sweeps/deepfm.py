"""Liu and Wu's full experiment on Musical Instruments: five splits, and ten seeds on one."""

from functools import partial

import pandas as pd

import recutils
from recutils.book.stored_results import save_results
from recutils.book.studies import topic as study

COMMAND = "python -m scripts.sweeps.deepfm"


def main() -> None:
    ratings = recutils.load_dataset("amazon-2014/Musical_Instruments").ratings
    runs = study.run_comparisons(partial(study.build_models, device="cpu"), ratings, range(5))
    save_results("deepfm-contest", study.tabulate_claims(runs), COMMAND)
    grids = {"n_topics": study.TOPIC_COUNTS, "vector_size": study.VECTOR_SIZES}
    sweeps = [study.run_sweep(ratings, *grid, range(5), "cpu") for grid in grids.items()]
    save_results("deepfm-sweeps", pd.concat(sweeps), COMMAND)
    save_results("deepfm-repeats", study.run_repeats(ratings, range(10), "cpu"), COMMAND)


if __name__ == "__main__":
    main()
