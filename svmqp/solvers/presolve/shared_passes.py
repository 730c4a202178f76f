"""Starts for the problems of a linear one-vs-rest fit, from passes over X that they all share."""

import numpy as np

from svmqp.formulation.batch import ProblemBatch
from svmqp.gram import Gram
from svmqp.gram.cpu import LinearGram
from svmqp.kernels.rows import DenseRows
from svmqp.solvers.context import FitContext
from svmqp.solvers.presolve.screening import find_candidates
from svmqp.solvers.presolve.shared_descent import estimate_alphas
from svmqp.solvers.warm_start import WarmStart

# Outside these limits, shared passes cost more than they save.
MIN_DENSE_PROBLEM_COUNT, MIN_SPARSE_PROBLEM_COUNT = 6, 3
MIN_DENSE_COLUMN_COUNT, MAX_DENSE_COLUMN_COUNT, MIN_ROWS_PER_DENSE_COLUMN = 32, 2048, 4
# Newton's method solves sparse rows with fewer columns.
MIN_SPARSE_COLUMN_COUNT = 100


@np.errstate(all="ignore")
def compute_shared_starts(
    context: FitContext, gram: Gram, batch: ProblemBatch
) -> list[WarmStart] | None:
    """A start for each problem; None if shared passes do not pay, or ``time_limit`` aborts them."""
    is_one_vs_rest = batch.formulation == "svc" and batch.subproblems.rows is None
    if not (is_one_vs_rest and context.options.presolve and isinstance(gram, LinearGram)):
        return None
    rows, d, call = gram.rows, len(gram.centre), context.monitor.call_within_limit
    if isinstance(rows, DenseRows):
        max_width = min(MAX_DENSE_COLUMN_COUNT, len(gram) / MIN_ROWS_PER_DENSE_COLUMN)
        if len(batch) >= MIN_DENSE_PROBLEM_COUNT and MIN_DENSE_COLUMN_COUNT <= d <= max_width:
            masks = call(lambda: find_candidates(rows, gram.index, batch, context.memory))
            return None if masks is None else [WarmStart(candidates=mask) for mask in masks]
    elif len(batch) >= MIN_SPARSE_PROBLEM_COUNT and d >= MIN_SPARSE_COLUMN_COUNT:
        alphas = call(lambda: estimate_alphas(context, gram, batch))
        return None if alphas is None else [WarmStart(alpha) for alpha in alphas]
    return None
