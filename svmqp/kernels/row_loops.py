"""Compiled linear algebra over chosen rows of X, which reads X in place."""

import numpy as np

from svmqp.kernels.sparse_tiles import Csr
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.compilation import compiled, compiled_sum


@compiled_sum
def dense_matvec(
    X: Floats, centre: Floats, rows: Indices, beta: Floats, absolute: bool, out: Floats
) -> None:
    """out = (X[rows] − centre) @ beta, with the matrix in absolute value if asked."""
    for i in range(len(rows)):
        row, total = np.uintp(rows[i]), 0.0
        for k in range(X.shape[1]):
            value = X[row, k] - centre[k]
            total += (abs(value) if absolute else value) * beta[k]
        out[i] = total


@compiled
def dense_rmatvec(X: Floats, centre: Floats, rows: Indices, coef: Floats, absolute: bool) -> Floats:
    """coef @ (X[rows] − centre), with the matrix in absolute value if asked."""
    out, last = np.zeros(X.shape[1]), len(rows) - 1
    # Two rows at a time halve the stores, and overlap their cache misses.
    for i in range(0, len(rows), 2):
        first, second = np.uintp(rows[i]), np.uintp(rows[min(i + 1, last)])
        u, v = coef[i], coef[i + 1] if i < last else 0.0
        for k in range(X.shape[1]):
            x, z = X[first, k] - centre[k], X[second, k] - centre[k]
            out[k] += abs(x) * u + abs(z) * v if absolute else x * u + z * v
    return out


@compiled
def gather_centred_rows(X: Floats, centre: Floats, rows: Indices, out: Floats) -> None:
    """Write X[rows] − centre to the first columns of ``out``."""
    for i in range(len(rows)):
        row = np.uintp(rows[i])
        for k in range(X.shape[1]):
            out[i, k] = X[row, k] - centre[k]


@compiled
def scale_dense_rows(X: Floats, centre: Floats, rows: Indices, weights: Floats) -> Floats:
    """√weights · (X[rows] − centre), row by row."""
    out = np.empty((len(rows), X.shape[1]))
    for i in range(len(rows)):
        row, root = np.uintp(rows[i]), np.sqrt(weights[i])
        for k in range(X.shape[1]):
            out[i, k] = root * (X[row, k] - centre[k])
    return out


@compiled_sum
def compute_dense_norms(X: Floats, centre: Floats, rows: Indices, out: Floats) -> None:
    """out = ‖X[rows] − centre‖², row by row."""
    for i in range(len(rows)):
        row, total = np.uintp(rows[i]), 0.0
        for k in range(X.shape[1]):
            total += (X[row, k] - centre[k]) ** 2
        out[i] = total


@compiled
def extract_dense_nonzeros(X: Floats, centre: Floats) -> tuple[Floats, Indices, Indices]:
    """The CSR arrays of X − centre."""
    indptr = np.zeros(len(X) + 1, np.intp)
    for i in range(len(X)):
        count = 0
        for k in range(X.shape[1]):
            count += X[i, k] != centre[k]
        indptr[i + 1] = indptr[i] + count
    # Every entry is written, and only a non-zero is kept: a branch would be mispredicted.
    data, indices = np.empty(indptr[-1] + 1), np.empty(indptr[-1] + 1, np.uint32)
    at = np.uintp(0)
    for i in range(len(X)):
        for k in range(X.shape[1]):
            data[at], indices[at] = X[i, k] - centre[k], k
            at += np.uintp(X[i, k] != centre[k])
    return data[:-1], indices[:-1], indptr


@compiled
def sparse_dot(X: Csr, first: np.uintp, last: np.uintp, beta: Floats) -> float:
    """The entries first … last − 1 times β. Two scalar sums are faster than a vector gather."""
    even = odd = 0.0
    one = np.uintp(1)
    while first + one < last:
        even += X.data[first] * beta[X.indices[first]]
        odd += X.data[first + one] * beta[X.indices[first + one]]
        first += one + one
    return even + odd + (X.data[first] * beta[X.indices[first]] if first < last else 0.0)


@compiled
def sparse_matvec(X: Csr, rows: Indices, beta: Floats, out: Floats) -> None:
    for i in range(len(rows)):
        out[i] = sparse_dot(X, np.uintp(X.indptr[rows[i]]), np.uintp(X.indptr[rows[i] + 1]), beta)


