"""Read-only copies of arrays, shared by all holders of equal values."""

from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from svmqp.utils.arrays import make_read_only

# The latest snapshot of each shape and dtype. The members of an ensemble are fitted on one X, and
# would otherwise hold a copy each.
_snapshots: WeakValueDictionary[tuple[Any, ...], NDArray[Any]] = WeakValueDictionary()


def take_snapshot(values: NDArray[Any], is_private: bool) -> NDArray[Any]:
    """An array equal to ``values`` that never changes. ``is_private`` says that they never do."""
    key = values.shape, values.dtype
    snapshot = _snapshots.get(key)
    if snapshot is None or not np.array_equal(snapshot, values):
        snapshot = _snapshots[key] = make_read_only(values if is_private else values.copy())
    return snapshot
