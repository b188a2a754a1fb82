"""Cornac's and Surprise's matrix factorization, with hyperparameters tuned for MovieLens 100K."""

import json
import sys
import time
from pathlib import Path
from statistics import median

import cornac
import numpy as np
import pandas as pd
import surprise

train, test = (pd.read_parquet(Path(sys.argv[1], f"{part}.parquet")) for part in ("train", "test"))
pairs = list(zip(test.user.tolist(), test.item.tolist(), strict=True))


def measure_time(function, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return median(times), result


def fit_cornac(seed):
    rows = list(zip(train.user.tolist(), train.item.tolist(), train.rating.tolist(), strict=True))
    model = cornac.models.MF(k=100, max_iter=50, learning_rate=0.01, lambda_reg=0.1, seed=seed)
    return model.fit(cornac.data.Dataset.from_uir(rows))


def predict_cornac(model):
    users, items = model.uid_map, model.iid_map
    return [model.rate(users.get(u, len(users)), items.get(i, len(items))) for u, i in pairs]


def recommend_cornac(model):
    return [model.recommend(u, 10, True, model.train_set) for u in model.uid_map]


def fit_surprise():
    data = surprise.Dataset.load_from_df(train, surprise.Reader()).build_full_trainset()
    return surprise.SVD(n_epochs=50, lr_all=0.01, reg_all=0.1, random_state=0).fit(data)


def recommend_surprise(model):
    data, lists = model.trainset, []
    for user in data.all_users():
        rated, raw_id = {item for item, _ in data.ur[user]}, data.to_raw_uid(user)
        unrated = [data.to_raw_iid(item) for item in data.all_items() if item not in rated]
        lists.append(sorted(unrated, key=lambda item: -model.predict(raw_id, item).est)[:10])
    return lists


def measure_library(fit, predict, recommend, repeats):
    fit_seconds, model = measure_time(fit, repeats)
    predict_seconds, predictions = measure_time(lambda: predict(model), repeats)
    return {
        "fit": fit_seconds,
        "predict": predict_seconds,
        "top": measure_time(lambda: recommend(model), repeats)[0],
        "rmse": float(np.sqrt(np.mean((np.array(predictions) - test.rating) ** 2))),
    }


# Cornac uses every core only when it has no seed. Report the faster configuration.
cornac_runs = [
    measure_library(lambda s=s: fit_cornac(s), predict_cornac, recommend_cornac, 3)
    for s in (0, None)
]
surprise_run = measure_library(
    fit_surprise, lambda m: [m.predict(*pair).est for pair in pairs], recommend_surprise, 1
)
print(
    json.dumps({"Cornac": min(cornac_runs, key=lambda run: run["fit"]), "Surprise": surprise_run})
)
