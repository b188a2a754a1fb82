"""Tokens, the vocabulary, the review store and word vectors."""

import gzip
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recutils.kernels import negative_sampling
from recutils.text import word_vectors
from recutils.text.review_store import EMPTY, ReviewStore
from recutils.text.tokens import MAX_TOKENIZER_CHARACTERS, Vocabulary, tokenize
from recutils.text.word_vectors import load_word_vectors, read_vectors


def build_store(rows):
    users, items, texts = zip(*rows, strict=True)
    return ReviewStore.from_texts(texts, np.array(users), np.array(items), min_count=1)


def decode_document(store, document):
    return [" ".join(store.vocabulary.decode(store[review])) for review in document]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is NOT good, no.", ["not", "good", "no"]),
        ("I can’t tune it and it won't stay", ["not", "tune", "not", "stay"]),
        ('Picks &amp; "strings"<br />\nlast', ["picks", "strings", "last"]),
        ("price < 5 but value > 9", ["price", "5", "but", "value", "9"]),
        ("Café 👍👍", ["café", "👍", "👍"]),
        ("音质不好ok", ["音", "质", "不", "好", "ok"]),
        ("अच्छा नहीं", ["अच्छा", "नहीं"]),
        ("Очень плохо", ["очень", "плохо"]),
        ("!!!", []),
    ],
)
def test_tokenize_returns_expected_tokens(text, expected):
    assert tokenize(text) == expected


def test_tokenize_rejects_text_over_length_limit():
    with pytest.raises(ValueError, match="limit is 1,000,000"):
        tokenize("x" * (MAX_TOKENIZER_CHARACTERS + 1))


def test_vocabulary_keeps_only_frequent_words():
    reviews = [["b", "a", "a"], ["a", "b", "c"]]
    assert Vocabulary.from_tokens(reviews).encode(["c", "b", "new", "a"]) == [2, 1]
    assert Vocabulary.from_tokens(reviews, max_words=1).words == ["", "a"]


@pytest.mark.parametrize("tokenizer", [str.lower, lambda text: [len(text)]])
def test_from_texts_rejects_tokenizer_that_returns_no_list_of_strings(tokenizer):
    with pytest.raises(TypeError, match="list of words"):
        ReviewStore.from_texts(["good"], np.zeros(1, int), np.zeros(1, int), tokenizer)


@pytest.mark.parametrize("tokenizer", [tokenize, lambda text: text.split(" ")])
@pytest.mark.parametrize("seed", range(5))
def test_from_texts_matches_tokenizing_each_review(tokenizer, seed, monkeypatch):
    monkeypatch.setattr("recutils.text.tokens.BATCH_SIZE", 7)
    rng = np.random.default_rng(seed)
    pieces = [
        *"   \t\n\0\x1c\xa0\ud800_.’'<>é音👍Kx7",
        "Good",
        "the",
        "can't",
        "<br />",
        "&amp;",
        "नहीं",
    ]
    texts = [
        "".join(pieces[n] for n in rng.integers(len(pieces), size=length))
        for length in rng.integers(9, size=300)
    ]
    users = rng.integers(3, size=300)
    store = ReviewStore.from_texts(texts, users, np.arange(300), tokenizer)
    vocabulary = Vocabulary.from_tokens(map(tokenizer, texts))
    assert store.vocabulary.words == vocabulary.words
    np.testing.assert_array_equal(store.vocabulary.counts, vocabulary.counts)
    indices = {}
    for user, text, review in zip(users, texts, store.reviews, strict=True):
        tokens = vocabulary.encode(tokenizer(text))
        assert store[review].tolist() == tokens
        assert review == (
            indices.setdefault((user, *tokens), len(indices) + 1) if tokens else EMPTY
        )


def test_find_reviews_returns_empty_for_store_without_rows():
    store = ReviewStore.from_texts([], np.zeros(0, int), np.zeros(0, int))
    assert store.find_reviews(np.array([-1, 0]), np.array([-1, 0])).tolist() == [EMPTY, EMPTY]


