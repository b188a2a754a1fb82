"""Runs one job with whichever recutils is on the path, and prints its seconds and test MSE."""

import json
import sys
import time
from pathlib import Path

import pandas as pd

from recutils import models

directory, job, name = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
train, valid, test = (
    pd.read_parquet(directory / f"{x}.parquet") for x in ("train", "valid", "test")
)
model = getattr(models, name)(device="cpu")
model.set_params(epochs=1).fit(train[:1000], valid=valid[:100]).recommend(
    train["user"][:2]
)  # warm-up
if job == "fit":
    model = getattr(models, name)(device="cpu")
    start = time.perf_counter()
    model.fit(train, valid=valid)
else:
    model.fit(train, valid=valid)
    start = time.perf_counter()
    model.recommend(train["user"].unique()[:1000], n=10)
print(json.dumps({"seconds": time.perf_counter() - start, "mse": model.score(test) ** 2}))
