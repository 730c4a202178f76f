"""OSQP, called directly, and the handling of the SIGINT handler that it and SCS install."""

import ctypes
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import osqp
import osqp.ext_builtin
import scipy.sparse as sp

from svmqp.solvers.backends.base import ConicProgram, ConicSolution, StepProblem, to_csc
from svmqp.utils.arrays import Floats
from svmqp.utils.parallel import call_locked, raise_if_cancelled, register_after_fork

# Setting OSQP up takes far longer than a small solve, so the process keeps workspaces up to this
# size, a few MB in all. Problems are padded to a multiple, so that few sizes serve all.
MAX_CACHED_WORKSPACE_SIZE, PADDING = 96, 8
# OSQP's first step size. It adapts during a solve, so a kept workspace is reset to this.
RHO = 0.1
# Seconds: OSQP's own default, which stands for no limit.
NO_TIME_LIMIT = 1e10
# For a conic program, in units of the violation that the presolve left.
OSQP_ACCURACY = 1e-3
# It is nearly a linear program, on which OSQP needs thousands of iterations. It gets as many
# as visit this many matrix entries, about 30 ms, within these limits.
OSQP_WORK, OSQP_ITERATIONS = 5e6, (200, 5000)
# An interrupted solve restarts, so frequent signals could otherwise keep it from ever finishing.
MAX_ATTEMPTS = 3
# Seconds for the main thread to handle a signal and cancel the fit, before a worker restarts.
HANDLER_DELAY = 0.1

_STATUS = osqp.SolverStatus
# An unconverged iterate is still usable. After any other status, x is undefined.
_USABLE_STATUSES = (
    _STATUS.OSQP_SOLVED,
    _STATUS.OSQP_SOLVED_INACCURATE,
    _STATUS.OSQP_MAX_ITER_REACHED,
    _STATUS.OSQP_TIME_LIMIT_REACHED,
)

# Fits with OSQP's usual settings share these. A workspace is removed while it is in use.
_shared_workspaces: dict[tuple[int, int], _Workspace] = {}

# OSQP and SCS save the previous handler in a global, so overlapping solves would lose it.
solve_lock = [threading.RLock()]
register_after_fork(lambda: solve_lock.__setitem__(0, threading.RLock()))

# The status omits a signal that arrives after the last iteration; this flag has it. Windows
# builds do not export it.
_read_osqp_flag = getattr(ctypes.PyDLL(osqp.ext_builtin.__file__), "osqp_is_interrupted", None)


def build_osqp_settings(accuracy: float, timeout: float) -> dict[str, Any]:
    return {
        "eps_abs": accuracy,
        "eps_rel": 0.0,
        "max_iter": 1000,
        # The problem comes scaled. Polishing prints when no bound is active.
        "scaling": 0,
        "polishing": False,
        "warm_starting": False,
        "check_dualgap": False,
        "verbose": False,
    } | ({"time_limit": max(timeout, 1e-3)} if timeout < math.inf else {})


