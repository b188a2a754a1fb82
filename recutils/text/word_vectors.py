"""Word vectors for a vocabulary: word2vec, GloVe, random, or from a file."""

import gzip
import logging
import re
import unicodedata
import zlib
from collections.abc import Container
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from recutils.core.files import write_atomically
from recutils.core.parameters import WordVectorSource
from recutils.data import cache_folder, glove_path
from recutils.data.download import compute_fingerprint
from recutils.kernels import PADDING
from recutils.text.negative_sampling import train_vectors
from recutils.text.reuse import get_or_compute
from recutils.text.review_store import ReviewStore
from recutils.text.tokens import Vocabulary

# Trained and random vectors get about GloVe's standard deviation, so one learning rate suits all.
VECTOR_STD = 0.6
WORD2VEC_TOKEN_BUDGET = 6_000_000  # tokens trained on, over all epochs
FORMAT_HELP = (
    "Each line of a word-vector file must be UTF-8 text: a word, then the same count of numbers "
    "such as -0.25, with spaces or tabs between."
)


def load_word_vectors(
    source: WordVectorSource, store: ReviewStore, size: int = 50, seed: int = 0
) -> np.ndarray:
    """Return one float32 row for each word of the store's vocabulary.

    ``source`` is ``"word2vec"`` (trained on the store's reviews), ``"random"``, ``"glove"``
    (6B, 50 values a word) or the path of a text file. The last two fix their own size.
    Padding gets zeros, and so does a word that a file lacks.
    """
    vocabulary = store.vocabulary
    if source == "word2vec":
        key = "word2vec", store.compute_digest(), len(vocabulary), size, seed
        return get_or_compute(key, lambda: _train_word2vec(store, size, seed)).copy()
    if source == "random":
        vectors = np.random.default_rng(seed).normal(0, VECTOR_STD, (len(vocabulary), size))
        vectors[PADDING] = 0
        return vectors.astype(np.float32)
    if source == "glove":
        return _align_vectors(vocabulary, *_load_glove())
    path = Path(source).expanduser()
    if not path.is_file():
        raise ValueError(
            f"word_vectors={str(source)!r} is not 'word2vec', 'glove', 'random' or a file's path."
        )
    return _align_vectors(vocabulary, *read_vectors(path, vocabulary.word_indices))


def read_vectors(
    path: str | Path, vocabulary: Container[str] | None = None
) -> tuple[list[str], np.ndarray]:
    """Read the words and vectors of a UTF-8 text file in GloVe's or word2vec's layout.

    The file may be gzipped, spaces or tabs separate its values, and a token may contain spaces.
    With ``vocabulary``, other words are skipped.
    """
    open_file = gzip.open if Path(path).suffix.lower() == ".gz" else open
    words, vectors, size, declared_count, vector_count, location = [], [], 0, None, 0, ""
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            for line_number, line in enumerate(file, 1):
                if not line.strip():
                    continue
                location = f", line {line_number:,}"
                if not size and (header := re.fullmatch(r"\s*(\d+)\s+(\d+)\s*", line)):
                    declared_count, size = map(int, header.groups())
                    continue
                word, values = _parse_line(line, size)
                size, vector_count = len(values), vector_count + 1
                if vocabulary is None or word not in vocabulary:  # the tokenizer composes accents
                    word = unicodedata.normalize("NFC", word)
                if vocabulary is None or word in vocabulary:
                    words.append(word)
                    vectors.append(np.array(values, np.float32))
                    if not np.isfinite(vectors[-1]).all():
                        raise ValueError("a value is not finite")
        location = ""
        if not vector_count:
            raise ValueError("it contains no vectors")
        if declared_count is not None and vector_count < declared_count:
            raise ValueError(
                f"it ends after {vector_count:,} of the {declared_count:,} vectors in its header"
            )
    except UnicodeDecodeError as error:  # decoding runs ahead, so the line is not known
        raise ValueError(f"{path}: it is binary, or not UTF-8. {FORMAT_HELP}") from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path}: it is not a complete gzip file ({error}).") from error
    except ValueError as error:
        raise ValueError(f"{path}{location}: {error}. {FORMAT_HELP}") from error
    return words, np.array(vectors, np.float32).reshape(len(words), size)


def _parse_line(line: str, size: int) -> tuple[str, list[str]]:
    """Split a line into its word and ``size`` values, or as many as it has if ``size`` is 0."""
    # Not str.split(): a no-break space can be a token, or part of one.
    fields = list(filter(None, line.rstrip().replace("\t", " ").split(" ")))
    size = size or _count_trailing_numbers(fields[1:])
    if not size:
        raise ValueError(f"it ends in {fields[-1][-30:]!r}, which is not a number after a word")
    # "route 66" is a token, but a decimal in that position is one value too many.
    word_parts = fields[:-size]
    has_decimal = len(word_parts) > 1 and "." in word_parts[-1]
    if not word_parts or (has_decimal and _count_trailing_numbers(word_parts[-1:])):
        raise ValueError(f"it has {len(fields) - 1} values, but the first line implies {size}")
    return " ".join(word_parts), fields[-size:]


def _count_trailing_numbers(fields: list[str]) -> int:
    for count, field in enumerate(reversed(fields)):
        try:
            float(field)
        except ValueError:
            return count
    return len(fields)


def _load_glove() -> tuple[list[str], np.ndarray]:
    """Parse GloVe's text once, and from then on read a binary copy from the cache."""
    path = glove_path()
    cache_path = cache_folder() / f"glove-{compute_fingerprint(path)}.safetensors"
    if not cache_path.exists():
        words, vectors = read_vectors(path)
        encoded_words = np.frombuffer("\n".join(words).encode(), np.uint8)
        with write_atomically(cache_path) as temporary_path:
            save_file({"words": encoded_words, "vectors": vectors}, temporary_path)
    arrays = load_file(cache_path)
    return arrays["words"].tobytes().decode().split("\n"), arrays["vectors"]


def _align_vectors(vocabulary: Vocabulary, words: list[str], vectors: np.ndarray) -> np.ndarray:
    index = vocabulary.word_indices
    rows = {index[word]: row for row, word in enumerate(words) if word in index}
    if index and not rows:
        raise ValueError(
            "The word vectors contain none of the reviews' words. Use word_vectors='word2vec'."
        )
    if len(rows) < len(index) / 2:
        logging.getLogger("recutils").warning(
            "The word vectors contain only %d of the reviews' %d words.", len(rows), len(index)
        )
    aligned = np.zeros((len(vocabulary), vectors.shape[1]), np.float32)
    aligned[list(rows)] = vectors[list(rows.values())]
    return aligned


def _train_word2vec(store: ReviewStore, size: int, seed: int) -> np.ndarray:
    vectors = np.zeros((len(store.vocabulary), size), np.float32)
    if len(vectors) <= 2:  # negative sampling needs at least two words
        return load_word_vectors("random", store, size, seed)
    # A small corpus needs many epochs. A large one gets a fraction of one: a sample of reviews.
    epochs = min(15, WORD2VEC_TOKEN_BUDGET / len(store.tokens))
    rng = np.random.default_rng(seed)
    learned, _ = train_vectors(
        store, size, rng, epochs=epochs, learning_rate=0.1, window=5, use_review_vectors=False
    )
    # A word outside the sample stays near zero, so centering gives it the rarest words' direction.
    learned = learned[1:] - learned[1:].mean(axis=0)
    vectors[1:] = (
        learned * VECTOR_STD * np.sqrt(size) / np.linalg.norm(learned, axis=1, keepdims=True)
    )
    return vectors
