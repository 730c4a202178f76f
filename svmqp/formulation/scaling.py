"""The unit of each formulation's violations, where no margin of 1 provides it.

A unit that is too large certifies a wrong model, so none may follow an outlier.
"""

import math

import numpy as np

from svmqp.formulation.batch import Subproblems
from svmqp.formulation.problem import Scale
from svmqp.gram import Gram
from svmqp.utils.arrays import Floats

# A typical size is at most this multiple of the 90th percentile, which binds only with outliers.
OUTLIER_FACTOR = 10
# Rows from which that percentile is taken, and whose pairs give a variance.
PERCENTILE_ROWS, VARIANCE_ROWS = 2048, 64
# Relative to the sums in f. With a smaller unit, rounding error would exceed the default tol.
MIN_UNIT_FRACTION = 1e-9
# Limits on Σα and on the sums Σα·K, within which their squares and reciprocals fit in float64.
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-135, 1e150
SMALL_KERNEL_REMEDY = (
    "Scale the features up, for example with StandardScaler, or raise gamma or lower degree."
)


def estimate_magnitudes(gram: Gram, data: Subproblems) -> Floats:
    """A typical |K(x, x)| for each subproblem."""
    sizes = data.gather(np.abs(gram.diagonal))
    with np.errstate(over="ignore", invalid="ignore"):  # The solver refuses such a kernel.
        means = data.sum_entries(sizes * data.weights) / data.sum_entries(data.weights)
    threshold = _compute_outlier_threshold(_subsample_values(sizes, data.weights))
    return np.where(means, np.minimum(means, threshold), 1.0)


def check_magnitudes(gram: Gram, data: Subproblems, minimum: Floats | float) -> Floats:
    """``estimate_magnitudes``, if none is below ``minimum``."""
    magnitudes = estimate_magnitudes(gram, data)
    if (magnitudes < minimum).any():
        raise ValueError(
            f"The kernel's values have a magnitude of {magnitudes.min():.1e}, which is too small "
            f"for float64 in the solver (minimum {np.max(minimum):.1e}). {SMALL_KERNEL_REMEDY}"
        )
    return magnitudes


def check_alpha_sums(totals: Floats) -> Floats:
    """``totals``, the Σα that a ν formulation requires, if float64 can represent their squares."""
    for total in totals.min(), totals.max():
        if not MIN_MAGNITUDE <= total <= MAX_MAGNITUDE:
            raise ValueError(
                f"nu and sample_weight require the multipliers to sum to {total:.1e}, outside the "
                f"range {MIN_MAGNITUDE:g} to {MAX_MAGNITUDE:g} that the solver supports. Scale "
                "sample_weight to a mean of 1, or raise nu."
            )
    return totals


def estimate_variances(gram: Gram, data: Subproblems) -> tuple[Floats, Floats]:
    """Each subproblem's typical ‖φ(x) − mean‖², raised to a floor; and unraised, or else inf."""
    variances = np.empty(len(data))
    for index, entries in enumerate(data.iterate_entries()):
        rows = np.flatnonzero(data.weights[entries])
        rows = rows[:: max(1, len(rows) // VARIANCE_ROWS)]
        block = data.restrict_gram(gram, index).compute_block(rows, rows)
        with np.errstate(over="ignore", invalid="ignore"):  # The solver refuses such a kernel.
            halves = (block.diagonal()[:, None] + block.diagonal()) / 2 - block
            variances[index] = min(float(halves.mean()), _compute_outlier_threshold(halves.ravel()))
    floor = MIN_UNIT_FRACTION * check_magnitudes(gram, data, MIN_MAGNITUDE**2)
    return np.maximum(variances, floor), np.where(variances < floor, variances, np.inf)


def limit_unit_to_variation(scale: Scale, unit: float, gradient: Floats, bounds: Floats) -> Scale:
    """``scale`` with a ``unit`` above its ``variance_unit`` lowered to the variation of f."""
    values = _subsample_values(gradient, bounds)
    variation = _compute_outlier_threshold(np.abs(values - np.median(values))) / OUTLIER_FACTOR
    unit = min(unit, max(scale.variance_unit, variation))
    return scale._replace(fixed_unit=unit, max_unit=unit)


def compute_median_and_std(targets: Floats, weights: Floats, min_std: float) -> tuple[float, float]:
    """The targets' median and standard deviation. Outliers lift the latter to ``min_std`` only."""
    sample = np.sort(_subsample_values(targets, weights))
    median = float(sample[len(sample) // 2])
    # Measured from one of them, constant targets have a deviation of exactly zero.
    with np.errstate(over="ignore", invalid="ignore"):
        deviations, total_weight = targets - median, weights.sum()
        deviations -= deviations @ weights / total_weight
        std = math.sqrt(deviations**2 @ weights / total_weight)
    if not math.isfinite(std):
        raise ValueError("The variance of y overflows float64. Scale the targets down.")
    if std < MIN_MAGNITUDE and np.ptp(targets[weights > 0]) > 0:
        raise ValueError(
            f"The standard deviation of y is below {MIN_MAGNITUDE:g}, which is too small for "
            "float64 in the solver. Scale the targets up."
        )
    return median, min(std, max(_compute_outlier_threshold(np.abs(sample - median)), min_std))


def _subsample_values(values: Floats, weights: Floats) -> Floats:
    used = values if np.count_nonzero(weights) == len(weights) else values[weights > 0]
    return used[:: len(used) // PERCENTILE_ROWS + 1]


def _compute_outlier_threshold(sizes: Floats) -> float:
    positive = sizes[sizes > 0]
    positive.sort()
    return (
        OUTLIER_FACTOR * float(positive[9 * (len(positive) - 1) // 10]) if len(positive) else np.inf
    )
