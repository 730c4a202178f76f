"""Every choice between methods, made from the program's shape. Costs are in nanoseconds."""

import math

import numpy as np

from svmqp.gram import Gram
from svmqp.gram.cpu import LinearGram
from svmqp.kernels.rows import DenseRows
from svmqp.solvers.iterate import Iterate, QuadraticProgram
from svmqp.solvers.low_rank import LowRankFactor, split_repeated_rows
from svmqp.solvers.selection import VIOLATORS_PER_ROUND, find_free_variables
from svmqp.utils.arrays import Floats, Precision

# Margins. From this violation few variables change sides, so the core is small.
PRESOLVE_TOLERANCE = 1e-4
# Times tol. Digits are cheap in a small core, and they make equivalent inputs give equal models.
CORE_TOLERANCE_FACTOR = 1e-4
# Times tol. Iteration pays for every digit, so it only leaves the checker some slack.
ITERATION_TOLERANCE_FACTOR = 0.25
# SMO takes up to this many variables in one block: choosing among them would cost more.
SMALL_BLOCK_SIZE = 320
# Nanoseconds. A block that costs no more is cheaper than the Python around several working sets.
CHEAP_BLOCK_WORK = 250_000
# The most variables in one SMO block: a position must fit in 12 bits.
MAX_BLOCK_SIZE = 4096
# Floating-point operations a nanosecond in a Cholesky factorisation.
CHOLESKY_SPEED = 30
# Square float64 matrices alive at once while a block is factored.
FACTOR_COPIES = 3
# The block size allowed under any cache_size: 6 MB. A smaller one would stall easy problems.
SMALL_FACTOR_SIZE = 500
# Nanoseconds. The most that is budgeted for a kernel value on a cluster, whose workers share them.
MAX_REMOTE_VALUE_TIME = 1.0
# Descent precedes Newton's method on dense rows with at least this many columns, and this many
# columns for each unit of √(C·‖x‖²).
MIN_DESCENT_COLUMNS, COLUMNS_PER_ROOT = 96, 22
# Sweeps over the free variables that take such a problem from the presolve's tolerance to tol.
REFINEMENT_SWEEP_COUNT = 30
# Nanoseconds of SMO, over the cube of the free count, after which pivoting finishes sooner.
PIVOTING_WORK_FACTOR = 0.2
# Nanoseconds for each entry of the matrix that a pivot visits.
PIVOT_ENTRY_TIME = 1.0
# An interior-point presolve costs about this many steps on all variables, and each step this many
# nanoseconds a variable beside its factorisation.
INTERIOR_POINT_STEPS, INTERIOR_POINT_OVERHEAD = 12, 500
# The work left to a slow SMO, over its work so far. A C that needs float64 makes it far slower.
REMAINING_WORK_RATIOS = {np.float32: 3, np.float64: 15}
# A lower rank saves nothing beside that overhead.
MIN_PROBED_RANK = 64


def select_presolves(program: QuadraticProgram, memory: float, reused: bool = False) -> list[str]:
    """The presolves to try; a later one runs only if those before it stall.

    ``reused`` says that stored columns would serve later programs too.
    """
    features, n = program.gram.features, len(program.gram)
    if features is None:
        # A stored value costs a few tenths of a nanosecond each time that it is used.
        costs = program.gram.cost_model
        most_rows = 6000 if reused else 1000 if costs.stored else 4000
        worth_storing = n <= most_rows or (costs.value > 1.5 and not costs.remote)
        fits = compute_column_capacity(program.gram, memory) >= n / 3
        stored = worth_storing and fits and select_precision(program) is np.float32
        return ["columns" if stored else "decomposition"]
    d, balanced = len(features.centre), len(program.terms.totals) > 0
    if program.unbounded and d <= 512:
        return []  # A hard margin rests on about d rows, which a few rounds find unaided.
    newton, is_bounded = ["newton"], not program.unbounded
    if is_bounded and isinstance(features, LinearGram) and _is_well_conditioned(program, features):
        return ["descent", *newton]
    if (
        is_bounded
        and d <= compute_max_factor_size(memory)
        and _estimate_newton_step_passes(program) <= 10
    ):
        return newton
    if isinstance(features, LinearGram) and (features.entries < d / 4 or not balanced):
        # Nearly equal rows stall descent, which moves one variable at a time. SMO moves two.
        pairs = (
            ["decomposition"] if balanced and n <= min(d, compute_max_block_size(memory)) else []
        )
        return ["descent", *pairs, *newton]
    return ["decomposition", *(newton if d < n else [])] if balanced else newton