class OsqpBackend:
    """``options`` are OSQP's settings. They are tried at once, since a fit may have no core."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = dict(options)
        self.workspaces = {} if options else _shared_workspaces
        if options:
            one = np.ones(1)
            try:
                self(StepProblem(one[None], one, -one, one, one[None]), 1e-3, 0.1)
                self.workspaces.clear()
            except (ValueError, TypeError, osqp.OSQPException) as error:
                raise ValueError(
                    f"OSQP rejects solver_options={self.options!r} ({error}). They must be OSQP's "
                    'settings; to name another solver, pass solver="cvxpy" too.'
                ) from error

    def __call__(self, problem: StepProblem, accuracy: float, timeout: float) -> ConicSolution:
        groups, size = problem.equalities.shape
        is_cacheable = size <= MAX_CACHED_WORKSPACE_SIZE
        shape = groups, (-(-size // PADDING) * PADDING if is_cacheable else size)
        settings = (
            {"time_limit": NO_TIME_LIMIT} | build_osqp_settings(accuracy, timeout) | self.options
        )

        def solve_problem() -> Any:
            # A workspace that an error or Ctrl-C leaves partly updated is not cached again.
            workspace = self.workspaces.pop(shape, None) or _Workspace(*shape)
            workspace.load(problem)
            result = workspace.solve(settings)
            # Copied under the lock, since the next solve reuses the workspace's buffers.
            result.x, result.y = result.x[:size].copy(), result.y[groups : groups + size].copy()
            if is_cacheable and result.info.status_val != _STATUS.OSQP_SIGINT:
                self.workspaces[shape] = workspace
            return result

        return _run_osqp(solve_problem)


class _Workspace:
    """OSQP with dense P and A = (equalities, identity). Surplus variables are padding."""

    def __init__(self, groups: int, capacity: int) -> None:
        # The row-major lower triangle is the column-major upper one, which OSQP expects.
        self.triangle = np.tri(capacity, dtype=bool)
        self.identity = np.eye(capacity)[self.triangle]
        self.P, self.A = self.identity.copy(), np.ones((capacity, groups + 1))
        self.q, self.low, self.high = np.zeros(capacity), *np.zeros((2, groups + capacity))
        self.solver: Any = None
        self.has_adapted_rho = False

    def load(self, problem: StepProblem) -> None:
        groups, size = problem.equalities.shape
        entries, end = size * (size + 1) // 2, groups + size
        self.P[:entries] = problem.hessian[self.triangle[:size, :size]]
        self.P[entries:] = self.identity[entries:]
        self.A[:size, :-1], self.A[size:, :-1] = problem.equalities.T, 0
        self.q[:size], self.q[size:] = problem.gradient, 0
        self.low[groups:end], self.low[end:] = problem.lower, -1
        self.high[groups:end], self.high[end:] = problem.upper, 1

    def solve(self, settings: dict[str, Any]) -> Any:
        if self.solver is None:
            self._set_up(settings)
        if len(self.q) <= MAX_CACHED_WORKSPACE_SIZE:
            # A new workspace is updated too, so that no result depends on which came first.
            self.solver.update(q=self.q, l=self.low, u=self.high, Px=self.P, Ax=self.A.ravel())
            # Setting the step size costs a factorisation.
            self.solver.update_settings(**({"rho": RHO} if self.has_adapted_rho else {}) | settings)
        result = self.solver.solve(raise_error=False)
        self.has_adapted_rho = result.info.rho_updates > 0
        return result

    def _set_up(self, settings: dict[str, Any]) -> None:
        size, entries = self.A.shape
        steps = np.arange(size + 1, dtype=np.int32)
        indices = np.nonzero(self.triangle)[1].astype(np.int32)
        P = sp.csc_matrix((self.P, indices, steps.cumsum(dtype=np.int32)), (size, size))
        rows = np.tile(np.arange(entries, dtype=np.int32), (size, 1))
        rows[:, -1] += steps[:-1]
        A = sp.csc_matrix((self.A.ravel(), rows.ravel(), steps * entries), (len(self.low), size))
        self.solver = create_solver(P, self.q, A, self.low, self.high, {"rho": RHO} | settings)


def solve_with_osqp(
    program: ConicProgram, start: Floats, options: Mapping[str, Any], timeout: float
) -> ConicSolution:
    """For linear constraints only. ``start`` is an estimate of the multipliers."""
    P, q, A, offset, cones = program
    lower = np.where(np.arange(len(offset)) < cones.zero, offset, -np.inf)
    iterations = int(np.clip(OSQP_WORK / (A.nnz + P.nnz), *OSQP_ITERATIONS))
    settings = (
        build_osqp_settings(OSQP_ACCURACY, timeout) | {"max_iter": iterations} | dict(options)
    )
    solver = create_solver(to_csc(sp.triu(P)), q, to_csc(A), lower, offset, settings)
    solver.warm_start(np.zeros(len(q)), start)
    return _run_osqp(lambda: solver.solve(raise_error=False))


def create_solver(
    P: Any, q: Floats, A: Any, low: Floats, high: Floats, settings: dict[str, Any]
) -> Any:
    # The algebra is named, or OSQP searches for the others on every call.
    solver = osqp.OSQP(algebra="builtin")
    solver.setup(P, q, A, low, high, **settings)
    return solver


def _run_osqp(solve: Callable[[], Any]) -> ConicSolution:
    result = run_solver("OSQP", solve)
    return (result.x, result.y) if result and result.info.status_val in _USABLE_STATUSES else None


def run_solver[Result](solver_name: str, solve: Callable[[], Result]) -> Result | None:
    """Return ``solve()``, the solver's raw result, and forward any SIGINT that it intercepted.

    ``solve`` runs under ``solve_lock``. If the application's handler returns, an aborted solve is
    repeated; the result is None after ``MAX_ATTEMPTS``.
    """

    def attempt_solve() -> tuple[Result, bool, bool]:
        result = solve()
        aborted = _is_aborted(solver_name, result)
        flagged = solver_name == "OSQP" and _read_osqp_flag is not None and _read_osqp_flag()
        return result, aborted, aborted or bool(flagged)

    for _ in range(MAX_ATTEMPTS):
        result, aborted, intercepted = call_locked(solve_lock[0], attempt_solve)
        if intercepted:
            _forward_sigint()
        if not aborted:
            return result
        if threading.current_thread() is not threading.main_thread():
            time.sleep(HANDLER_DELAY)
        raise_if_cancelled()
    return None


def _is_aborted(solver_name: str, result: Any) -> bool:
    if solver_name == "OSQP":
        return bool(result.info.status_val == osqp.SolverStatus.OSQP_SIGINT)
    return solver_name == "SCS" and result["info"]["status"] == "interrupted"


def _forward_sigint() -> None:
    if os.name == "posix":
        # raise_signal targets this thread, and would not wake a main thread that is blocked.
        os.kill(os.getpid(), signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)
