"""The functions of ``windows``, compiled for a CPU. They skip padding and repeated reviews."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic
from torch import Tensor

from recutils.kernels import PADDING
from recutils.kernels.packed_tokens import PackedTokens
from recutils.kernels.windows import Windows

CACHE_LINE_BYTES = 64
PREFETCH_DISTANCE = 6  # tokens
TOKENS_PER_TASK = 2**18  # enough work to outweigh starting a thread
DOCUMENTS_PER_TASK = 2**11  # bounds the memory for per-review maxima


@torch.no_grad()
def find_windows(
    documents: Tensor, reviews: PackedTokens, vectors: Tensor, filters: Tensor, rank_count: int
) -> Windows:
    """Compute ``windows.find_windows``. A large input is split among torch's count of threads."""
    filter_count, _, width = filters.shape
    vocabulary = torch.zeros(len(vectors), dtype=torch.int32, device="cpu")
    token_count = _call_kernel(_mark_words, documents, *reviews.arrays, vocabulary)
    words = vocabulary.nonzero().squeeze(1)
    vocabulary[words] = torch.arange(len(words), dtype=torch.int32, device="cpu")
    # Multiply each distinct word by the filters once. A window's score is then a sum of rows.
    # NumPy requests huge pages and torch does not, which saves thousands of page faults.
    buffer = np.empty((len(words), width * filter_count), vectors.detach().numpy().dtype)
    table = torch.mm(
        vectors[words], filters.permute(1, 2, 0).flatten(1), out=torch.from_numpy(buffer)
    )
    table = table.view(-1, width, filter_count)

    def search(block: Tensor) -> list[Tensor]:
        distinct, indices = block.unique(return_inverse=True)
        maxima, centers = _call_kernel(
            _search_reviews, distinct, *reviews.arrays, vocabulary, table
        )
        arguments = distinct, *reviews.arrays, maxima, centers, width, rank_count
        return _call_kernel(_select_windows, indices, *arguments)

    thread_count = min(torch.get_num_threads(), 1 + token_count // TOKENS_PER_TASK)
    task_count = thread_count * (1 + len(documents) // (DOCUMENTS_PER_TASK * thread_count))
    if task_count == 1:
        return Windows(*search(documents))
    with ThreadPoolExecutor(thread_count) as pool:
        results = list(pool.map(search, documents.tensor_split(task_count)))
    return Windows(*map(torch.cat, zip(*results, strict=True)))


class ScoreWindows(torch.autograd.Function):
    """``windows.score_windows``. Pass ``scores`` if the search has just computed them."""

    @staticmethod
    def forward(
        ctx: Any, words: Tensor, vectors: Tensor, filters: Tensor, scores: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(words, vectors, filters)
        if scores is not None:
            return scores.clone()
        return _call_kernel(_score_windows, words, vectors, filters.mT)[0]

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        (words, vectors, filters), fine_tune = ctx.saved_tensors, ctx.needs_input_grad[1]
        vectors_grad, filters_grad = _call_kernel(
            _compute_gradients, output_grad, words, vectors, filters.mT, fine_tune
        )
        return None, vectors_grad if fine_tune else None, filters_grad.mT, None


def _call_kernel(kernel: Callable, *arguments: Any) -> Any:
    arrays = [x.detach().contiguous().numpy() if torch.is_tensor(x) else x for x in arguments]
    result = kernel(*arrays)
    return list(map(torch.from_numpy, result)) if isinstance(result, tuple) else result


@numba.njit(cache=True, nogil=True)
def _mark_words(
    documents: np.ndarray,
    tokens: np.ndarray,
    offsets: np.ndarray,
    lengths: np.ndarray,
    is_used: np.ndarray,
) -> int:
    """Mark padding and the documents' words in ``is_used``. Return the distinct reviews' length."""
    is_seen, is_used[PADDING], token_count = np.zeros(len(lengths), np.bool_), 1, 0
    for review in documents.ravel():
        if not is_seen[review]:
            is_seen[review], token_count = True, token_count + lengths[review]
            for word in tokens[offsets[review] : offsets[review] + lengths[review]]:
                is_used[word] = 1
    return token_count


@numba.njit(cache=True, nogil=True)
def _search_reviews(
    reviews: np.ndarray,
    tokens: np.ndarray,
    offsets: np.ndarray,
    lengths: np.ndarray,
    word_rows: np.ndarray,
    table: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each filter's maximum in each review, and the position of that window's center.

    ``table[word_rows[word], k, f]`` is what a word adds to filter ``f`` at position ``k``.
    """
    _, width, filter_count = table.shape
    # One sequence of table rows, with enough padding that no window spans two reviews.
    sequence = np.zeros(lengths[reviews].sum() + len(reviews) * width + PREFETCH_DISTANCE, np.int32)
    start = (width - 1) // 2
    for review in reviews:
        for position in range(lengths[review]):
            sequence[start + position] = word_rows[tokens[offsets[review] + position]]
        start += lengths[review] + width - 1

    maxima = np.full((len(reviews), filter_count), -np.inf, table.dtype)
    centers = np.zeros((len(reviews), filter_count), np.int32)
    scores, start = np.empty(filter_count, table.dtype), 0
    for row, review in enumerate(reviews):
        for position in range(lengths[review]):
            # The table exceeds the cache. Without prefetching, misses take half of the time.
            _prefetch_row(table, sequence[start + PREFETCH_DISTANCE])
            if width == 3:  # the default width gets one fused loop
                a, b, c = sequence[start], sequence[start + 1], sequence[start + 2]
                for f in range(filter_count):
                    score = table[a, 0, f] + table[b, 1, f] + table[c, 2, f]
                    _update_maximum(maxima, centers, row, f, score, position)
            else:
                scores[:] = 0
                for k in range(width):
                    scores += table[sequence[start + k], k]
                for f in range(filter_count):
                    _update_maximum(maxima, centers, row, f, scores[f], position)
            start += 1
        start += width - 1
    return maxima, centers


@numba.njit(cache=True, nogil=True)
def _select_windows(
    documents: np.ndarray,
    reviews: np.ndarray,
    tokens: np.ndarray,
    offsets: np.ndarray,
    lengths: np.ndarray,
    maxima: np.ndarray,
    centers: np.ndarray,
    width: int,
    rank_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of ``Windows``. ``documents`` indexes ``reviews``, and so ``maxima``."""
    filter_count = maxima.shape[1]
    shape = len(documents), rank_count, filter_count
    scores, sources = np.full(shape, -np.inf, maxima.dtype), np.zeros(shape, np.int32)
    words = np.zeros((len(documents), rank_count, filter_count, width), np.int32)
    for document in range(len(documents)):
        best, best_rows = scores[document], np.full((rank_count, filter_count), -1, np.int32)
        for rank in range(rank_count):
            previous_rows = best_rows[0].copy()
            for row in documents[document]:
                if lengths[reviews[row]]:
                    for f in range(filter_count):
                        score = best[rank, f] if row == previous_rows[f] else maxima[row, f]
                        _update_maximum(best, best_rows, rank, f, score, row)
            for f in range(filter_count):
                best_row = best_rows[rank, f]
                if best_row >= 0:
                    review = reviews[best_row]
                    sources[document, rank, f] = review
                    for k in range(width):
                        position = centers[best_row, f] + k - (width - 1) // 2
                        if position >= 0 and position < lengths[review]:
                            words[document, rank, f, k] = tokens[offsets[review] + position]
    return scores, sources, words


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _score_windows(
    words: np.ndarray, vectors: np.ndarray, filters: np.ndarray
) -> tuple[np.ndarray]:
    """``filters`` is (filters, width, vector size)."""
    filter_count, width, size = filters.shape
    scores = np.full(words.shape[:2], -np.inf, vectors.dtype)
    for document in range(len(words)):
        for f in range(filter_count):
            if words[document, f, (width - 1) // 2] != PADDING:
                score = vectors.dtype.type(0)
                for k in range(width):
                    word = words[document, f, k]
                    for d in range(size):
                        score += vectors[word, d] * filters[f, k, d]
                scores[document, f] = score
    return (scores,)


@numba.njit(cache=True, nogil=True)
def _compute_gradients(
    output_grad: np.ndarray,
    words: np.ndarray,
    vectors: np.ndarray,
    filters: np.ndarray,
    fine_tune: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradients of the word vectors (empty unless ``fine_tune``) and the filters."""
    filter_count, width, size = filters.shape
    vectors_grad = np.zeros((len(vectors) if fine_tune else 0, size), vectors.dtype)
    filters_grad = np.zeros_like(filters)
    for document in range(len(words)):
        for f in range(filter_count):
            grad = output_grad[document, f]
            if grad == 0:  # many are, after the ReLU and dropout
                continue
            for k in range(width):
                word = words[document, f, k]
                if word != PADDING:
                    for d in range(size):
                        filters_grad[f, k, d] += grad * vectors[word, d]
                    if fine_tune:
                        for d in range(size):
                            vectors_grad[word, d] += grad * filters[f, k, d]
    return vectors_grad, filters_grad


@numba.njit(inline="always")
def _prefetch_row(table: np.ndarray, row: int) -> None:
    address = np.int64(table.ctypes.data) + row * table.strides[0]
    for byte in range(0, table.strides[0], CACHE_LINE_BYTES):
        _prefetch_address(address + byte)  # type: ignore[call-arg]


@numba.njit(inline="always")
def _update_maximum(
    maxima: np.ndarray, argmax: np.ndarray, row: int, f: int, score: float, position: int
) -> None:
    # Branchless, so that the compiler can vectorize the caller's loop.
    current = maxima[row, f]
    argmax[row, f] = np.int32(position) if score > current else argmax[row, f]
    maxima[row, f] = score if score > current else current


@intrinsic
def _prefetch_address(_typing_context: Any, _address: Any) -> Any:
    """Emit a prefetch instruction. It is a hint, and changes no result."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], signature)
        read, high_locality, data_cache = flag(0), flag(3), flag(1)
        address = builder.inttoptr(arguments[0], pointer)
        builder.call(prefetch, [address, read, high_locality, data_cache])

    return numba.void(numba.int64), generate_code
