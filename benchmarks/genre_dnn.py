"""GenreDNN's batched networks against a loop that trains one torch model per user."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import nn

import recutils
from benchmarks.harness import BenchmarkResult, measure_time
from recutils.book.studies.genre import PUBLISHED_PARAMETERS, split_per_user
from recutils.evaluation import rmse
from recutils.models import GenreDNN

LOOP_USER_COUNT = 26  # every user costs the same, so the loop's time is scaled up from these


def train_per_user(
    train: pd.DataFrame, test: pd.DataFrame, items: pd.DataFrame, fused: bool | None = None
) -> pd.Series:
    """Train the same network, with the same initialization and schedule, in plain torch."""
    multi_hot = items["genres"].str.get_dummies().astype("float32")
    genre_count, predictions = multi_hot.shape[1], []
    width = 2 * genre_count + 1
    for user, rows in train.groupby("user"):
        genres = torch.tensor(multi_hot.loc[rows["item"]].to_numpy())
        preferences = genres.sum(0) / genres.sum()
        inputs, classes = genres * preferences, torch.tensor(rows["rating"].to_numpy(int) - 1)
        network = nn.Sequential(
            *(nn.Linear(genre_count, width), nn.ReLU(), nn.Dropout(0.2)),
            *(nn.Linear(width, width), nn.ReLU(), nn.Dropout(0.2)),
            nn.Linear(width, 5),
        )
        for layer in list(network)[::3]:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        optimizer = torch.optim.Adam(network.parameters(), eps=1e-7, fused=fused)
        for _ in range(1000):
            for batch in torch.randperm(len(rows)).split(20):
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(inputs[batch]), classes[batch]).backward()
                optimizer.step()
        test_rows = test[test["user"] == user]
        logits = network.eval()(
            torch.tensor(multi_hot.loc[test_rows["item"]].to_numpy()) * preferences
        )
        predictions.append(pd.Series(logits.argmax(1).numpy() + 1, test_rows.index))
    return pd.concat(predictions)


def run_benchmark() -> list[BenchmarkResult]:
    data = recutils.load_dataset("ml-100k")
    train, test = split_per_user(data.ratings, 60, seed=0)
    users = np.unique(train["user"])
    model = GenreDNN(data.items, device="cpu", **PUBLISHED_PARAMETERS)
    GenreDNN(data.items, device="cpu", epochs=1).fit(train)  # torch loads its optimizers once
    seconds, predictions = measure_time(lambda: model.fit(train).predict(test), repeats=3)
    predictions = pd.Series(predictions, test.index)

    torch.manual_seed(0)
    sample = train[train["user"].isin(users[:LOOP_USER_COUNT])]
    loop = partial(train_per_user, sample, test, data.items)
    loop_seconds, peer_predictions = measure_time(loop, repeats=1)
    fused_seconds, _ = measure_time(partial(loop, fused=True), repeats=1)
    scale, expected = len(users) / LOOP_USER_COUNT, test["rating"][peer_predictions.index]
    error = rmse(expected, predictions[peer_predictions.index])
    note = (
        f"MovieLens 100K, 60 ratings a user, as published. The loop is timed on {LOOP_USER_COUNT} "
        f"users and scaled to all. Test RMSE on those users: ours "
        f"{error:.3f}, the loop {rmse(expected, peer_predictions):.3f}. With "
        f"`fused=True` in its Adam, the loop takes {fused_seconds * scale:.0f} s, a ratio of "
        f"{fused_seconds * scale / seconds:.0f}×."
    )
    job = f"`GenreDNN`, {len(users)} users, 1,000 epochs"
    return [
        BenchmarkResult(
            job, "a loop of one torch model a user", seconds, loop_seconds * scale, 40, note
        )
    ]
