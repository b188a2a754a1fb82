"""One epoch of DeepCTR-Torch's DeepFM. The arguments are unpacked from sys.argv below."""

import json
import sys
import time
from statistics import median
from unittest import mock

import numpy as np
import pandas as pd
import torch

# On import, DeepCTR-Torch starts a thread that requests its latest version.
sys.modules["deepctr_torch.utils"] = mock.Mock(check_version=lambda version: None)

from deepctr_torch.inputs import DenseFeat, SparseFeat  # noqa: E402
from deepctr_torch.models import DeepFM  # noqa: E402

directory, rank, batch_size, learning_rate, *hidden = sys.argv[1:]
train, test = (pd.read_parquet(f"{directory}/{name}.parquet") for name in ("train", "test"))
dense = list(train.columns.drop(["user", "item", "rating"]))
mean = train["rating"].mean()


def build_inputs(rows, ids):
    indices = {name: index.get_indexer(rows[name]) + 1 for name, index in ids.items()}
    return indices | {"text": rows[dense].to_numpy()}


def fit_model():
    ids = {name: pd.Index(train[name].unique()) for name in ("user", "item")}
    columns = [SparseFeat(name, len(index) + 1, int(rank)) for name, index in ids.items()]
    columns.append(DenseFeat("text", len(dense)))  # one wide column is its fastest form
    model = DeepFM(columns, columns, dnn_hidden_units=list(map(int, hidden)), task="regression")
    model.compile(torch.optim.Adam(model.parameters(), lr=float(learning_rate)), "mse")
    targets = train[["rating"]].to_numpy() - mean
    model.fit(build_inputs(train, ids), targets, batch_size=int(batch_size), epochs=1, verbose=0)
    return model, ids


times = []
for _ in range(4):
    start = time.perf_counter()
    model, ids = fit_model()
    times.append(time.perf_counter() - start)
predicted = model.predict(build_inputs(test, ids), batch_size=4096).ravel() + mean
errors = predicted.clip(train["rating"].min(), train["rating"].max()) - test["rating"]
print(json.dumps({"seconds": median(times[1:]), "rmse": float(np.sqrt(np.mean(errors**2)))}))