def _is_well_conditioned(program: QuadraticProgram, features: LinearGram) -> bool:
    """Whether descent's sweeps over dense rows cost less than Newton's Hessians.

    The sweeps grow with the root of C·‖x‖², and a Hessian costs sweeps in proportion to d.
    """
    d, terms = len(features.centre), program.terms
    if d < MIN_DESCENT_COLUMNS or not isinstance(features.rows, DenseRows):
        return False
    bounds = (terms.upper - terms.lower) / program.scale.fixed_unit
    penalties = np.divide(0.5, terms.ridge, bounds, where=terms.ridge > 0)
    return bool(penalties @ program.gram.diagonal <= len(bounds) * (d / COLUMNS_PER_ROOT) ** 2)


def estimate_value_time(gram: Gram) -> float:
    """The elapsed time for one float32 kernel value."""
    return min(gram.cost, MAX_REMOTE_VALUE_TIME) if gram.cost_model.remote else gram.cost


def should_store_hessian(program: QuadraticProgram, memory: float) -> bool:
    """Whether a Newton step is cheaper by Cholesky than by some hundred conjugate gradients."""
    features = program.gram.features
    assert features is not None
    return (
        len(features.centre) <= compute_max_factor_size(memory)
        and _estimate_newton_step_passes(program) <= 200
    )


def _estimate_newton_step_passes(program: QuadraticProgram) -> float:
    features = program.gram.features
    assert features is not None
    factoring = len(features.centre) ** 3 / 3 / CHOLESKY_SPEED
    return factoring / max(len(program.gram) * (features.entries + 5), 10_000)


