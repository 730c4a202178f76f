"""OSQP on many cores at once, as one block-diagonal problem."""

import functools
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmqp.solvers.backends.base import STACKED_CORE_SIZE, ConicSolution, StepProblem, to_csc
from svmqp.solvers.backends.osqp import build_osqp_settings, create_solver, run_solver

# Cores in one stack. All iterate until the slowest has converged.
MAX_STACK_SIZE = 512
# Every core has a unit diagonal, for which these step sizes are near the best. The accuracy is
# relative to the violation that the presolve left.
_SETTINGS = build_osqp_settings(1e-6, np.inf) | {
    "rho": 0.8,
    "alpha": 1.35,
    "adaptive_rho": False,
    "rho_is_vec": False,
    "check_termination": 8,
    "max_iter": 64,
}
_TRIANGLE = np.flatnonzero(np.tri(STACKED_CORE_SIZE))

# By capacity. A workspace is removed while it is in use, so an error cannot leave it half updated.
_workspaces: dict[int, _StackWorkspace] = {}


def allocate_stack(capacity: int) -> StepProblem:
    """A ``StepProblem`` whose arrays have a leading axis over cores, without equalities."""
    size = STACKED_CORE_SIZE
    hessians = np.empty((capacity, size, size))
    gradients, lower, upper = np.empty((3, capacity, size))
    return StepProblem(hessians, gradients, lower, upper, np.empty((capacity, 0, size)))


def solve_stack(stack: StepProblem, count: int) -> ConicSolution:
    """For each of the first ``count`` cores, its step and the multipliers of its bounds."""
    capacity = 1 << int(count - 1).bit_length()

    def solve_cores() -> Any:
        workspace = _workspaces.pop(capacity, None) or _StackWorkspace(capacity)
        result = workspace.solve(stack, count)
        result.x, result.y = np.array((result.x, result.y)).reshape(2, capacity, -1)[:, :count]
        _workspaces[capacity] = workspace
        return result

    result = run_solver("OSQP", solve_cores)
    # Cores that have converged are useful whatever the status, and the checker judges the rest.
    return None if result is None else (result.x, result.y)


class _StackWorkspace:
    """Each core has a dense block of P, and A is the identity."""

    def __init__(self, capacity: int) -> None:
        size = STACKED_CORE_SIZE
        self.P = np.zeros((capacity, len(_TRIANGLE)))
        self.q, self.lower, self.upper = np.zeros((3, capacity, size))
        block = sp.coo_array(np.tri(size).T + np.eye(size))
        P, A = to_csc(sp.kron(sp.eye_array(capacity), block, "coo")), sp.eye_array(capacity * size)
        vectors = self.q.ravel(), to_csc(A), self.lower.ravel(), self.upper.ravel()
        self.solver = create_solver(P, *vectors, _SETTINGS)
        # Each update looks up OSQP_INFTY twice, which takes longer than solving a few cores.
        self.solver.constant = functools.cache(self.solver.constant)

    def solve(self, stack: StepProblem, count: int) -> Any:
        # A core without a gradient stays at zero, so earlier contents affect no result.
        self.q[:count], self.q[count:] = stack.gradient[:count], 0
        self.P[:count] = stack.hessian[:count].reshape(count, -1).take(_TRIANGLE, axis=1)
        self.lower[:count], self.upper[:count] = stack.lower[:count], stack.upper[:count]
        vectors = {"q": self.q.ravel(), "l": self.lower.ravel(), "u": self.upper.ravel()}
        self.solver.update(Px=self.P.ravel(), **vectors)
        return self.solver.solve(raise_error=False)
