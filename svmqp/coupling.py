"""Class probabilities from the pairwise probabilities of the class pairs (0, 1), (0, 2), …"""

import math

import numpy as np

from svmqp.kernels.exponential import exp2
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.compilation import compiled, compiled_sum
from svmqp.utils.parallel import map_slices

# Pairwise probabilities are clipped to this distance from 0 and 1, which keeps all p positive.
MIN_PROBABILITY = 1e-7
# Conjugate gradients stop at this squared, preconditioned residual, typically in 10 to 20 steps.
COUPLING_TOLERANCE, MAX_COUPLING_STEPS = 1e-30, 500
# Nanoseconds to couple one pair on one row.
PAIR_TIME = 20


def couple_probabilities(
    values: Floats, slope: Floats, offset: Floats, classes: Indices, class_count: int
) -> Floats:
    """Shape (rows, class_count), from the log-odds ``values`` · slope + offset of all pairs of
    ``classes``. The other classes get zero.
    """
    values, probabilities = np.ascontiguousarray(values), np.zeros((len(values), class_count))
    map_slices(
        lambda part: _couple_rows(values[part], slope, offset, classes, probabilities[part]),
        len(values),
        PAIR_TIME * len(slope),
    )
    return probabilities


@compiled
def _couple_rows(
    values: Floats, slope: Floats, offset: Floats, classes: Indices, out: Floats
) -> None:
    """For each row, the p with Σp = 1 that minimises Σ (rⱼᵢ pᵢ − rᵢⱼ pⱼ)² = pᵀQp.

    rᵢⱼ = P(i | i or j). p is proportional to (Q + 11ᵀ)⁻¹1. Scaled by its diagonal that matrix is
    well conditioned, so conjugate gradients solve it in O(classes²).
    """
    size, weights = len(classes), np.empty(len(slope))
    diagonal, p, residual = np.empty(size), np.empty(size), np.empty(size)
    direction, product = np.empty(size), np.empty(size)
    for row in range(len(values)):
        _build_system(values[row], slope, offset, weights, diagonal)
        norm = 0.0
        for i in range(size):
            p[i], residual[i], direction[i] = 0, 1, 1 / diagonal[i]
            norm += direction[i]
        for _ in range(MAX_COUPLING_STEPS):
            step, previous_norm = norm / _multiply(weights, diagonal, direction, product), norm
            norm = 0.0
            for i in range(size):
                p[i] += step * direction[i]
                residual[i] -= step * product[i]
                product[i] = residual[i] / diagonal[i]
                norm += residual[i] * product[i]
            if not norm > COUPLING_TOLERANCE:
                break
            for i in range(size):
                direction[i] = product[i] + norm / previous_norm * direction[i]
        total = 0.0
        for i in range(size):
            p[i] = max(p[i], MIN_PROBABILITY**2)
            total += p[i]
        for i in range(size):
            out[row, classes[i]] = p[i] / total


@compiled
def _build_system(
    values: Floats, slope: Floats, offset: Floats, weights: Floats, diagonal: Floats
) -> None:
    """Set Q + 11ᵀ: its ``diagonal``, and in ``weights`` its upper triangle by rows."""
    for pair in range(len(weights)):
        odds = values[pair] * slope[pair] + offset[pair]
        decay = exp2(-abs(odds) / math.log(2))
        win = (1.0 if odds > 0 else decay) / (1 + decay)
        weights[pair] = min(max(win, MIN_PROBABILITY), 1 - MIN_PROBABILITY)
    size, pair = len(diagonal), 0
    for i in range(size):
        diagonal[i] = 1
    for i in range(size):
        total = 0.0
        for j in range(i + 1, size):
            win = weights[np.uintp(pair + j - i - 1)]
            total += (1 - win) ** 2
            diagonal[np.uintp(j)] += win**2
            weights[np.uintp(pair + j - i - 1)] = 1 - win * (1 - win)
        diagonal[i] += total
        pair += size - i - 1


@compiled_sum
def _multiply(weights: Floats, diagonal: Floats, x: Floats, out: Floats) -> float:
    """Set out = Ax for the matrix of ``_build_system``, and return xᵀAx."""
    size, first_pair, curvature = len(x), np.uintp(0), 0.0
    for i in range(size):
        out[i] = diagonal[i] * x[i]
    for i in range(size):
        total, own, first, count = 0.0, x[i], np.uintp(i + 1), np.uintp(size - i - 1)
        for j in range(count):
            total += weights[first_pair + j] * x[first + j]
            out[first + j] += weights[first_pair + j] * own
        out[i] += total
        curvature += out[i] * own
        first_pair += count
    return curvature
