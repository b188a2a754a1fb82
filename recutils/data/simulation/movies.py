"""Simulated movie ratings in the format of MovieLens."""

import numpy as np
import pandas as pd

from recutils.data.dataset import Dataset, clean_dataset, make_contiguous_folds, parse_unix_times
from recutils.data.movielens import GENRES, join_genres
from recutils.data.simulation import common
from recutils.data.truth import Truth

MEAN_SCORE = 3.5
FIRST_DAY = 10_100  # in days since 1970
SECONDS_PER_DAY = 86_400
GENRE_WEIGHTS = np.array([0.3, 8, 5, 2, 4, 14, 4, 2, 18, 2, 1, 3, 2, 3, 8, 4, 8, 3, 1])
OCCUPATIONS = np.array(
    ["artist", "doctor", "educator", "engineer", "retired", "student", "writer", "other"]
)
ADJECTIVES = ["Silent", "Last", "Golden", "Broken", "Distant", "Hidden", "Crimson", "Endless"]
NOUNS = ["Harbour", "Orchard", "Signal", "Voyage", "Letter", "Summer", "Engine", "Garden"]


def simulate_movies(
    n_users: int = 300,
    n_items: int = 400,
    n_ratings: int = 25_000,
    *,
    min_history: int = 20,
    rank: int = 3,
    bias_signal: float = 1.0,
    factor_signal: float = 1.0,
    genre_signal: float = 1.0,
    side_signal: float = 1.0,
    mood_signal: float = 1.0,
    noise: float = 0.55,
    rounded: bool = True,
    seed: int = 0,
) -> Dataset:
    """Simulate movie ratings, with genres, user data, times, five folds and ``.truth``.

    Users rate in sessions, and are more likely to rate the movies and genres that they like.
    Each ``..._signal`` scales one effect; 0 removes it.

    Parameters
    ----------
    n_users
        Users, numbered from 1.
    n_items
        Movies, numbered from 1. A rare one may have no rating.
    n_ratings
        The exact number of ratings. No pair repeats.
    min_history
        The fewest ratings that a user has. The counts have a long tail.
    rank
        The number of factors.
    bias_signal
        At 1, user and movie biases have a standard deviation of about 0.4.
    factor_signal
        At 1, the factors' dot product has a standard deviation of about 0.6.
    genre_signal
        At 1, genre preferences have a standard deviation of 0.45.
    side_signal
        How strongly age, occupation, year and genres explain the biases and factors.
    mood_signal
        At 1, session effects have a standard deviation of 0.2.
    noise
        The standard deviation of the noise.
    rounded
        Whether to round to integers from 1 to 5. If not, the noise is Gaussian.
    seed
        The same seed gives the same data.
    """
    common.validate_sizes(n_users, n_items, n_ratings, min_history)
    rng = np.random.default_rng(seed)
    user_ids = pd.Index(np.arange(1, n_users + 1), name="user")
    item_ids = pd.Index(np.arange(1, n_items + 1), name="item")

    age = (15 + rng.gamma(3, 6, n_users)).astype(int)
    occupation = rng.integers(len(OCCUPATIONS), size=n_users)
    year = 1998 - rng.exponential(12, n_items).clip(max=75).astype(int)
    flags = _sample_genres(rng, n_items)
    genre_shares = flags / flags.sum(axis=1, keepdims=True)

    def sample_latent(numeric: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Sample a bias and factors, of variance near 1, that the side data partly explain."""
        side = np.column_stack([numeric, groups / np.linalg.norm(groups, axis=1, keepdims=True)])
        explained = side @ rng.standard_normal((side.shape[1], 1 + rank)) * side_signal / 2
        return (explained + rng.standard_normal(explained.shape)) / np.sqrt(1 + side_signal**2 / 2)

    user_latent = sample_latent((age - 33) / 10, np.eye(len(OCCUPATIONS))[occupation])
    item_latent = sample_latent((year - 1986) / 12, flags)
    user_bias, item_bias = (0.4 * bias_signal * x[:, 0] for x in (user_latent, item_latent))
    scale = common.compute_factor_scale(0.6 * factor_signal, rank)
    user_factors, item_factors = scale * user_latent[:, 1:], scale * item_latent[:, 1:]
    preferences = 0.45 * genre_signal * rng.standard_normal((n_users, len(GENRES)))

    popularity = 1.2 * rng.standard_normal(n_items) + 0.5 * item_bias
    user_vectors = np.hstack([0.5 * user_factors, 1.5 * preferences])
    item_vectors = np.hstack([item_factors, genre_shares])
    users, items = common.sample_pairs(
        rng, n_ratings, min_history, popularity, user_vectors, item_vectors
    )

    # A user has one session per 15 ratings, and a session lasts up to 30 minutes.
    session_counts = 1 + np.bincount(users) // 15
    first_sessions = session_counts.cumsum() - session_counts
    sessions = first_sessions[users] + rng.integers(session_counts[users])
    signup_days = np.repeat(FIRST_DAY + rng.integers(150, size=n_users), session_counts)
    delays = rng.integers(60 * SECONDS_PER_DAY, size=len(signup_days))
    start_times = SECONDS_PER_DAY * signup_days + delays
    seconds = start_times[sessions] + rng.integers(1800, size=n_ratings)
    mood = 0.2 * mood_signal * rng.standard_normal(len(start_times))[sessions]

    score = MEAN_SCORE + user_bias[users] + item_bias[items] + mood
    score += np.vecdot(user_factors[users], item_factors[items])
    score += np.vecdot(preferences[users], genre_shares[items])
    stars = common.sample_ratings(rng, score, noise, rounded)
    columns = {"user": user_ids[users], "item": item_ids[items], "rating": stars}
    ratings = pd.DataFrame(columns | {"timestamp": parse_unix_times(pd.Series(seconds))})
    genres = join_genres(pd.DataFrame(flags, columns=GENRES))
    movies = {"title": _sample_titles(rng, year), "year": year.astype(float), "genres": genres}
    gender = rng.choice(["F", "M"], n_users)
    demographics = {"age": age, "gender": gender, "occupation": OCCUPATIONS[occupation]}
    truth = Truth(
        MEAN_SCORE,
        noise,
        pd.Series(score),
        pd.Series(user_bias, user_ids),
        pd.Series(item_bias, item_ids),
        pd.DataFrame(user_factors, user_ids),
        pd.DataFrame(item_factors, item_ids),
        genre_tastes=pd.DataFrame(preferences, user_ids, GENRES),
        mood=pd.Series(mood),
    )
    side_data = pd.DataFrame(movies, item_ids), pd.DataFrame(demographics, user_ids)
    folds = make_contiguous_folds(ratings)
    return clean_dataset(Dataset("simulated-movies", ratings, *side_data, folds, truth))


def _sample_genres(rng: np.random.Generator, n_items: int) -> np.ndarray:
    """Sample one to three genres per movie. The first 19 movies cover all 19 genres."""
    keys = np.log(GENRE_WEIGHTS) + rng.gumbel(size=(n_items, len(GENRES)))
    keys[: len(GENRES)] += 100 * np.eye(len(GENRES))[::-1][:n_items]
    ranks = (-keys).argsort(axis=1).argsort(axis=1)
    flags = ranks < rng.choice([1, 2, 3], (n_items, 1), p=[0.5, 0.35, 0.15])
    flags[flags[:, 0], 1:] = False  # "unknown" excludes the other genres
    return flags.astype(float)


def _sample_titles(rng: np.random.Generator, years: np.ndarray) -> np.ndarray:
    names = pd.Series([f"The {rng.choice(ADJECTIVES)} {rng.choice(NOUNS)}" for _ in years])
    sequels = names.groupby(names).cumcount()
    names += [f" {sequel + 1}" if sequel else "" for sequel in sequels]
    return (names + [f" ({year})" for year in years]).to_numpy()
