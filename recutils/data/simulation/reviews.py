"""Simulated reviews of clinics, with known topics and sentiment."""

import re

import numpy as np
import pandas as pd

from recutils.data.dataset import Dataset, clean_dataset, parse_unix_times
from recutils.data.simulation import common
from recutils.data.truth import Truth

MEAN_SCORE = 3.6
TOPICS = {
    "eye care": "eye glasses vision lenses optometrist frames contacts retina cornea sight",
    "appointments and waiting": "appointment wait minutes hour schedule phone delay queue "
    "booking reminder",
    "sports injury": "injury knee therapy shoulder ankle sprain exercise runner tendon rehab",
    "insurance": "insurance bill claim payment cost coverage copay invoice refund deductible",
    "dental": "dentist teeth cleaning crown filling gums hygienist cavity braces molar",
    "facilities": "room building parking lobby equipment chairs elevator restroom lighting decor",
    "skill and friendliness": "staff doctor nurse manner smile advice skill kindness welcome "
    "patience",
    "surgery": "surgery surgeon operation recovery anesthesia hospital stitches incision ward scar",
    "massage": "massage masseuse muscles pressure oil spa stones neck knots towels",
    "skin care": "skin facial acne dermatologist laser cream rash peel wrinkles mole",
}
# Each pair is (negative, positive).
SENTIMENT_WORDS = (
    ["awful", "terrible", "poor", "bad", "disappointing", "dreadful"],
    ["great", "excellent", "good", "wonderful", "superb", "fantastic"],
)
USER_TRAITS = (["picky", "demanding", "fussy"], ["easygoing", "relaxed", "cheerful"])
CLINIC_TRAITS = (["chaotic", "shabby", "careless"], ["organized", "modern", "reliable"])
TEMPLATES = (
    "The {}, the {} and the {} were {}.",
    "My {} and the {} after the {} were {}.",
    "The {} with the {} and my {} was {}.",
)
LAST_TEMPLATE = "I am {} and this clinic is {}."
MIN_SENTENCES, MAX_SENTENCES = 3, 6
NEGATION_PROBABILITY = 0.15
VECTOR_SIZE = 50


def simulate_reviews(
    n_users: int = 600,
    n_items: int = 250,
    n_ratings: int = 4_000,
    *,
    min_history: int = 2,
    rank: int = 2,
    bias_signal: float = 1.0,
    factor_signal: float = 1.0,
    text_signal: float = 1.0,
    noise: float = 0.65,
    rounded: bool = True,
    seed: int = 0,
) -> Dataset:
    """Simulate reviews of clinics, with ten topics, times, word vectors and ``.truth``.

    Each clinic and each user has one main topic, and a review's topic words come mostly from
    those two. Text depends on ratings in three ways. Sentiment words ("great", "not good") follow
    the review's own rating, noise included. The last sentence follows the user's and the clinic's
    bias. And each topic shifts the biases of its users and clinics. So a user's and a clinic's
    *other* reviews are informative about a rating, and its own review is more so.

    Parameters
    ----------
    n_users
        Users, named ``U0001`` and so on.
    n_items
        Clinics, named ``C0001`` and so on. A rare one may have no rating.
    n_ratings
        The exact number of ratings. No pair repeats.
    min_history
        The fewest reviews that a user has. The counts have a long tail.
    rank
        The number of factors. The text is independent of them.
    bias_signal
        At 1, the biases have a standard deviation of 0.45, before the topics' shift.
    factor_signal
        At 1, the factors' dot product has a standard deviation of 0.25.
    text_signal
        Scales all three dependencies. At 0, text and ratings are independent.
    noise
        The standard deviation of the noise.
    rounded
        Whether to round to integers from 1 to 5. If not, the noise is Gaussian.
    seed
        The same seed gives the same data.
    """
    common.validate_sizes(n_users, n_items, n_ratings, min_history)
    rng = np.random.default_rng(seed)
    user_ids = pd.Index([f"U{number + 1:04}" for number in range(n_users)], name="user")
    item_ids = pd.Index([f"C{number + 1:04}" for number in range(n_items)], name="item")

    n_topics = len(TOPICS)
    user_topics, item_topics = (rng.permutation(n) % n_topics for n in (n_users, n_items))
    user_bias, item_bias = (
        0.45 * bias_signal * rng.standard_normal(len(topic))
        + text_signal * rng.permutation(np.linspace(-0.4, 0.4, n_topics))[topic]
        for topic in (user_topics, item_topics)
    )
    scale = common.compute_factor_scale(0.25 * factor_signal, rank)
    user_factors, item_factors = (scale * rng.normal(size=(n, rank)) for n in (n_users, n_items))
    popularity = 0.9 * rng.standard_normal(n_items)
    users, items = common.sample_pairs(
        rng, n_ratings, min_history, popularity, user_factors, item_factors
    )
    score = MEAN_SCORE + user_bias[users] + item_bias[items]
    score += np.vecdot(user_factors[users], item_factors[items])
    stars = common.sample_ratings(rng, score, noise, rounded)

    one_hot = np.eye(n_topics)
    shares = rng.gamma(0.03 + 1.5 * one_hot[item_topics[items]] + 0.8 * one_hot[user_topics[users]])
    shares /= shares.sum(axis=1, keepdims=True)
    words = np.array([topic.split() for topic in TOPICS.values()])
    weights = 1 / np.arange(3, 3 + words.shape[1])
    weights /= weights.sum()
    logits = 1.5 * (stars - 3.2), 4 * user_bias[users], 4 * item_bias[items]
    texts = _generate_texts(rng, words, weights, shares, *(text_signal * x for x in logits))

    seconds = rng.integers(1_420_070_400, 1_577_836_800, n_ratings)  # 2015 to 2019
    columns = {"user": user_ids[users], "item": item_ids[items], "rating": stars, "text": texts}
    ratings = pd.DataFrame(columns | {"timestamp": parse_unix_times(pd.Series(seconds))})
    names = [f"Clinic {number + 1}" for number in range(n_items)]
    clinics = pd.DataFrame(
        {"name": names, "speciality": np.array([*TOPICS])[item_topics]}, item_ids
    )
    truth = Truth(
        MEAN_SCORE,
        noise,
        pd.Series(score),
        pd.Series(user_bias, user_ids),
        pd.Series(item_bias, item_ids),
        pd.DataFrame(user_factors, user_ids),
        pd.DataFrame(item_factors, item_ids),
        topics=pd.DataFrame(np.kron(one_hot, weights), list(TOPICS), words.ravel()),
        topic_shares=pd.DataFrame(shares, columns=list(TOPICS)),
        word_vectors=_build_word_vectors(),
    )
    return clean_dataset(Dataset("simulated-reviews", ratings, clinics, truth=truth))


