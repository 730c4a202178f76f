"""Steps and line searches on a smoothed loss, whose multipliers are c = clip(u, lower, upper).

u falls by ``stiffness`` for each unit by which the row's decision value rises.
"""

import math
from collections.abc import Callable

import numpy as np

from svmqp.formulation import QPVectors
from svmqp.utils.arrays import Floats, Indices, Mask
from svmqp.utils.compilation import compiled, compiled_sum

# A line search ends when the slope has fallen to this fraction.
LINE_SEARCH_TOLERANCE, MAX_LINE_SEARCH_STEPS = 0.05, 60


@compiled
def apply_shift(
    terms: QPVectors,
    stiffness: Floats,
    shift: Floats,
    length: float,
    u: Floats,
    c: Floats,
    band: Mask,
) -> tuple[Indices, Floats, Indices, Indices, bool]:
    """Move z by length · shift. Returns the rows whose c changed and by how much, those that
    entered and left the band, and whether any row passed a kink."""
    size = len(u)
    moved, change = np.empty(size, np.intp), np.empty(size)
    turned = np.empty(size + 1, np.intp)
    moves = entries = exits = 0
    jumped = False
    for t in range(size):
        u[t] -= length * stiffness[t] * shift[t]
        value = min(max(u[t], terms.lower[t]), terms.upper[t])
        inside = (terms.lower[t] < u[t]) & (u[t] < terms.upper[t])
        moved[moves], change[moves] = t, value - c[t]
        turned[entries] = turned[size - exits] = t
        moves += value != c[t]
        entries += inside > band[t]
        exits += inside < band[t]
        jumped |= (value != c[t]) > inside
        c[t], band[t] = value, inside
    crossed = jumped or entries + exits > 0
    return moved[:moves], change[:moves], turned[:entries], turned[size + 1 - exits :], crossed


def search_line(
    differentiate: Callable[[float], tuple[float, float]],
    slope: float,
    accepts: Callable[[float, float], bool] | None = None,
) -> float:
    """Return a step length near the minimum of a convex function, by safeguarded Newton steps.

    ``differentiate(length)`` returns its first two derivatives, and ``slope`` is the first at 0.
    ``accepts(length, derivative)`` replaces the curvature condition.
    """
    short, long, length = 0.0, math.inf, 1.0
    for _ in range(MAX_LINE_SEARCH_STEPS):
        first, second = differentiate(length)
        if accepts(length, first) if accepts else abs(first) <= -LINE_SEARCH_TOLERANCE * slope:
            break
        short, long, length = _update_bracket(short, long, length, first, second)
    return length


@compiled
def find_step_length(
    terms: QPVectors,
    stiffness: Floats,
    shift: Floats,
    u: Floats,
    c: Floats,
    slope: float,
    curvature: float,
) -> float:
    """``search_line`` for the smoothed loss plus a quadratic with this ``curvature``."""
    short, long, length = 0.0, math.inf, 1.0
    for _ in range(MAX_LINE_SEARCH_STEPS):
        first, second = differentiate_loss(terms.lower, terms.upper, stiffness, shift, u, c, length)
        first += slope + length * curvature
        if abs(first) <= -LINE_SEARCH_TOLERANCE * slope:
            break
        short, long, length = _update_bracket(short, long, length, first, second + curvature)
    return length


@compiled
def _update_bracket(
    short: float, long: float, length: float, first: float, second: float
) -> tuple[float, float, float]:
    """The bracket and the next trial, given the first two derivatives at ``length``."""
    short, long = (length, long) if first < 0 else (short, length)
    newton_length = length - first / second if second > 0 else math.nan
    midpoint = 4 * length if long == math.inf else (short + long) / 2
    return short, long, newton_length if short < newton_length < long else midpoint


@compiled_sum
def differentiate_loss(
    lower: Floats,
    upper: Floats,
    stiffness: Floats,
    shift: Floats,
    u: Floats,
    c: Floats,
    length: float,
) -> tuple[float, float]:
    """Return the smoothed loss's change of slope, and its curvature, at length · shift."""
    first = second = 0.0
    for t in range(len(u)):
        rate = stiffness[t] * shift[t]
        trial = u[t] - length * rate
        value = trial if trial > lower[t] else lower[t]
        value = value if value < upper[t] else upper[t]
        first += (c[t] - value) * shift[t]
        second += rate * shift[t] if value == trial else 0.0
    return first, second
