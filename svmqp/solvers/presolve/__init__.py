"""Fast first passes, which estimate the variables that are at a bound and those that are free."""

import numpy as np

from svmqp.solvers import strategy
from svmqp.solvers.iterate import Iterate, QuadraticProgram
from svmqp.solvers.presolve.column_cache import solve_by_column_generation
from svmqp.solvers.presolve.coordinate_descent import solve_by_coordinate_descent
from svmqp.solvers.presolve.decomposition import solve_by_decomposition
from svmqp.solvers.presolve.newton import solve_by_newton
from svmqp.solvers.progress import StopCallback
from svmqp.utils.arrays import Floats, Mask

_METHODS = {
    "columns": solve_by_column_generation,
    "decomposition": solve_by_decomposition,
    "descent": solve_by_coordinate_descent,
    "newton": solve_by_newton,
}


def run_presolve(
    program: QuadraticProgram,
    iterate: Iterate,
    tolerance: float,
    memory: float,
    should_stop: StopCallback,
) -> bool:
    """Update ``iterate`` until its violation is at most ``tolerance``. Return True if it is.

    Every method keeps the iterate feasible, and gives up after a bounded amount of work.
    """
    return any(
        _METHODS[name](program, iterate, tolerance, memory, should_stop)
        for name in strategy.select_presolves(program, memory, iterate.reused)
    )


def presolve_candidates(
    program: QuadraticProgram,
    iterate: Iterate,
    candidates: Mask,
    memory: float,
    should_stop: StopCallback,
) -> Iterate:
    """The iterate after a presolve of a linear program's ``candidates``, with the others fixed."""
    variables = np.flatnonzero(candidates)
    if not len(variables):
        return iterate
    restricted, local = program.restrict(iterate, variables)
    c = iterate.c.copy()

    def report_progress(violation: float, local_c: Floats) -> bool:
        c[variables] = local_c
        return should_stop(violation, c)

    run_presolve(restricted, local, strategy.PRESOLVE_TOLERANCE, memory, report_progress)
    c[variables] = local.c
    return program.make_iterate(c, local.beta)
