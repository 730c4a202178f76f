"""Turns whatever the user calls X into samples that a kernel can read."""

import math
import mmap
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array

from svmqp.kernels.containers import wrap_samples
from svmqp.utils.arrays import Floats, Indices, Samples
from svmqp.utils.compilation import compiled

# Sparse indices are held in 32 bits, and a few vectors have one entry a column.
MAX_COLUMNS = 2**28
# Larger arrays are tested for finiteness through their sum, which needs no temporary array.
MAX_MASK_SIZE = 2**20
# A larger data frame may have sparse columns that must not be densified.
MAX_SMALL_FRAME_SIZE = 2**16


def check_samples(X: Any, objects: bool = False) -> Samples:
    """A finite float64 or float32 array or CSR matrix, without a copy if X is one already.

    With ``objects``, for a callable kernel, any sequence of samples keeps its type and values.
    """
    if type(X) is not np.ndarray and sp.issparse(X):
        _check_structure(X)
    if not _is_validated_array(X):
        if is_dask(X):
            raise TypeError(
                "This function would gather the whole Dask collection X in one process. Only an "
                "estimator's predictions, and the fit of one that does not tune itself, take a "
                "Dask array. Pass X.compute() if X fits in memory, or else a sample of its rows."
            )
        if objects:
            return _check_sequence(X)
        if (array := _convert_plain_numbers(X)) is not None:
            return array
        # float32 holds every float16 value exactly.
        is_half = getattr(X, "dtype", None) == np.float16
        dtypes = np.float32 if is_half else [np.float64, np.float32]
        X = check_array(X, accept_sparse="csr", dtype=dtypes, input_name="X")
    return X


def convert_small_frame(X: Any, column_names: Any) -> Floats | None:
    """A small pandas frame of numbers as an array, if it has exactly these ``column_names``.

    scikit-learn's checks of a frame take ten times as long as predicting a row does.
    """
    if type(X).__name__ != "DataFrame" or not type(X).__module__.startswith("pandas"):
        return None
    if math.prod(X.shape) > MAX_SMALL_FRAME_SIZE or X.columns.tolist() != column_names.tolist():
        return None
    array: Floats = X.to_numpy()
    return array if array.dtype.kind in "biuf" else None


def convert_samples(X: Any) -> Samples:
    """A table of numbers as floats, and any other sequence as an array of its items."""
    if sp.issparse(X) or _is_table_of_numbers(X):
        return check_samples(X)
    return np.asarray(X) if getattr(X, "ndim", 1) > 1 else np.fromiter(X, object, len(X))


def to_dense(matrix: Any) -> Floats:
    return np.asarray(matrix.toarray() if sp.issparse(matrix) else matrix)


def _check_sequence(X: Any) -> Samples:
    indexable = hasattr(X, "__len__") and hasattr(X, "__getitem__")
    scalar = getattr(X, "ndim", None) == 0 or isinstance(X, str | bytes | Mapping)
    if not sp.issparse(X) and (scalar or not indexable):
        raise TypeError(
            "X must be a sequence of samples, such as a list, array or data frame. "
            f"Got {type(X).__name__} instead."
        )
    X = wrap_samples(X)
    if X.shape[0] == 0:
        raise ValueError(f"X has 0 samples (shape={X.shape}), but at least 1 is required.")
    return X


def is_dask(X: Any) -> bool:
    """Whether X is a Dask collection, which is told without importing dask."""
    return type(X).__module__.startswith("dask.")


def gather_arrays(*arrays: Any) -> list[Any]:
    """NumPy arrays in place of Dask's. One computation keeps their rows aligned."""
    if any(map(is_dask, arrays)):
        from dask.base import compute

        arrays = compute(*arrays, traverse=False)
    return list(arrays)


def rechunk_by_rows(X: Any) -> Any:
    """The Dask array X, in chunks that each span all columns."""
    if not hasattr(X, "numblocks"):
        raise TypeError(
            f"X is a Dask {type(X).__name__}, not a Dask array. Convert a data frame with "
            "X.to_dask_array()."
        )
    if X.ndim != 2 or not X.shape[1] > 0:
        raise ValueError(
            f"X must have two dimensions and a known, positive number of columns, but its shape is "
            f"{X.shape}. Reshape it, or call X.compute_chunk_sizes() if the columns are unknown."
        )
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def is_mapped(X: Any) -> bool:
    """Whether X is a memory-mapped file, or a view of one."""
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap.mmap)


def _check_structure(X: Any) -> None:
    """SciPy's conversions and our compiled loops both trust a sparse matrix's indices."""
    if X.shape[-1] > MAX_COLUMNS:
        raise ValueError(
            f"X has {X.shape[-1]:,} columns and the limit is {MAX_COLUMNS:,}. "
            "Drop the empty columns, or hash the features into fewer."
        )
    if X.format == "csr" and _is_valid_csr(X):
        return
    try:
        # The checks may tidy their matrix, so they get a new one over the same arrays.
        if X.format == "coo":
            type(X)((X.data, X.coords), X.shape)
        elif hasattr(X, "indptr"):
            if (np.diff(X.indptr) < 0).any():
                raise ValueError("indptr must not decrease")
            type(X)((X.data, X.indices, X.indptr), X.shape).check_format()
    except ValueError as error:
        raise ValueError(
            f"The sparse matrix X is malformed: {error}. Build it again, with indices from 0."
        ) from error


def _convert_plain_numbers(X: Any) -> Floats | None:
    """A nested list of numbers or an integer array as float64; None if it needs check_array."""
    if type(X) is not list and not (type(X) is np.ndarray and X.dtype.kind in "biu"):
        return None
    try:
        array = np.asarray(X)
    except ValueError:  # Rows of different lengths.
        return None
    if array.dtype.kind not in "biuf":
        return None
    array = array.astype(np.float64, copy=False)
    return array if _is_validated_array(array) else None


def _is_valid_csr(X: Any) -> bool:
    """A sufficient test, many times faster than SciPy's on a few rows."""
    indices, indptr = X.indices, X.indptr
    return bool(
        X.ndim == 2
        and indptr.shape == (X.shape[0] + 1,)
        and X.data.shape == indices.shape == (indices.size,)
        and indices.dtype == indptr.dtype
        and indices.dtype in (np.int32, np.int64)
        and _are_valid_indices(indices, indptr, X.shape[1])
    )


@compiled
def _are_valid_indices(indices: Indices, indptr: Indices, column_count: int) -> bool:
    is_valid = indptr[0] == 0 and indptr[-1] == len(indices)
    for row in range(len(indptr) - 1):
        is_valid &= indptr[row] <= indptr[row + 1]
    for entry in range(len(indices)):
        is_valid &= (indices[entry] >= 0) & (indices[entry] < column_count)
    return bool(is_valid)


def _is_validated_array(X: Any) -> bool:
    """Whether check_array, which takes longer than predicting a row does, would return X."""
    if type(X) not in (np.ndarray, sp.csr_array, sp.csr_matrix) or X.ndim != 2 or 0 in X.shape:
        return False
    values = X if type(X) is np.ndarray else X.data
    if values.dtype not in (np.float64, np.float32):
        return False
    if values.size <= MAX_MASK_SIZE:
        return bool(np.count_nonzero(np.isfinite(values)) == values.size)
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.isfinite(values.sum()))


def _is_table_of_numbers(X: Any) -> bool:
    try:
        table = np.asarray(X)
    except ValueError:  # Items of different lengths.
        return False
    return table.ndim == 2 and table.dtype.kind in "biuf"
