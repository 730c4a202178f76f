"""Names for the kinds of array that pass between the layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[Any]
"""float64, or float32 where a ``precision`` argument asks for it."""

type Indices = NDArray[Any]
"""Contiguous ``np.intp``."""

type Mask = NDArray[np.bool_]

type Precision = type[np.float32] | type[np.float64]

type Samples = Any
"""One sample a row: an array, a CSR matrix, or an array of objects for a callable kernel."""

EPSILON = float(np.finfo(np.float64).eps)
MEGABYTE = 2**20
ZERO: Any = np.intp(0)
"""For compiled code, to which a literal 0 is a separate type that compiles a callee again."""


def make_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A view that protects the caller's array, and gives numba one type for any source."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view
