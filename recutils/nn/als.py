"""The step of alternating least squares: one ridge regression per row of a sparse matrix."""

import warnings
from collections.abc import Iterator, Sequence

import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

VALUES_PER_BLOCK = 2**23  # bounds the working memory at any rank and size


class CSRPattern:
    """The nonzero positions of a sparse matrix, such as users × items, in CSR order."""

    def __init__(self, indptr: Tensor, indices: Tensor, column_count: int) -> None:
        self.indptr, self.indices = indptr.int(), indices.int()
        self.row_count, self.column_count = len(indptr) - 1, column_count
        self.ones = torch.ones(len(indices), device=indices.device)
        self._host_indptr = indptr.cpu().numpy()  # slicing by it needs no GPU synchronization

    def build_matrix(self, values: Tensor, rows: slice) -> Tensor:
        """Return ``rows`` of the matrix that has ``values`` at these positions."""
        start, stop = self._host_indptr[rows.start], self._host_indptr[rows.stop]
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR is in beta"
            return torch.sparse_csr_tensor(
                self.indptr[rows.start : rows.stop + 1] - int(start),
                self.indices[start:stop],
                values[start:stop],
                (rows.stop - rows.start, self.column_count),
                device=values.device,
                check_invariants=False,
            )

    def compute_dot_products(self, row_vectors: Tensor, column_vectors: Tensor) -> Tensor:
        """Return ``row_vectors @ column_vectors.T`` at these positions only."""
        matrix = self.build_matrix(self.ones, slice(0, self.row_count))
        return torch.sparse.sampled_addmm(matrix, row_vectors, column_vectors.T, beta=0).values()


def convert_to_csr(
    rows: NDArray, columns: NDArray, values: NDArray, shape: Sequence[int], device: torch.device
) -> tuple[CSRPattern, Tensor]:
    """Return the pattern of a matrix in coordinate format, and its ``values`` in CSR order."""
    matrix = sparse.csr_array((values.astype("float32"), (rows, columns)), shape=tuple(shape))
    indptr, indices, data = (
        torch.from_numpy(array).to(device) for array in (matrix.indptr, matrix.indices, matrix.data)
    )
    return CSRPattern(indptr, indices, shape[1]), data


def solve_ridge(
    pattern: CSRPattern,
    features: Tensor,
    targets: Tensor,
    penalty: Tensor,
    weights: Tensor | None = None,
) -> Tensor:
    """For each row, the ``x`` that minimizes ``Σ weight (target − x·feature)² + xᵀ penalty x``.

    ``features`` has one vector per column. ``targets`` and ``weights`` have one value per nonzero.
    """
    equations = build_normal_equations(pattern, features, targets, penalty, weights)
    return torch.cat([torch.cholesky_solve(b[..., None], L)[..., 0] for _, L, b in equations])


def build_normal_equations(
    pattern: CSRPattern, features: Tensor, targets: Tensor, penalty: Tensor, weights: Tensor | None
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield each block of rows, with ``L`` and ``b`` in its equations ``L Lᵀ x = b``."""
    weighted_targets = targets if weights is None else weights * targets
    block_size = max(1, VALUES_PER_BLOCK // features.shape[1] ** 2)
    for start in range(0, pattern.row_count, block_size):
        rows = slice(start, min(start + block_size, pattern.row_count))
        matrix = pattern.build_matrix(pattern.ones if weights is None else weights, rows)
        gram = _sum_outer_products(matrix, features).add_(penalty)
        lower, _ = torch.linalg.cholesky_ex(gram)  # the _ex form does not synchronize with a GPU
        yield rows, lower, pattern.build_matrix(weighted_targets, rows) @ features


def _sum_outer_products(matrix: Tensor, features: Tensor) -> Tensor:
    """Each row's ``Σ feature featureᵀ``, as a sparse product with flattened outer products."""
    size = features.shape[1]
    parts = [
        matrix @ (columns[:, :, None] * features[:, None, :]).flatten(1)
        for columns in features.split(max(1, VALUES_PER_BLOCK // features.numel()), dim=1)
    ]
    return (parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)).view(-1, size, size)
