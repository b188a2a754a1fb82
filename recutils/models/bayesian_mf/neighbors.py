"""Sparse k-nearest-neighbor graphs by cosine similarity, in time linear in the number of rows."""

from itertools import pairwise

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

NEIGHBOR_COUNT = 100
MAX_POSTINGS = 300  # per column, so that a row is compared with a bounded number of others
ROWS_PER_BLOCK = 1024
SHRINKAGE = 0.05  # added to the denominator of a weighted mean


def keep_largest(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """Return a copy of ``matrix`` with only the ``count`` largest stored entries of each row."""
    is_kept = np.ones(matrix.nnz, bool)
    for start, stop in pairwise(matrix.indptr.tolist()):
        if (excess := stop - start - count) > 0:
            is_kept[start + matrix.data[start:stop].argpartition(excess)[:excess]] = False
    indptr = np.r_[0, np.diff(matrix.indptr).clip(max=count).cumsum()].astype(matrix.indptr.dtype)
    return sparse.csr_array((matrix.data[is_kept], matrix.indices[is_kept], indptr), matrix.shape)


def build_inverted_index(profiles: sparse.csr_array) -> sparse.csr_array:
    """Return the transpose of the L2-normalized ``profiles``, with static index pruning."""
    return keep_largest(normalize(profiles).T.tocsr(), MAX_POSTINGS)


def find_neighbors(
    profiles: sparse.csr_array, index: sparse.csr_array, first_row: int = 0
) -> sparse.csr_array:
    """Return the squared cosines of ``profiles[first_row:]`` with their neighbors in ``index``."""
    profiles, blocks = normalize(profiles), []
    for start in range(first_row, profiles.shape[0], ROWS_PER_BLOCK):
        block = keep_largest(profiles[start : start + ROWS_PER_BLOCK] @ index, NEIGHBOR_COUNT + 1)
        block.data[block.indices == start + block.tocoo().row] = 0  # a row is not its own neighbor
        block.eliminate_zeros()
        blocks.append(block.power(2))
    return sparse.vstack(blocks, format="csr")


def average_pairs(
    graph: sparse.csr_array, values: sparse.csr_array, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return by pair the mean of nonzero ``values[:, column]``, weighted by ``graph[row]``."""
    means = np.zeros(len(rows))
    for start in range(0, len(rows), 16 * ROWS_PER_BLOCK):
        block = slice(start, start + 16 * ROWS_PER_BLOCK)
        weights = graph[rows[block]].tocoo()
        if weights.nnz:
            found = values[weights.col, columns[block][weights.row]]
            sums = np.bincount(weights.row, weights.data * found, weights.shape[0])
            totals = np.bincount(weights.row, weights.data * (found != 0), weights.shape[0])
            means[block] = sums / (totals + SHRINKAGE)
    return means
