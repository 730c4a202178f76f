"""The linear presolve for few columns: Newton's method in (β, b) on a smoothed hinge.

Each ``NewtonStage`` smooths over a narrower width than the last, and leaves out the rows far from
the margin. With many columns it is the slower but surer successor of coordinate descent.
Where stages would take too many steps, the interior-point method supplies the start of the last.
"""

import functools
import math

import numpy as np

from svmqp.formulation import QPVectors
from svmqp.kkt.conditions import find_multipliers
from svmqp.solvers import strategy
from svmqp.solvers.failures import LINEAR_RESOLUTION
from svmqp.solvers.iterate import Iterate, QuadraticProgram, make_feasible
from svmqp.solvers.presolve.feature_barrier import (
    estimate_barrier_time,
    follow_central_path,
)
from svmqp.solvers.presolve.hessians import AugmentedFeatures
from svmqp.solvers.presolve.newton_stage import NewtonStage
from svmqp.solvers.progress import StopCallback
from svmqp.utils.arrays import Floats, Indices
from svmqp.utils.compilation import compiled

# Each stage divides the width by this, which takes Newton's method about five steps.
WIDTH_REDUCTION_FACTOR = 5
# Rows within this many widths of the margin take part in a stage.
ACTIVE_WIDTH_MULTIPLE = 8
MAX_STAGES = 40
# The subsampling factor for a first estimate, and the rows per column that the sample must keep.
SUBSAMPLING_FACTOR, ROWS_PER_COLUMN = 8, 200
# Margins. Stages that fail below this violation are limited by rounding.
MAX_ROUNDING_VIOLATION = 1e-5
# The largest k·‖x‖² in a stage that follows the interior-point method.
MAX_CROSSOVER_STIFFNESS = 1e11
# Margins: the width of the stages that follow the interior-point method.
CROSSOVER_WIDTH, MAX_CROSSOVER_STAGES = 1e-4, 3
# Of |c|·‖x‖². It stands in for C = ∞, and is large enough to show that two convex hulls meet.
HARD_MARGIN_BOUND = 1e13
# Multipliers diverge if all but this many are below this fraction of the largest.
MAX_RAY_SIZE, RAY_CONTRAST = 300, 1e-2
RAY_TOLERANCE = LINEAR_RESOLUTION / 10


def solve_by_newton(
    program: QuadraticProgram,
    iterate: Iterate,
    tolerance: float,
    memory: float,
    should_stop: StopCallback,
) -> bool:
    """Update ``iterate`` until its violation is at most ``tolerance``. Return True if it is."""
    is_smooth, solve_from_barrier = program.terms.ridge.any(), None
    if estimate_barrier_time(program, memory) < math.inf:
        start = Iterate(iterate.c.copy(), np.empty(0), iterate.beta)
        arguments = program, start, iterate, tolerance, memory, should_stop
        solve_from_barrier = functools.partial(_solve_from_barrier, *arguments)
        # A hinge on which another presolve has stalled would take hundreds of Newton steps.
        is_successor = not is_smooth and strategy.select_presolves(program, memory)[0] != "newton"
        if is_successor or program.unbounded:
            return solve_from_barrier()
    elif program.unbounded:
        # A stopped fit keeps its multipliers, since no pivoting follows.
        if not should_stop(program.compute_violation(iterate), iterate.c):
            _isolate_ray(program, iterate)
        return False
    if not (iterate.c.any() or np.any(iterate.beta) or is_smooth):
        _start_from_sample(program, iterate, memory, should_stop)
    # Rows crowd the margin in proportion to their number, and each in the band joins the core.
    tolerance = min(tolerance, max(10 / len(iterate.c), tolerance / 100))
    if _run_continuation(program, iterate, tolerance, math.inf, memory, should_stop):
        return True
    # A small violation is rounding error, which pivoting handles better.
    is_far = not program.compute_violation(iterate) <= MAX_ROUNDING_VIOLATION
    return solve_from_barrier is not None and is_far and solve_from_barrier()