def select_precision(program: QuadraticProgram) -> Precision:
    """float32, unless its rounding could move a typical gradient by a twentieth of a margin."""
    terms, diagonal = program.terms, np.abs(program.gram.diagonal)
    magnitude = float(diagonal.sum()) / len(diagonal)
    if not 1e-12 < magnitude < 1e12 or program.gram.features is not None:
        return np.float64
    if not program.scale.fixed_factor or program.unbounded:
        return np.float32
    sample = slice(None, None, len(diagonal) // 64 + 1)
    bounds = np.sort(terms.upper[sample] - terms.lower[sample])
    typical = min(float(bounds[len(bounds) // 2]), 1 / (terms.ridge[0] or 1e-300))
    noise = 1e-7 * magnitude * typical * math.sqrt(len(diagonal))
    return np.float32 if noise < 0.05 * program.scale.fixed_unit else np.float64


def has_smo_stalled(
    program: QuadraticProgram, c: Floats, steps: int, work: float, memory: float
) -> bool:
    """SMO needs a few steps a variable. Past that, its work is limited by its successors' cost."""
    if steps <= 5 * len(c) + 10_000:
        return False
    remaining_work = REMAINING_WORK_RATIOS[select_precision(program)] * work
    if _is_interior_point_affordable(program, remaining_work, memory):
        return True
    free = len(find_free_variables(program.terms, c))
    max_size = compute_max_factor_size(memory)
    pivoting = PIVOTING_WORK_FACTOR * free**3 if free <= max_size else max_size**3
    return program.unbounded or (steps > 30 * len(c) and work > pivoting)


def should_use_interior_point(
    program: QuadraticProgram, iterate: Iterate, pivot_work: float, memory: float
) -> bool:
    """Whether the interior-point presolve should follow a stalled SMO, instead of pivoting.

    ``pivot_work`` is the matrix entries that pivoting has visited, which corrects a low estimate.
    """
    # Pivots were measured to number about a tenth of the support vectors for each margin of
    # violation, within these limits. Each reads the matrix of its round.
    pivots = (
        np.count_nonzero(iterate.c) / 10 * min(max(program.compute_violation(iterate), 0.3), 30)
    )
    size = len(find_free_variables(program.terms, iterate.c)) + 2 * VIOLATORS_PER_ROUND
    work = float(pivots * size**2) + PIVOT_ENTRY_TIME * pivot_work
    return _is_interior_point_affordable(program, work, memory)


def estimate_step_overhead(variable_count: int) -> float:
    """The time of an interior-point step, beside that of forming and factoring its Hessian."""
    return INTERIOR_POINT_OVERHEAD * (variable_count + 1000)


def _is_interior_point_affordable(program: QuadraticProgram, work: float, memory: float) -> bool:
    """Whether the interior-point presolve applies, and is expected to cost at most ``work``."""
    gram, terms = split_repeated_rows(program.gram)[0], program.terms
    if gram.features is not None or gram.kernel.definite is False or program.unbounded:
        return False
    size = len(gram)
    step_work = work / INTERIOR_POINT_STEPS - estimate_step_overhead(len(terms.linear))
    flops = max(step_work, 0) * CHOLESKY_SPEED
    if size**3 / 3 <= flops and size <= compute_max_dense_size(memory):
        return True
    max_rank = min(math.sqrt(flops / size), compute_max_rank(size, memory))
    if not max_rank >= MIN_PROBED_RANK:
        return False
    # With ranks and tolerances on a grid, repeated calls find the result in the cache.
    rank = int(2 ** (math.floor(2 * math.log2(max_rank)) / 2))
    penalty = 1 / (terms.ridge[0] + 1 / (terms.upper[0] - terms.lower[0]))
    tolerance = max(0.1 * program.scale.fixed_unit / penalty, 1e-7 * gram.diagonal.mean())
    tolerance = 10 ** np.floor(np.log10(tolerance))

    def probe_rank() -> bool:
        sample = gram.take(np.arange(0, size, max(size // (4 * rank), 1)))
        return LowRankFactor(sample, rank * len(sample)).extend(tolerance, rank)

    return gram.proofs.get_or_compute(("low rank", rank, tolerance), probe_rank)


def compute_max_rank(size: int, memory: float) -> int:
    """The largest rank at which a factor fits in ``memory`` and is cheaper than all of K."""
    return min(
        size // 2, compute_factor_capacity(memory) // size, compute_max_factor_size(memory / 2)
    )


def compute_factor_capacity(memory: float) -> int:
    """The entries that a low-rank factor may have. Its Newton matrix takes the other memory."""
    return int(0.7 * memory / 8)


def compute_max_dense_size(memory: float) -> int:
    """The most rows for which K and its Cholesky factor fit in ``memory``."""
    return max(SMALL_FACTOR_SIZE, math.isqrt(int(memory / 16)))


def choose_working_set_size(gram: Gram, free: int, memory: float) -> int:
    """A block costs its size squared, against size × n for the product that follows it.

    Free variables converge slowly unless they share a block, so if they are many, all do.
    """
    n, largest, cost = len(gram), compute_max_block_size(memory), estimate_value_time(gram)
    if n <= SMALL_BLOCK_SIZE or n <= min(
        max(3 * free, math.sqrt(CHEAP_BLOCK_WORK / cost)), largest
    ):
        return n
    return min(max(n // 6, 192), 2048, largest)


def compute_column_capacity(gram: Gram, memory: float) -> int:
    """How many float32 columns may be stored."""
    return min(len(gram), int(0.9 * memory / (4 * len(gram))))


def compute_max_block_size(memory: float) -> int:
    return min(MAX_BLOCK_SIZE, max(SMALL_FACTOR_SIZE, math.isqrt(int(memory / 10))))


def compute_max_factor_size(memory: float) -> int:
    """The most variables that can be factored together within ``memory`` bytes."""
    return max(SMALL_FACTOR_SIZE, math.isqrt(int(memory / (8 * FACTOR_COPIES))))


def should_eliminate(program: QuadraticProgram, iterate: Iterate, free: int, memory: float) -> bool:
    """Whether factoring the free block is cheap beside the presolve; else iteration solves it."""
    gram, features, support = program.gram, program.gram.features, np.count_nonzero(iterate.c)
    value_time = estimate_value_time(gram)
    cost = 4 * value_time * free**2 + 2 * free**3 / 3 / CHOLESKY_SPEED
    if isinstance(features, LinearGram) and _is_well_conditioned(program, features):
        return bool(cost <= max(1_000_000, REFINEMENT_SWEEP_COUNT * free * features.entries / 2))
    presolve = len(gram) * (4 * support * value_time if features is None else 30 * features.entries)
    fits = free <= 3 * compute_max_factor_size(memory) // 4
    return bool(fits and cost <= max(1_000_000, presolve / 5, iterate.smo_work / 3))
