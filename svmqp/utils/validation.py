"""Checks of scalar arguments, whose errors say what would be valid."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def check_number(
    name: str,
    value: Any,
    *,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    infinite: bool = False,
    kind: type = Real,
) -> float:
    """``value`` as a float, if it is of ``kind``, within the limits, and finite unless allowed."""
    if (
        # The abstract classes are slow to test, and int is an instance of both.
        isinstance(value, (int, float, kind) if kind is Real else (int, kind))
        and (math.isfinite(number := float(value)) or (infinite and number == math.inf))  # type: ignore[arg-type]
        and (above is None or number > above)
        and (at_least is None or number >= at_least)
        and (at_most is None or number <= at_most)
    ):
        return number
    limits = {">": above, ">=": at_least, "<=": at_most}
    noun = "an integer" if kind is Integral else "a number" if infinite else "a finite number"
    expected = " and".join(f" {op} {limit:g}" for op, limit in limits.items() if limit is not None)
    raise ValueError(f"The {name!r} parameter must be {noun}{expected}. Got {value!r} instead.")


def check_choice(name: str, value: Any, choices: Collection[Any], alternative: str = "") -> None:
    # Other values are compared by identity: an array has no truth value, and 1 equals True.
    if not (value in choices if isinstance(value, str) else any(value is c for c in choices)):
        expected = ", ".join(
            [*map(repr, choices), alternative] if alternative else map(repr, choices)
        )
        raise ValueError(
            f"The {name!r} parameter must be one of {expected}. Got {value!r} instead."
        )