def _solve_from_barrier(
    program: QuadraticProgram,
    start: Iterate,
    iterate: Iterate,
    tolerance: float,
    memory: float,
    should_stop: StopCallback,
) -> bool:
    """Run the interior-point method, and then stages that put the variables on their bounds.

    ``start`` is ``iterate`` before any failed stage, which may leave a β that does not match c.
    """
    terms, violation = program.terms, program.compute_violation(iterate)
    features, rows = program.gram.features, np.arange(len(iterate.c))
    unit = program.scale.compute_unit(find_multipliers(terms, iterate.c, iterate.gradient).value)
    is_stopped = functools.partial(should_stop, violation, iterate.c)
    limit = HARD_MARGIN_BOUND * unit / (program.gram.diagonal.max() or 1)

    def is_ray(c: Floats) -> bool:
        return program.unbounded and _is_ray(program, c)

    # A restricted program's β includes the variables that are fixed outside it.
    assert start.beta is not None
    assert features is not None
    fixed_beta = start.beta - features.rmatvec(rows, start.c)
    bounded = _limit_multipliers(program, limit)
    result = follow_central_path(bounded, fixed_beta, unit, memory, is_stopped, is_ray)
    if result is None:
        return False
    c, beta, b = result
    if is_ray(c):  # The checker refutes the margin by it.
        make_feasible(terms, c)
        trial = program.make_iterate(c, fixed_beta + features.rmatvec(rows, c))
        iterate.c[:], iterate.beta, iterate.gradient = c, trial.beta, trial.gradient
        return False
    bounded = _limit_multipliers(program, 10 * np.abs(c).max())
    trial, ranges = program.make_iterate(c, beta), bounded.terms.upper - bounded.terms.lower
    min_width = (ranges * program.gram.diagonal)[terms.ridge == 0].max(
        initial=0
    ) / MAX_CROSSOVER_STIFFNESS
    width = max(CROSSOVER_WIDTH * program.scale.compute_unit(b), min_width)
    for _ in range(MAX_CROSSOVER_STAGES):
        stage = NewtonStage(bounded, trial, rows, b, width, memory)
        stage.stores_hessian = True
        if trial.c is c:
            stage.set_infeasibility(program, c, fixed_beta)
        is_solved = stage.solve(is_stopped)
        make_feasible(terms, stage.c)
        trial = program.make_iterate(stage.c, stage.beta)
        if is_solved and (reached := program.compute_violation(trial)) < violation:
            iterate.c[:], iterate.beta, iterate.gradient = trial.c, trial.beta, trial.gradient
            violation = reached
        if violation <= tolerance or not is_solved:
            break
        b = find_multipliers(terms, trial.c, trial.gradient).value
    return violation <= tolerance


def _isolate_ray(program: QuadraticProgram, iterate: Iterate) -> None:
    """If a few multipliers of a hard margin diverge, set the others to zero.

    Pivoting then completes the ray that refutes the margin, without factoring every support vector.
    """
    features, magnitudes = program.gram.features, np.abs(iterate.c)
    assert features is not None
    if len(magnitudes) <= MAX_RAY_SIZE:
        return
    threshold = np.partition(magnitudes, -MAX_RAY_SIZE)[-MAX_RAY_SIZE]
    if 0 < threshold < RAY_CONTRAST * magnitudes.max():
        c = np.where(magnitudes > threshold, iterate.c, 0)
        make_feasible(program.terms, c)
        moved = np.flatnonzero(c != iterate.c)
        iterate.beta = iterate.beta + features.rmatvec(moved, (c - iterate.c)[moved])
        iterate.c[:], iterate.gradient = c, program.make_iterate(c, iterate.beta).gradient


def _is_ray(program: QuadraticProgram, c: Floats) -> bool:
    """Whether Xᵀc and the sums of c are negligible beside the objective's linear decrease."""
    (gram, terms, scale), features = program, program.gram.features
    assert features is not None
    sums = AugmentedFeatures(features, terms).rmatvec(np.arange(len(c)), c)
    sums[: len(features.centre)] /= math.sqrt(gram.diagonal.max())
    return bool(np.linalg.norm(sums) * scale.fixed_unit < -RAY_TOLERANCE * (terms.linear @ c))


def _limit_multipliers(program: QuadraticProgram, limit: float) -> QuadraticProgram:
    """The program with |c| ≤ ``limit`` wherever neither a bound nor a ridge limits it."""
    terms = program.terms
    lower, upper = (
        np.where(np.isinf(bound) & (terms.ridge == 0), np.copysign(limit, bound), bound)
        for bound in (terms.lower, terms.upper)
    )
    return program._replace(terms=terms._replace(lower=lower, upper=upper))


