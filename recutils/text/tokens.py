"""Split a review into words, and index the words of the training reviews."""

import html
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import batched, count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recutils.core.parameters import Tokenizer
from recutils.core.serialization import serializable
from recutils.kernels import PADDING

MAX_TOKENIZER_CHARACTERS = 1_000_000
BATCH_SIZE = 16_384  # texts that Arrow splits at a time, to bound memory
MAX_VOCABULARY_SIZE = 50_000

#: Many stop lists include these, which turns "not good" into "good". ``STOP_WORDS`` does not.
NEGATIONS = frozenset({"no", "not", "nor", "never", "neither", "none", "nothing", "without"})

# Contrast and degree ("but", "too", "very", "only") say something about a rating, so they stay.
_FUNCTION_WORDS = """
    a about am an and any are as at be because been being between by can d did do does doing
    during each for from had has have having he her here hers herself him himself his how i if
    in into is it its itself ll m me my myself of on or other our ours ourselves own re s shall
    she some such that the their theirs them themselves then there these they this those through
    to us ve was we were what when where which while who whom why will with you your yours
    yourself yourselves
"""
STOP_WORDS = frozenset(_FUNCTION_WORDS.split())

_TAG = re.compile(r"</?[a-z][a-z0-9]*(?:\s[^<>]{0,500})?/?>")
_CONTRACTIONS = {"’": "'", "can't": "can not", "cannot": "can not", "won't": "will not"}
_CONTRACTIONS |= {"shan't": "shall not", "ain't": "is not", "n't": " not"}
_ASCII_SEPARATORS = {code: chr(code) if chr(code).isalnum() else " " for code in range(128)}
# Thai, Lao, Myanmar, Khmer, kana and Han put no space between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U000323af"
_EMOJI = "\u2600-\u27bf\u2b50\U0001f300-\U0001f3fa\U0001f400-\U0001faff"


@cache
def _compile_unicode_word_pattern() -> re.Pattern[str]:
    # Python's \w leaves out combining marks, which would split Hindi or Arabic words.
    marks = "".join(c for c in map(chr, range(0xFE00)) if unicodedata.category(c)[0] == "M")
    letter = rf"[^\W_{_UNSPACED}]"
    return re.compile(rf"{letter}+(?:[{marks}]+{letter}*)*|\w(?<!_)[{marks}]*|[{_EMOJI}]")


def tokenize(text: str, stop_words: Set[str] = STOP_WORDS) -> list[str]:
    """Return the lower-case words of ``text``, without markup, punctuation or stop words.

    Negations stay, and "isn't" gives "not". An emoji is a token, and so is each character
    of a script written without spaces. Text past a million characters is an error.

    >>> tokenize("It isn't loud.<br />Strings &amp; picks")
    ['not', 'loud', 'strings', 'picks']
    """
    return [word for word in _separate_words(text).split() if word not in stop_words]


def _separate_words(text: str) -> str:
    """Return the words of ``text``, stop words included, with only spaces between them."""
    if len(text) > MAX_TOKENIZER_CHARACTERS:
        raise ValueError(
            f"A review has {len(text):,} characters; the limit is {MAX_TOKENIZER_CHARACTERS:,}. "
            "Check the file for an unclosed quote, or shorten the review."
        )
    text = _TAG.sub(" ", unicodedata.normalize("NFKC", html.unescape(text)).lower())
    for short, full in _CONTRACTIONS.items():
        text = text.replace(short, full)
    if text.isascii():
        return text.translate(_ASCII_SEPARATORS)
    return " ".join(_compile_unicode_word_pattern().findall(text))


def tokenize_without_negations(text: str) -> list[str]:
    """Return the default tokens without ``NEGATIONS``, as a common stop list would."""
    return [word for word in tokenize(text, STOP_WORDS) if word not in NEGATIONS]


#: A saved model refers to these by name. Any other tokenizer must be passed to ``load_model``.
BUILT_IN_TOKENIZERS: dict[str, Tokenizer] = {
    "default": tokenize,
    "without_negations": tokenize_without_negations,
}


def tokenize_texts(
    texts: Iterable[str], tokenizer: Tokenizer
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the distinct words in order of first occurrence, the tokens and their offsets.

    Text ``n`` has the words with indices ``tokens[offsets[n]:offsets[n + 1]]``.
    """
    indices: dict[str, int] = defaultdict(count().__next__)
    tokens, offsets = array("i"), array("q", [0])
    if tokenizer is tokenize:  # Arrow splits and hashes without a Python object per token
        for batch in batched(map(_separate_words, texts), BATCH_SIZE, strict=False):
            lists = pc.ascii_split_whitespace(pa.array(batch, pa.large_string()))
            encoded = lists.values.dictionary_encode()
            words = encoded.dictionary.to_pylist()  # a leading or trailing space gives ""
            lookup = [indices[x] if x and x not in STOP_WORDS else -1 for x in words]
            values = np.array(lookup, np.int32)[encoded.indices.to_numpy()]
            values, batch_offsets = filter_tokens(values, lists.offsets.to_numpy(), values >= 0)
            offsets.frombytes((len(tokens) + batch_offsets[1:]).tobytes())
            tokens.frombytes(values.tobytes())
    else:
        for words in map(tokenizer, texts):
            if isinstance(words, str):
                raise TypeError(
                    "tokenizer= must return a list of words, and it returned one string."
                )
            tokens.extend(map(indices.__getitem__, words))
            offsets.append(len(tokens))
        if not all(isinstance(word, str) for word in indices):
            raise TypeError("tokenizer= must return a list of words, and one is not a string.")
    return (
        list(map(str, indices)),
        np.frombuffer(tokens, np.int32),
        np.frombuffer(offsets, np.int64),
    )


def filter_tokens(
    tokens: np.ndarray, offsets: np.ndarray, is_kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tokens where ``is_kept``, and each text's offset among them."""
    return tokens[is_kept], offsets - np.flatnonzero(~is_kept).searchsorted(offsets)


@serializable("vocabulary")
@dataclass(eq=False)
class Vocabulary:
    """The words of the training reviews, most frequent first. Index 0 is padding, not a word."""

    words: list[str]
    counts: np.ndarray

    @classmethod
    def from_tokens(
        cls, reviews: Iterable[list[str]], min_count: int = 2, max_words: int = MAX_VOCABULARY_SIZE
    ) -> "Vocabulary":
        """Keep the ``max_words`` most frequent words that occur at least ``min_count`` times."""
        counter: Counter[str] = Counter()
        for review in reviews:
            counter.update(review)
        return cls.from_counts(counter, min_count, max_words)

    @classmethod
    def from_counts(
        cls, counter: Counter[str], min_count: int = 2, max_words: int = MAX_VOCABULARY_SIZE
    ) -> "Vocabulary":
        """The same, from each word's count. Ties keep the order of ``counter``."""
        counts = {word: n for word, n in counter.most_common(max_words) if n >= min_count}
        return cls(["", *counts], np.array([0, *counts.values()], dtype=np.int64))

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def word_indices(self) -> dict[str, int]:
        """Each word's index."""
        return {word: index for index, word in enumerate(self.words) if index != PADDING}

    def encode(self, review: Iterable[str]) -> list[int]:
        """Return the indices of a review's words, skipping those that are unknown."""
        return list(filter(None, map(self.word_indices.get, review)))

    def decode(self, indices: Iterable[int]) -> list[str]:
        """Return the words with these indices, skipping padding."""
        return [self.words[index] for index in indices if index != PADDING]
