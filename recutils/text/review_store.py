"""The tokenized corpus. A user's or an item's document is a row of indices into it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from recutils.core.ids import pack_pairs
from recutils.core.interactions import Side, sort_oldest_first
from recutils.core.parameters import Tokenizer
from recutils.core.serialization import serializable
from recutils.kernels import PADDING
from recutils.text.reuse import hash_arrays
from recutils.text.tokens import Vocabulary, filter_tokens, tokenize, tokenize_texts

EMPTY = 0  # the index of the review that has no tokens


@serializable("review_store")
@dataclass(eq=False)
class ReviewStore:
    """The distinct reviews of some ratings, as one flat array of token indices.

    Review ``r`` is ``tokens[offsets[r]:offsets[r + 1]]``. Row ``n`` of the ratings has review
    ``reviews[n]``, by user ``users[n]``, about item ``items[n]``. Rows on which one user wrote the
    same words share a review, so excluding it excludes every copy. Without ``timestamps``, a later
    row is a later review.
    """

    vocabulary: Vocabulary
    tokens: np.ndarray
    offsets: np.ndarray
    users: np.ndarray
    items: np.ndarray
    reviews: np.ndarray
    timestamps: np.ndarray | None = None

    @classmethod
    def from_vocabulary(cls, vocabulary: Vocabulary) -> "ReviewStore":
        """Return a store without rows."""
        no_rows = np.zeros(0, np.int64)
        return cls(vocabulary, np.zeros(0, np.int32), np.zeros(2, np.int64), *[no_rows] * 3)

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[str],
        users: np.ndarray,
        items: np.ndarray,
        tokenizer: Tokenizer = tokenize,
        min_count: int = 2,
        timestamps: np.ndarray | None = None,
    ) -> "ReviewStore":
        """Tokenize the training reviews, and build the vocabulary from them alone."""
        words, tokens, offsets = tokenize_texts(texts, tokenizer)
        counter = Counter(dict(zip(words, np.bincount(tokens).tolist(), strict=True)))
        empty = cls.from_vocabulary(Vocabulary.from_counts(counter, min_count))
        return empty._append_rows(words, tokens, offsets, users, items, timestamps)

    def with_texts(
        self,
        texts: Iterable[str],
        users: np.ndarray,
        items: np.ndarray,
        tokenizer: Tokenizer = tokenize,
        timestamps: np.ndarray | None = None,
    ) -> "ReviewStore":
        """Return a copy with these rows appended. The vocabulary and review indices are unchanged.

        The review of an earlier row for the same user and item becomes ``EMPTY``.
        """
        return self._append_rows(*tokenize_texts(texts, tokenizer), users, items, timestamps)

    def _append_rows(
        self,
        words: list[str],
        tokens: np.ndarray,
        offsets: np.ndarray,
        users: np.ndarray,
        items: np.ndarray,
        timestamps: np.ndarray | None,
    ) -> "ReviewStore":
        by_same_user = np.isin(self.users, users) & (self.reviews != EMPTY)
        review_indices = {
            (int(user), self[review].tobytes()): int(review)
            for user, review in zip(
                self.users[by_same_user], self.reviews[by_same_user], strict=True
            )
        }
        lookup = [self.vocabulary.word_indices.get(word, PADDING) for word in words]
        tokens = np.array(lookup, np.int32)[tokens]
        tokens, offsets = filter_tokens(tokens, offsets, tokens != PADDING)
        reviews, is_new = np.full(len(users), EMPTY, np.int64), np.zeros(len(users), bool)
        next_index = len(self)
        bounds = pairwise(offsets.tolist())
        for row, (user, (start, stop)) in enumerate(zip(users.tolist(), bounds, strict=True)):
            if start < stop:
                key = user, tokens[start:stop].tobytes()
                reviews[row] = review = review_indices.setdefault(key, next_index)
                if review == next_index:
                    is_new[row], next_index = True, next_index + 1
        lengths = np.diff(offsets)
        new_offsets = self.offsets[-1] + np.cumsum(lengths[is_new])
        is_replaced = np.isin(pack_pairs(self.users, self.items), pack_pairs(users, items))
        if timestamps is not None or self.timestamps is not None:
            parts = [(self.timestamps, len(self.users)), (timestamps, len(users))]
            timestamps = np.concatenate([np.full(n, np.nan) if x is None else x for x, n in parts])
        return ReviewStore(
            self.vocabulary,
            np.concatenate([self.tokens, tokens[np.repeat(is_new, lengths)]]),
            np.concatenate([self.offsets, new_offsets]),
            np.concatenate([self.users, users]),
            np.concatenate([self.items, items]),
            np.concatenate([np.where(is_replaced, EMPTY, self.reviews), reviews]),
            timestamps,
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, review: int) -> np.ndarray:
        return self.tokens[self.offsets[review] : self.offsets[review + 1]]

    def compute_digest(self) -> str:
        """Return a hash of the reviews' tokens, for use in a cache key."""
        return hash_arrays(self.tokens, self.offsets)

    def find_reviews(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the index of the review that each user wrote of each item, or ``EMPTY``."""
        keys, reviews = self._reviews_by_pair
        pairs = pack_pairs(users, items)
        positions = keys.searchsorted(pairs, side="right") - 1  # the last row of a repeated pair
        return np.where(keys[positions] == pairs, reviews[positions], EMPTY)

    @cached_property
    def _reviews_by_pair(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows' sorted pair keys, after a sentinel that precedes any key, and their reviews."""
        keys = pack_pairs(self.users, self.items)
        order = np.argsort(keys, kind="stable")
        return np.r_[np.iinfo(np.int64).min, keys[order]], np.r_[EMPTY, self.reviews[order]]

    def group_reviews(self, side: Side) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct (entity, non-empty review) pairs, by entity and latest first."""
        entities = self.users if side == "user" else self.items
        rows = np.flatnonzero(self.reviews != EMPTY)
        if self.timestamps is not None:
            rows = rows[sort_oldest_first(self.timestamps[rows])]
        rows = rows[::-1]
        _, first = np.unique(pack_pairs(entities[rows], self.reviews[rows]), return_index=True)
        rows = rows[np.sort(first)]
        rows = rows[np.argsort(entities[rows], kind="stable")]
        return entities[rows], self.reviews[rows]

    def index_documents(self, side: Side, table_size: int, max_reviews: int) -> "DocumentIndex":
        """Return the latest ``max_reviews`` reviews of each of ``table_size`` users, or items."""
        entities, reviews = self.group_reviews(side)
        ranks = np.arange(len(entities)) - np.searchsorted(entities, entities)
        is_recent = ranks <= max_reviews
        table = np.full((table_size, max_reviews + 1), EMPTY, np.int32)
        table[entities[is_recent], ranks[is_recent]] = reviews[is_recent]
        return DocumentIndex(table)


@dataclass(eq=False)
class DocumentIndex:
    """A row of review indices per user or item, with one extra to replace an excluded review."""

    table: Any  # an array or a tensor; arguments and results have the same type

    def select_reviews(self, entities: Any, exclude: Any = None) -> Any:
        """Return each entity's document, as if its review in ``exclude`` did not exist."""
        rows = self.table[entities]
        if exclude is None:
            return rows[:, :-1]
        is_shifted = (rows[:, :-1] == exclude[:, None]).cumsum(1) > 0
        return rows[:, 1:] * is_shifted + rows[:, :-1] * ~is_shifted