def _generate_texts(
    rng: np.random.Generator,
    words: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
    rating_logits: np.ndarray,
    user_logits: np.ndarray,
    clinic_logits: np.ndarray,
) -> list[str]:
    """Sample topic words by LDA's generative process, and sentiment words from the logits."""
    review_count = len(shares)

    def sample_sentiment(choices: tuple[list, list], logits: np.ndarray, count: int = 1) -> list:
        shape = review_count, count
        is_positive = logits[:, None] + rng.logistic(size=shape) > 0
        is_negated = rng.random(shape) < NEGATION_PROBABILITY
        indices = rng.integers(len(choices[0]), size=shape)
        sampled = np.array(choices, dtype=object)[(is_positive ^ is_negated).astype(int), indices]
        return np.where(is_negated, "not " + sampled, sampled).tolist()

    uniforms = rng.random((review_count, MAX_SENTENCES, 3, 1))
    topics = (uniforms > shares.cumsum(axis=1)[:, None, None, :-1]).sum(axis=-1)
    nouns = words.astype(object)[topics, rng.choice(len(weights), topics.shape, p=weights)].tolist()
    templates = np.array(TEMPLATES)[rng.integers(len(TEMPLATES), size=topics.shape[:2])].tolist()
    sentiments = sample_sentiment(SENTIMENT_WORDS, rating_logits, MAX_SENTENCES)
    users = sample_sentiment(USER_TRAITS, user_logits)
    clinics = sample_sentiment(CLINIC_TRAITS, clinic_logits)
    texts = []
    for row, length in enumerate(rng.integers(MIN_SENTENCES, MAX_SENTENCES + 1, review_count)):
        body = [templates[row][k].format(*nouns[row][k], sentiments[row][k]) for k in range(length)]
        texts.append(" ".join([*body, LAST_TEMPLATE.format(*users[row], *clinics[row])]))
    return texts


def _build_word_vectors() -> pd.DataFrame:
    """Cluster each group of related words around its own centroid, as pretraining would."""
    rng = np.random.default_rng(0)  # like pretrained vectors, the same for every data set
    other_words = {"not", *re.findall(r"[a-z]+", " ".join([*TEMPLATES, LAST_TEMPLATE]).lower())}
    groups = [topic.split() for topic in TOPICS.values()]
    groups += [
        *SENTIMENT_WORDS,
        *USER_TRAITS,
        *CLINIC_TRAITS,
        *([word] for word in sorted(other_words)),
    ]
    vectors: dict[str, np.ndarray] = {}
    for group in groups:
        centroid = rng.normal(0, 0.5, VECTOR_SIZE)
        vectors |= {word: centroid + rng.normal(0, 0.3, VECTOR_SIZE) for word in group}
    return pd.DataFrame.from_dict(vectors, orient="index").round(5)
