"""The fits behind the saved files: small, and trained until every tensor affects the output."""

import numpy as np
import pandas as pd

from recutils import models

USER_COUNT, ITEM_COUNT, ROW_COUNT = 30, 24, 560
SENTIMENTS = ["awful rude", "not helpful", "fine overall", "good friendly", "great wonderful"]


def generate_data():
    """Ratings with a user-item interaction that ids, texts and side data all reveal."""
    rng = np.random.default_rng(0)
    pairs = rng.choice(USER_COUNT * ITEM_COUNT, ROW_COUNT, replace=False)
    users, items = np.divmod(pairs, ITEM_COUNT)
    days = rng.integers(3, size=ROW_COUNT)
    scores = 3 + rng.normal(0, 0.5, USER_COUNT)[users] + rng.normal(0, 0.5, ITEM_COUNT)[items]
    scores += (
        np.where(users % 2 == items % 2, 1, -1) + rng.normal(0, 0.4, (USER_COUNT, 3))[users, days]
    )
    stars = np.clip(np.rint(scores + rng.normal(0, 0.2, ROW_COUNT)), 1, 5)
    filler = ["plot", "actor", "scene", "music", "ending", "script", "camera", "cast"]
    texts = [
        " ".join(
            [
                ["cinema", "sofa"][user % 2],
                ["laughs", "screams"][item % 2],
                SENTIMENTS[int(star) - 1],
                *rng.choice(filler, rng.integers(4)),
            ]
        )
        for user, item, star in zip(users, items, stars, strict=True)
    ]
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(days * 86_400 + 400 * (items % 3), "s")
    item_ids = np.array([f"film {item}" for item in range(ITEM_COUNT + 2)])  # two are never rated
    ratings = pd.DataFrame(
        {"user": users, "item": item_ids[items], "rating": stars, "text": texts, "timestamp": times}
    )
    genres = [["Comedy", "Horror", "Comedy|Drama", "Horror|Drama"][n % 4] for n in range(26)]
    item_data = pd.DataFrame({"genres": genres, "year": 1990 + np.arange(26)}, item_ids)
    user_data = pd.DataFrame(
        {"age": 20 + np.arange(USER_COUNT), "seat": np.resize(["cinema", "sofa"], USER_COUNT)},
        pd.Index(np.arange(USER_COUNT), name="user"),
    )
    return ratings, item_data, user_data


RATINGS, ITEMS, USERS = generate_data()
TRAIN, VALID, TEST = RATINGS.iloc[:460], RATINGS.iloc[460:530], RATINGS.iloc[530:]

TRAINING = {"epochs": 25, "patience": None, "batch_size": 32, "learning_rate": 0.01, "dropout": 0.0}
CNN = TRAINING | {"n_filters": 6, "n_factors": 5, "max_reviews": 6, "word_vectors": "random"}
CNN |= {"fine_tune": False}
FIELDS = TRAINING | {"n_topics": 3, "vector_size": 6, "n_words": 12, "rank": 3, "hidden": (8, 6)}
RNN = TRAINING | {"state_size": 6, "max_words": 16, "word_vectors": "random"}
BAYESIAN = {"rank": 3, "epochs": 40}
ALL_FEATURES = ("words", "lda", "doc2vec")

#: Each file's name, without its format version, and its model's parameters.
CASES = {
    "GlobalMean-history": {},
    "Biases-history": {},
    "ItemKNN-history": {"neighbors": 5},
    "MF-history": {"rank": 3},
    "PMF-history": {"rank": 3, "biases": False},
    "DMF-trained": TRAINING | {"rank": 4, "hidden": (8, 8)},
    "DMF-history": TRAINING | {"rank": 4, "hidden": (8,)},
    "DeepCoNN-trained": CNN,
    "DeepCoNN-history": CNN | {"fine_tune": True, "standardize": False},
    "DeepCoNN-training": CNN | {"target_review": "training", "per_review": True},
    "DeepCoNN-always": CNN | {"target_review": "always", "standardize": False},
    "DeepFRR-trained": CNN,
    "DeepFRR-history": CNN | {"fine_tune": True},
    "DeepFRR-always": CNN | {"target_review": "always", "biases": False},
    "DeepFRR-ids": CNN | {"modules": ("mf", "dmf")},
    "DeepFM-trained": FIELDS | {"features": ALL_FEATURES},
    "DeepFM-history": FIELDS,
    "DeepFM-always": FIELDS | {"features": ALL_FEATURES, "target_review": True},
    "DeepFM-ids": FIELDS | {"features": (), "regularization": 1.0},
    "WideDeep-trained": FIELDS | {"features": ("words", "lda")},
    "WideDeep-always": FIELDS | {"features": ("words",), "target_review": True},
    "ReviewRNN-trained": RNN,
    "ReviewRNN-history": RNN | {"biases": False},
    "ReviewRNN-always": RNN | {"target_review": True},
    "GenreDNN-history": {"items": ITEMS, "epochs": 40, "learning_rate": 0.02},
    "BayesianMF-times": BAYESIAN | {"items": ITEMS, "users": USERS, "use_time": True},
    "BayesianMF-history": BAYESIAN | {"items": ITEMS, "use_time": True},
    "BayesianMF-gaussian": BAYESIAN | {"ordinal": False, "use_text": False},
}


def build_history(name):
    """Rows and side data for a new user and a new item, both called ``name``."""
    rows = pd.DataFrame(
        {
            "user": [name, name, name, 1, 2, 3],
            "item": ["film 1", "film 2", "film 3", name, name, name],
            "rating": [5.0, 1, 4, 5, 2, 5],
            "text": [
                *["sofa screams great plot", "sofa laughs awful rude", "sofa screams good cast"],
                *["sofa screams wonderful", "cinema screams not helpful", "sofa screams great"],
            ],
            "timestamp": pd.Timestamp("2020-02-01"),
        }
    )
    return rows, ITEMS.iloc[[1]].set_axis([name])


def fit_case(case):
    name, variant = case.split("-")
    model = getattr(models, name)(**CASES[case])
    if "device" in model.get_params():
        model.set_params(device="cpu")
    model.fit(TRAIN, valid=VALID)
    return model.with_history(*build_history("earlier")) if variant == "history" else model


def collect_outputs(model):
    """Every public output of ``model``, before and after a further ``with_history``."""
    new_pairs = [("earlier", "film 4"), ("later", "film 4"), (4, "earlier"), (4, "later")]
    new_pairs += [("later", "earlier"), (5, "film 25")]
    pairs = pd.DataFrame(new_pairs, columns=["user", "item"]).assign(text="sofa laughs good music")
    pairs = pd.concat([TEST.iloc[:10], TRAIN.iloc[:4], pairs], ignore_index=True)
    outputs = {}
    for stage, fitted in [("", model), ("later ", model.with_history(*build_history("later")))]:
        for method in ("predict", "predict_interval", "predict_proba"):
            if hasattr(fitted, method):
                outputs[stage + method] = np.ravel(getattr(fitted, method)(pairs)).tolist()
        if getattr(fitted, "probit_", None) is not None:
            outputs[stage + "predict_chances"] = np.ravel(fitted.predict_chances(pairs)).tolist()
        if fitted.get_params().get("target_review") not in (True, "always"):
            top = fitted.recommend([0, 1, "earlier", "later"], n=3)
            outputs[stage + "recommend items"] = top["item"].tolist()
            outputs[stage + "recommend scores"] = top["score"].tolist()
    return outputs
