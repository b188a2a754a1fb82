"""The closing chapter's comparison of every model. The optional argument is a cache directory."""

import sys

import recutils
from recutils.book.stored_results import save_results
from recutils.book.studies.final import generate_tables

# With more threads, busy-waiting would count as CPU time.
COMMAND = "OMP_NUM_THREADS=1 python -m scripts.sweeps.what_works"


def main(cache: str | None = None) -> None:
    movies = recutils.load_dataset("ml-100k")
    reviews = recutils.load_dataset("amazon-2014/Musical_Instruments")
    for name, table in generate_tables(movies, reviews, "cpu", cache=cache):
        save_results(f"what-works-{name}", table, COMMAND)


if __name__ == "__main__":
    main(*sys.argv[1:])