def test_select_reviews_excludes_duplicates_of_target_by_same_user_only():
    store = build_store([(0, 0, "Great!"), (0, 1, "great"), (0, 2, "loud"), (1, 0, "great")])
    entities, target_reviews = np.array([0]), store.reviews[:1]
    [user_document] = store.index_documents("user", 2, 2).select_reviews(entities, target_reviews)
    [item_document] = store.index_documents("item", 3, 2).select_reviews(entities, target_reviews)
    assert decode_document(store, user_document) == ["loud", ""]
    assert decode_document(store, item_document) == ["great", ""]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.dictionaries(
        st.tuples(st.integers(0, 2), st.integers(0, 4)),
        st.sampled_from(["", "good", "bad", "loud", "good strings"]),
        min_size=1,
    ),
    st.integers(1, 3),
)
def test_select_reviews_equals_document_built_without_target(texts_by_pair, max_reviews):
    rows = [(*pair, text) for pair, text in texts_by_pair.items()]
    store = build_store(rows)
    for column, (side, entities) in enumerate([("user", store.users), ("item", store.items)]):
        documents = store.index_documents(side, 5, max_reviews).select_reviews(
            entities, store.reviews
        )
        for row, document in zip(rows, documents, strict=True):
            candidates = [r[::2] for r in rows[::-1] if r[column] == row[column] and r[2]]
            texts = [text for user, text in dict.fromkeys(candidates) if (user, text) != row[::2]]
            assert decode_document(store, document) == (texts + [""] * 3)[:max_reviews]


def test_with_texts_keeps_vocabulary_and_replaces_review_of_same_pair():
    store = build_store([(0, 0, "good"), (0, 1, "bad")])
    extended = store.with_texts(["bad unseen", "good bad"], np.array([0, 1]), np.array([0, 0]))
    pairs = np.array([0, 0, 1, -1]), np.array([0, 1, 0, 0])
    assert decode_document(extended, extended.find_reviews(*pairs)) == [
        "bad",
        "bad",
        "good bad",
        "",
    ]
    [document] = extended.index_documents("user", 2, 2).select_reviews(np.array([0]))
    assert decode_document(extended, document) == ["bad", ""]
    assert store.find_reviews(*pairs).tolist() == [1, 2, EMPTY, EMPTY]


@pytest.mark.parametrize("header", ["", "3 2\n"])
@pytest.mark.parametrize("filename", ["vectors.txt", "vectors.txt.gz"])
def test_read_vectors_accepts_optional_header_and_gzip(tmp_path, header, filename):
    content = f"\ufeff{header}new york 1 2\r\ncafé -0.5 1e-1 \n7 3 4\n\n".encode()
    (tmp_path / filename).write_bytes(
        gzip.compress(content) if filename.endswith("gz") else content
    )
    words, values = read_vectors(tmp_path / filename)
    assert words == ["new york", "café", "7"]
    np.testing.assert_allclose(values, [[1, 2], [-0.5, 0.1], [3, 4]])


@pytest.mark.parametrize(
    "content",
    [
        "good\t1.5\t2\nroute 66\t3\t4",
        "good\t1.5 2\nroute 66\t3 4",
        "\n2 2\n  good   1.5  2\n\nroute 66  3    4\n",
    ],
)
def test_read_vectors_accepts_tabs_and_repeated_spaces(tmp_path, content):
    (tmp_path / "vectors.txt").write_text(content)
    words, values = read_vectors(tmp_path / "vectors.txt")
    assert (words, values.tolist()) == (["good", "route 66"], [[1.5, 2], [3, 4]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"good 1 2\n\nbad 1", "line 3: it has 1 values, but the first line implies 2"),
        (b"good 1 2\nbad 0.5 1 2", "line 2: it has 3 values, but the first line implies 2"),
        (b"good 1 2\nbad 1 x", "line 2: .*'x'"),
        (b"good 1 2\nbad 1 nan", "line 2: a value is not finite"),
        (b"good 1,5 2,5", "line 1: it ends in '2,5'"),
        (b"3 2\ngood 1 2\n", "ends after 1 of the 3 vectors"),
        ("good 1 2".encode("utf-16"), "not UTF-8"),
        (b"", "contains no vectors"),
    ],
)
def test_read_vectors_error_names_file_and_cause(tmp_path, content, message):
    (tmp_path / "malformed.txt").write_bytes(content)
    with pytest.raises(ValueError, match=rf"malformed\.txt.*{message}"):
        read_vectors(tmp_path / "malformed.txt")


