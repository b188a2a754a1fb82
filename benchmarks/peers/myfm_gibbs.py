"""myFM's Gibbs sampler on ids, implicit feedback and the day, as relation blocks."""

import json
import sys
import time
from pathlib import Path

import myfm
import numpy as np
import pandas as pd
from scipy import sparse

train, test = (pd.read_parquet(Path(sys.argv[1], f"{part}.parquet")) for part in ("train", "test"))


def encode_one_hot(indices, size):
    return sparse.identity(size, format="csr")[indices]


def fit_and_predict():
    parts = [part.assign(day=part.timestamp.dt.floor("D")) for part in (train, test)]
    ids = {name: pd.Index(parts[0][name].unique()) for name in ("day", "user", "item")}
    days, users, items = (len(index) + 1 for index in ids.values())  # index 0 is for unknown ids
    indices = [{name: ids[name].get_indexer(part[name]) + 1 for name in ids} for part in parts]
    cells = indices[0]["user"], indices[0]["item"]
    rated = sparse.csr_matrix((np.ones(len(train)), cells), (users, items))
    tables = {}
    for name, interactions in (("user", rated), ("item", rated.T.tocsr())):
        normalizer = sparse.diags(np.maximum(interactions.getnnz(axis=1), 1) ** -0.5)
        tables[name] = sparse.hstack(
            [sparse.identity(interactions.shape[0]), normalizer @ interactions], format="csr"
        )
    blocks = [[myfm.RelationBlock(part[name], tables[name]) for name in tables] for part in indices]
    model = myfm.MyFMRegressor(rank=10).fit(
        encode_one_hot(indices[0]["day"], days),
        train.rating.to_numpy(float),
        X_rel=blocks[0],
        group_shapes=[days, users, items, items, users],
        n_iter=200,
        n_kept_samples=195,
    )
    fit_end_time = time.perf_counter()
    return fit_end_time, model.predict(encode_one_hot(indices[1]["day"], days), blocks[1]).clip(
        1, 5
    )


start = time.perf_counter()
fit_end_time, predictions = fit_and_predict()
result = {
    "fit": fit_end_time - start,
    "predict": time.perf_counter() - fit_end_time,
    "rmse": float(np.sqrt(np.mean((predictions - test.rating) ** 2))),
}
print(json.dumps(result))
