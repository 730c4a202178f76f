"""Public data sets, read from the folder that SVMQP_DATA names. Tests skip without it."""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file


def data_path(name):
    """The file ``name`` in the data folder or in its ``files`` subfolder."""
    folder = os.environ.get("SVMQP_DATA")
    if not folder:
        pytest.skip(f"needs {name}: set SVMQP_DATA to the folder that holds the data sets")
    for path in (Path(folder, name), Path(folder, "files", name)):
        if path.is_file():
            return path
    return pytest.skip(f"needs {name}, which is not in SVMQP_DATA")


def load(name, *, test=False, rows=None, standardised=False):
    """X and y of ``name``.npz, or of its test part. X is float64, and CSR for a sparse set.

    ``rows`` takes a fixed random subset, because some sets are sorted by class.
    """
    suffix = "_test" if test else ""
    with np.load(data_path(f"{name}.npz")) as stored:
        y = stored[f"y{suffix}"]
        if "X" in stored:
            X = stored[f"X{suffix}"].astype(np.float64)
        else:
            arrays = tuple(stored[key + suffix] for key in ("data", "indices", "indptr"))
            X = sp.csr_matrix(arrays, tuple(stored[f"shape{suffix}"]), dtype=np.float64)
    if rows is not None:
        chosen = np.random.default_rng(0).permutation(len(y))[:rows]
        X, y = X[chosen], y[chosen]
    return standardise(X) if standardised else X, y


def load_text(name, n_features=None):
    """Dense X and y of a file in LIBSVM's text format."""
    X, y = load_svmlight_file(data_path(name), n_features=n_features)
    return X.toarray(), y


def standardise(values):
    """Each column with mean 0 and, unless it is constant, standard deviation 1."""
    spread = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)