def test_load_word_vectors_normalizes_words_to_nfc(tmp_path):
    (tmp_path / "vectors.txt").write_text("cafe\u0301 1 2\n", encoding="utf-8")
    vectors = load_word_vectors(tmp_path / "vectors.txt", build_store([(0, 0, "Café")]))
    assert vectors.tolist() == [[0, 0], [1, 2]]


def test_read_vectors_rejects_truncated_gzip_file(tmp_path):
    (tmp_path / "truncated.GZ").write_bytes(gzip.compress(b"good 1 2\n")[:-6])
    with pytest.raises(ValueError, match="not a complete gzip file"):
        read_vectors(tmp_path / "truncated.GZ")


def test_load_word_vectors_aligns_rows_with_vocabulary(tmp_path):
    store, path = build_store([(0, 0, "good good rare bad")]), tmp_path / "vectors.txt"
    path.write_text("bad 3 4\nother 9 9\ngood 1 2\n")
    assert load_word_vectors(path, store).tolist() == [[0, 0], [1, 2], [0, 0], [3, 4]]
    with pytest.raises(ValueError, match="none of the reviews' words"):
        load_word_vectors(path, build_store([(0, 0, "音")]))
    with pytest.raises(ValueError, match="'word2vec', 'glove', 'random'"):
        load_word_vectors("glvoe", store)


def test_load_word_vectors_caches_parsed_glove_file(tmp_path, monkeypatch):
    (tmp_path / "glove.txt").write_text("good 1 2\nbad 3 4\n")
    monkeypatch.setenv("RECUTILS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(word_vectors, "glove_path", lambda: tmp_path / "glove.txt")
    store = build_store([(0, 0, "bad")])
    parsed = load_word_vectors("glove", store)
    monkeypatch.delattr(word_vectors, "read_vectors")
    assert load_word_vectors("glove", store).tolist() == parsed.tolist() == [[0, 0], [3, 4]]


def test_word2vec_trains_on_sample_of_reviews_beyond_token_budget(monkeypatch):
    monkeypatch.setattr(word_vectors, "WORD2VEC_TOKEN_BUDGET", 50)
    kernel = Mock(wraps=negative_sampling.run_sgd)
    monkeypatch.setattr(negative_sampling, "run_sgd", kernel)
    store = build_store([(n, 0, f"x{n} y{n}") for n in range(499)])
    norms = np.linalg.norm(load_word_vectors("word2vec", store)[1:], axis=1)
    assert 48 <= sum(len(call.args[1]) for call in kernel.call_args_list) <= 52
    np.testing.assert_allclose(norms, word_vectors.VECTOR_STD * 50**0.5, rtol=1e-5)


def test_word2vec_gives_similar_vectors_to_cooccurring_words():
    rng = np.random.default_rng(0)
    topics = [[f"{topic}{number}" for number in range(40)] for topic in "xy"]
    store = build_store([(n, 0, " ".join(rng.choice(topics[n % 2], 12))) for n in range(400)])
    vectors = load_word_vectors("word2vec", store)[1:]
    word_topics = np.array([word[0] for word in store.vocabulary.words[1:]])
    assert ((vectors @ vectors.T > 0) == (word_topics[:, None] == word_topics)).mean() > 0.95
