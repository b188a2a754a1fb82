"""LDA and Doc2vec features for 30,000 reviews, against a plain gensim script."""

import numpy as np
from gensim.corpora import Dictionary
from gensim.models import LdaModel
from gensim.models.doc2vec import Doc2Vec, TaggedDocument
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import normalize

import recutils
from benchmarks.harness import BenchmarkResult, measure_time
from recutils.evaluation import rmse
from recutils.text import doc2vec, lda
from recutils.text.features import fit_features
from recutils.text.reuse import forget_features
from recutils.text.review_store import ReviewStore
from recutils.text.tokens import tokenize

N_TOPICS, VECTOR_SIZE = 20, 300
MIN_WORD_COUNT = 5


def compute_features(train: list[str], test: list[str]) -> list[np.ndarray]:
    forget_features()
    users = np.arange(len(train))  # all different, so that no repeated text is skipped
    store = ReviewStore.from_texts(train, users, users, min_count=MIN_WORD_COUNT)
    features = fit_features(store, {"lda": N_TOPICS, "doc2vec": VECTOR_SIZE}, seed=0).values()
    both = store.with_texts(test, -1 - np.arange(len(test)), np.arange(len(test)))
    values = np.hstack([feature.with_reviews(both).values for feature in features])
    return np.split(values[both.reviews], [len(train)])


def compute_gensim_features(train: list[str], test: list[str]) -> list[np.ndarray]:
    """Fit, then infer every review. It uses our passes and rates, and two Doc2vec workers."""
    reviews = [tokenize(text) for text in train + test]
    train_reviews = reviews[: len(train)]
    dictionary = Dictionary(train_reviews)
    dictionary.filter_tokens(
        [word for word, count in dictionary.cfs.items() if count < MIN_WORD_COUNT]
    )
    bags = [dictionary.doc2bow(review) for review in reviews]
    lda_model = LdaModel(
        bags[: len(train)],
        N_TOPICS,
        dictionary,
        chunksize=lda.CHUNK_SIZE,
        passes=lda.choose_pass_count(len(train)),
        eval_every=None,
        random_state=0,
    )
    gamma, _ = lda_model.inference(bags)
    doc2vec_model = Doc2Vec(
        [TaggedDocument(review, [index]) for index, review in enumerate(train_reviews)],
        dm=0,
        vector_size=VECTOR_SIZE,
        alpha=doc2vec.LEARNING_RATES["dbow"],
        epochs=doc2vec.choose_epoch_count(sum(dictionary.cfs.values())),
        workers=2,
    )
    rates = doc2vec.INFERENCE_RATES.tolist()
    vectors = [
        doc2vec_model.infer_vector(review, rates[0], rates[-1], len(rates)) for review in reviews
    ]
    return np.split(np.hstack([normalize(gamma, "l1"), normalize(vectors)]), [len(train)])


def run_benchmark() -> list[BenchmarkResult]:
    ratings = recutils.load_dataset("amazon-2014/Musical_Instruments").ratings
    train, test = (
        part.sample(size, replace=True, random_state=0)
        for part, size in zip(
            recutils.split(ratings, sizes=(0.8, 0.2)), (24_000, 6_000), strict=True
        )
    )
    texts = train["text"].tolist(), test["text"].tolist()

    def compute_rmse(features: list[np.ndarray]) -> float:
        ridge = RidgeCV((0.1, 1, 10, 100)).fit(features[0].astype(float), train["rating"])
        return rmse(test["rating"], ridge.predict(features[1]).clip(1, 5))

    first_seconds, _ = measure_time(
        lambda: compute_features(texts[0][:50], texts[1][:50]), repeats=1
    )
    seconds, our_features = measure_time(lambda: compute_features(*texts), repeats=1)
    peer_seconds, peer_features = measure_time(lambda: compute_gensim_features(*texts), repeats=1)
    our_rmse, peer_rmse = compute_rmse(our_features), compute_rmse(peer_features)
    note = (
        "Musical Instruments, split and then resampled to 24,000 training and 6,000 test reviews. "
        "Both sides tokenize, and use the same passes and learning rates. Ridge regression on our "
        f"features has test RMSE {our_rmse:.3f}, and on the script's "
        f"{peer_rmse:.3f}. Loading the compiled loops first takes {first_seconds:.1f} s."
    )
    job = "LDA (20) and Doc2vec (300), fit and transform, 30,000 reviews"
    return [BenchmarkResult(job, "a plain gensim script", seconds, peer_seconds, 3, note)]