@compiled
def sparse_rmatvec(X: Csr, d: int, rows: Indices, coef: Floats, absolute: bool) -> Floats:
    out = np.zeros(d)
    for i in range(len(rows)):
        weight = coef[i]
        for a in range(np.uintp(X.indptr[rows[i]]), np.uintp(X.indptr[rows[i] + 1])):
            out[X.indices[a]] += (abs(X.data[a]) if absolute else X.data[a]) * weight
    return out


@compiled_sum
def compute_sparse_norms(X: Csr, rows: Indices, out: Floats) -> None:
    for i in range(len(rows)):
        total = 0.0
        for a in range(X.indptr[rows[i]], X.indptr[rows[i] + 1]):
            total += X.data[a] ** 2
        out[i] = total


@compiled
def add_sparse_moment(X: Csr, rows: Indices, weights: Floats, matrix: Floats) -> None:
    """Add Σᵢ weightsᵢ xᵢxᵢᵀ to the upper triangle of ``matrix``."""
    for i in range(len(rows)):
        end = np.uintp(X.indptr[rows[i] + 1])
        for a in range(np.uintp(X.indptr[rows[i]]), end):
            column, value = X.indices[a], weights[i] * X.data[a]
            for b in range(a, end):
                matrix[column, X.indices[b]] += value * X.data[b]


@compiled
def compute_sparse_moment(X: Csr, d: int, rows: Indices, weights: Floats) -> Floats:
    """Σᵢ weightsᵢ xᵢxᵢᵀ."""
    out = np.zeros((d, d))
    add_sparse_moment(X, rows, weights, out)
    for k in range(d):
        for j in range(k):
            out[k, j] = out[j, k]
    return out


@compiled
def _update_hash(state: np.uint64, value: float) -> np.uint64:
    """Stir a number into a 64-bit hash; −0.0 counts as 0.0."""
    state = (state ^ np.float64(value + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return state ^ (state >> np.uint64(29))


@compiled
def hash_dense_rows(X: Floats, rows: Indices, out: Indices) -> None:
    """Stir each row into its entry of ``out``."""
    for i in range(len(rows)):
        total = np.uint64(0)
        for k in range(X.shape[1]):
            total += _update_hash(out[i] + np.uint64(k + 1), X[rows[i], k])
        out[i] = total


@compiled
def hash_sparse_rows(X: Csr, rows: Indices, out: Indices) -> None:
    for i in range(len(rows)):
        total = np.uint64(0)
        for a in range(X.indptr[rows[i]], X.indptr[rows[i] + 1]):
            total += _update_hash(np.uint64(X.indices[a] + 1), X.data[a])
        out[i] = total


@compiled
def accumulate_rows(
    matrix: Floats, lines: Indices, coef: Floats, first: int, absolute: bool, out: Floats
) -> None:
    """out += coef @ matrix[lines, first : first + len(out)]."""
    last, end = len(lines) - 1, first + len(out)
    # Four lines at a time spare most loads and stores of ``out``.
    for i in range(0, len(lines), 4):
        a, b = matrix[lines[i], first:end], matrix[lines[min(i + 1, last)], first:end]
        c, d = (
            matrix[lines[min(i + 2, last)], first:end],
            matrix[lines[min(i + 3, last)], first:end],
        )
        s, t = coef[i], coef[i + 1] if i + 1 <= last else 0.0
        u, v = coef[i + 2] if i + 2 <= last else 0.0, coef[i + 3] if i + 3 <= last else 0.0
        if absolute:
            for j in range(len(out)):
                out[j] += abs(a[j]) * s + abs(b[j]) * t + abs(c[j]) * u + abs(d[j]) * v
        else:
            for j in range(len(out)):
                out[j] += a[j] * s + b[j] * t + c[j] * u + d[j] * v


@compiled
def gather_block(
    matrix: Floats, rows: Indices, columns: Indices, order: Indices, out: Floats
) -> None:
    """out = matrix[rows][:, columns].

    Memory streams fastest four lines at a time, and in the ``order`` that sorts the columns.
    """
    last = len(rows) - 1
    for first in range(0, len(rows), 4):
        s, t = np.uintp(first), np.uintp(min(first + 1, last))
        u, v = np.uintp(min(first + 2, last)), np.uintp(min(first + 3, last))
        a, b, c, d = np.uintp(rows[s]), np.uintp(rows[t]), np.uintp(rows[u]), np.uintp(rows[v])
        for position in range(len(order)):
            j = np.uintp(order[position])
            k = np.uintp(columns[j])
            out[s, j], out[t, j] = matrix[a, k], matrix[b, k]
            out[u, j], out[v, j] = matrix[c, k], matrix[d, k]
