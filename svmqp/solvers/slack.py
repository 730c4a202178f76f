"""Problems in which only some variables take part in the equality.

The solvers need every variable in an equality, or none. The remaining variables therefore get a
second equality with a slack variable, which has no cost and so makes that multiplier zero.
"""

import dataclasses

import numpy as np
import scipy.sparse as sp

from svmqp.formulation import DualProblem, QPVectors
from svmqp.gram.operator import LinearOperatorGram, OperatorGram, apply_operator
from svmqp.gram.repeated import RepeatedGram
from svmqp.solvers.duplicates import DuplicateReduction
from svmqp.utils.arrays import Floats


class SlackReduction:
    """``DuplicateReduction`` of the problem with the slack's positive and negative part added."""

    def __init__(self, problem: DualProblem) -> None:
        terms, samples = problem.terms, problem.samples
        assert isinstance(samples, OperatorGram | LinearOperatorGram)
        self.is_excluded = terms.group == 1
        # No feasible slack reaches this bound.
        bound = 2 * problem.bounds.ravel()[self.is_excluded].sum()
        extended = QPVectors(
            np.append(terms.linear, [0, 0]),
            np.append(terms.lower, [0, -bound]),
            np.append(terms.upper, [bound, 0]),
            np.append(terms.ridge, [0, 0]),
            np.append(terms.group, np.ones(2, np.uint8)),
            np.append(terms.totals, 0),
        )
        operator = sp.vstack([samples.operator, sp.csr_array((1, len(samples.base)))], "csr")
        index = np.append(problem.gram.index, [len(samples)] * 2)
        gram = RepeatedGram(apply_operator(samples.base, operator), index)
        self.inner = DuplicateReduction(
            dataclasses.replace(problem, gram=gram, terms=extended), merge=False
        )
        self.program = self.inner.program

    def merge(self, c: Floats) -> Floats:
        slack = -c[self.is_excluded].sum()
        return self.inner.merge(np.append(c, [max(slack, 0), min(slack, 0)]))

    def select(self, values: Floats) -> Floats:
        return self.inner.select(np.append(values, [0, 0]))

    def expand(self, c: Floats) -> Floats:
        return self.inner.expand(c)[:-2]


def make_reduction(problem: DualProblem, merge: bool) -> DuplicateReduction | SlackReduction:
    if problem.has_partial_equality:
        return SlackReduction(problem)
    return DuplicateReduction(problem, merge)