def _run_continuation(
    program: QuadraticProgram,
    iterate: Iterate,
    tolerance: float,
    width: float,
    memory: float,
    should_stop: StopCallback,
) -> bool:
    """Run stages, each narrower than ``width``, until the violation is ``tolerance``."""
    terms = program.terms
    for _ in range(MAX_STAGES):
        b, _, _, violation = find_multipliers(terms, iterate.c, iterate.gradient)
        unit = program.scale.compute_unit(b)
        if violation <= tolerance * unit:
            return True
        if should_stop(violation / unit, iterate.c):
            return False
        # A violation beyond the width comes from rows that were left out, so the width stays.
        narrower = width / WIDTH_REDUCTION_FACTOR if violation <= width else width
        previous, width = width, 2 * violation if width == math.inf else narrower
        near = _find_rows_near_margin(
            terms, iterate.c, iterate.gradient, b, max(ACTIVE_WIDTH_MULTIPLE * width, violation)
        )
        rows: Indices | slice = near

        def report_progress(*_: object, violation: float = violation / unit) -> bool:
            return should_stop(violation, iterate.c)

        if len(iterate.c) >= 20_000 and len(near) < len(iterate.c) / 4:
            # Several stages on these rows alone spare as many passes over the others.
            part, local = program.restrict(iterate, near)
            target = max(tolerance, width / unit / WIDTH_REDUCTION_FACTOR**3)
            solved, width = (
                _run_continuation(part, local, target, previous, memory, report_progress),
                2 * target * unit,
            )
            c, beta = local.c, local.beta
        else:
            stage = NewtonStage(program, iterate, near, b, width, memory)
            rows = stage.rows
            del near, iterate.gradient  # With millions of rows, they are worth freeing.
            solved, c, beta = stage.solve(report_progress), stage.c, stage.beta
            del stage
        finite = beta is not None and np.isfinite(beta).all()
        if finite and not solved and report_progress():
            _apply_line_search(program, iterate, rows, c)
        elif finite:
            iterate.c[rows], iterate.beta = c, beta
            make_feasible(terms, iterate.c)
        del c
        iterate.gradient = program.make_iterate(iterate.c, iterate.beta).gradient
        if not (solved and finite):
            return False
    return False


def _apply_line_search(
    program: QuadraticProgram, iterate: Iterate, rows: Indices | slice, c: Floats
) -> None:
    """Move ``iterate`` towards the c of a stopped stage, as far as the objective decreases.

    A model is made from Σcx, which before the stage converges can be far larger than its β.
    """
    terms, features, target = program.terms, program.gram.features, iterate.c.copy()
    assert features is not None
    assert iterate.beta is not None
    target[rows] = c
    make_feasible(terms, target)
    step = target - iterate.c
    change = features.rmatvec(np.arange(len(step)), step)
    decrease = -(terms.linear + terms.ridge * iterate.c) @ step - iterate.beta @ change
    if decrease > 0:
        length = decrease / max(change @ change + terms.ridge @ step**2, decrease)
        np.clip(iterate.c + length * step, terms.lower, terms.upper, out=iterate.c)
        iterate.beta = iterate.beta + length * change


def _start_from_sample(
    program: QuadraticProgram, iterate: Iterate, memory: float, should_stop: StopCallback
) -> None:
    """Settle the rows far from the margin by a sample's solution, and solve for the others."""
    (gram, terms, scale), features, n = program, program.gram.features, len(iterate.c)
    assert features is not None
    size, d = n // SUBSAMPLING_FACTOR, len(features.centre)
    if size < ROWS_PER_COLUMN * d:
        return

    def report_progress(violation: float, _: Floats) -> bool:
        return should_stop(violation, iterate.c)

    rows = np.arange(size) * SUBSAMPLING_FACTOR + np.random.default_rng(0).integers(
        SUBSAMPLING_FACTOR, size=size
    )
    sample_terms = terms.take(rows)
    sample_terms = sample_terms._replace(
        lower=sample_terms.lower * SUBSAMPLING_FACTOR, upper=sample_terms.upper * SUBSAMPLING_FACTOR
    )
    sample = QuadraticProgram(gram.take(rows), sample_terms, scale)
    # The sample's decision values err by about √(d / size) margins.
    estimate, error = sample.make_iterate(np.zeros(size)), math.sqrt(d / size)
    _start_from_sample(sample, estimate, memory, report_progress)
    if not _run_continuation(sample, estimate, error, math.inf, memory, report_progress):
        return
    b = find_multipliers(sample_terms, estimate.c, estimate.gradient).value
    predicted = program.make_iterate(iterate.c, estimate.beta)
    width = 5 * error * scale.compute_unit(b)
    near = _find_rows_near_margin(terms, predicted.c, predicted.gradient, b, 4 * width)
    predicted.c = np.where(predicted.gradient + b[terms.group] > 0, terms.lower, terms.upper)
    stage = NewtonStage(program, predicted, near, b, width, memory)
    stage.set_infeasibility(program, predicted.c)
    if len(near) and stage.solve(lambda: report_progress(error, iterate.c)):
        predicted.c[stage.rows] = stage.c
        if not make_feasible(terms, predicted.c):
            iterate.c[:], iterate.beta = predicted.c, stage.beta
            iterate.gradient = program.make_iterate(iterate.c, iterate.beta).gradient


@compiled
def _find_rows_near_margin(
    terms: QPVectors, c: Floats, gradient: Floats, b: Floats, reach: float
) -> Indices:
    near, count = np.empty(len(c), np.intp), 0
    for t in range(len(c)):
        near[count] = t
        count += (abs(gradient[t] + b[terms.group[t]]) <= reach) | (terms.ridge[t] > 0)
    return near[:count]
