"""What both simulators share: sampling pairs and ratings."""

import numpy as np


def validate_sizes(n_users: int, n_items: int, n_ratings: int, min_history: int) -> None:
    """Raise a ``ValueError`` if the sizes are inconsistent."""
    if min(n_users, n_items, min_history) < 1:
        raise ValueError("n_users, n_items and min_history must each be at least 1.")
    if not n_users * min_history <= n_ratings <= n_users * n_items:
        raise ValueError(
            f"n_ratings must be from n_users × min_history = {n_users * min_history:,} "
            f"to n_users × n_items = {n_users * n_items:,}; got {n_ratings:,}."
        )


def sample_pairs(
    rng: np.random.Generator,
    n_ratings: int,
    min_history: int,
    popularity: np.ndarray,
    user_vectors: np.ndarray,
    item_vectors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the user and item indices of distinct pairs, shuffled. Activity is log-normal.

    A user selects an item with the logit ``popularity + user_vectors · item_vectors``.
    """
    n_users, n_items = len(user_vectors), len(popularity)
    activity = rng.lognormal(0, 1, n_users)
    counts = np.full(n_users, min_history)
    while remaining := n_ratings - counts.sum():
        weights = activity * (1 - counts / n_items)
        counts = np.minimum(counts + rng.multinomial(remaining, weights / weights.sum()), n_items)
    selected_items = []
    for vector, count in zip(user_vectors, counts, strict=True):
        # The Gumbel top-k trick samples without replacement.
        keys = popularity + item_vectors @ vector + rng.gumbel(size=n_items)
        selected_items.append(np.sort(np.argpartition(-keys, count - 1)[:count]))
    order = rng.permutation(n_ratings)
    return np.repeat(np.arange(n_users), counts)[order], np.concatenate(selected_items)[order]


def compute_factor_scale(product_std: float, rank: int) -> float:
    """Return the factors' standard deviation that gives their dot product ``product_std``."""
    return np.sqrt(product_std / np.sqrt(max(rank, 1)))


def sample_ratings(
    rng: np.random.Generator, score: np.ndarray, noise: float, rounded: bool
) -> np.ndarray:
    """Add noise to the scores and, if ``rounded``, round to integers from 1 to 5."""
    ratings = score + noise * rng.standard_normal(len(score))
    return ratings.round().clip(1, 5) if rounded else ratings
