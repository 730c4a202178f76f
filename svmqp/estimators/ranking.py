"""Learning to rank from ordered pairs."""

import functools
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from svmqp.distributed.prediction import support_dask_input
from svmqp.estimators.base import FitResult, KernelSVM, prepare_training_data, squeeze_single_column
from svmqp.estimators.expansion import SupportVectorModel
from svmqp.formulation import variants
from svmqp.formulation.batch import ProblemBatch, Subproblems
from svmqp.formulation.pairs import build_pair_operator, compute_pair_accuracy, encode_groups
from svmqp.formulation.weights import check_y
from svmqp.gram.operator import apply_operator, expand_coefficients
from svmqp.kernels import DEFAULT_CACHE_SIZE, KernelArgument
from svmqp.kernels.inputs import gather_arrays
from svmqp.kkt import DEFAULT_TOL
from svmqp.solvers.batch import solve_batch
from svmqp.solvers.context import open_fit_context
from svmqp.utils.arrays import Floats
from svmqp.utils.docstrings import complete_docstring
from svmqp.utils.validation import check_number


@complete_docstring
class RankSVM(KernelSVM):
    """A scoring function that orders the samples of each group by y.

    It minimises ½‖β‖² + C Σ max(0, 1 − f(xᵢ) + f(xⱼ)) over the pairs of one group with yᵢ > yⱼ.
    Each row of ``kkt_`` is a pair, and the intercept is zero.

    Parameters
    ----------
    max_pairs : int
        With more ordered pairs than this, the fit and its certificate are for a uniform sample of
        this size.
    random_state : int or RandomState
        Seeds that sample. None gives the same pairs on every run.

    Attributes
    ----------
    n_pairs_ : int
        The number of pairs that the fit used.
    $kernel_attributes
    $coef_attribute

    See Also
    --------
    make_kernel_problem : The dual for explicit pairs, as the rows of ``operator``.

    Examples
    --------
    >>> import svmqp
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1]
    >>> svmqp.RankSVM(kernel="linear").fit(X, y, groups=["a", "a", "b", "b"]).n_pairs_
    2
    """

    C: float
    max_pairs: int
    random_state: Any

    n_pairs_: int

    _shift_invariant = False

    def __init__(
        self,
        *,
        C: float = 1.0,
        max_pairs: int = 20_000,
        random_state: Any = None,
        kernel: KernelArgument = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        assume_psd: bool = False,
        tol: float = DEFAULT_TOL,
        cache_size: float = DEFAULT_CACHE_SIZE,
        verbose: bool | int = False,
        max_iter: int = -1,
        solver: str = "osqp",
        solver_options: Mapping[str, Any] | None = None,
        presolve: bool = True,
        time_limit: float | None = None,
        callback: Callable[..., Any] | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.C, self.max_pairs, self.random_state = C, max_pairs, random_state
        self.kernel, self.degree, self.gamma, self.coef0 = kernel, degree, gamma, coef0
        self.assume_psd, self.tol, self.cache_size = assume_psd, tol, cache_size
        self.verbose, self.max_iter, self.solver = verbose, max_iter, solver
        self.solver_options, self.presolve, self.time_limit = solver_options, presolve, time_limit
        self.callback, self.warm_start, self.n_jobs = callback, warm_start, n_jobs

    @complete_docstring
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Solve the dual over the ordered pairs, and certify the result in ``kkt_``.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
            The relevance of each sample. Only its order within a group matters.
        groups : array-like of shape (n_samples,)
            The query of each sample. None puts all samples in one group.

        Returns
        -------
        self
            The fitted estimator.
        """
        specification = self.build_specification()
        data = prepare_training_data(self, specification, X, y, None)
        operator, pairs = self.build_pairs(data.targets.y, groups)
        previous = self._find_previous_fit(pairs)
        with open_fit_context(specification.options) as context:
            gram = apply_operator(specification.build_gram(data.X, data.targets.weights), operator)
            batch = specification.formulate(gram, pairs)
            (solution,) = solve_batch(context, gram, [batch], previous)
            attributes = data.attributes | {"n_pairs_": len(gram)}
            self.apply_result(FitResult(context, gram, data.targets, solution), attributes)
        return self

    @support_dask_input
    @complete_docstring
    def predict(self, X: Any) -> Floats:
        """The score f(x) of each row. A higher score ranks first.

        Returns
        -------
        ndarray of shape (n_samples,)
            The scores.
        """
        return self._evaluate(X, squeeze_single_column)

    @complete_docstring
    def score(self, X: Any, y: Any, groups: Any = None) -> float:
        """The fraction of all ordered pairs that ``predict`` orders alike. A tie counts as a half.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
            The relevance of each sample. Only its order within a group matters.
        groups : array-like of shape (n_samples,)
            The query of each sample. None puts all samples in one group.

        Returns
        -------
        float
            The fraction, or NaN if there is no ordered pair.
        """
        scores, y, groups = gather_arrays(self.predict(X), y, groups)
        y = check_y(y, len(scores), np.float64)
        return compute_pair_accuracy(y, scores, encode_groups(groups, len(y)))

    def build_pairs(self, y: Floats, groups: Any) -> tuple[Any, Subproblems]:
        """The difference operator of the pairs, and their subproblem. For ``fit`` and ``audit``."""
        max_pairs = int(check_number("max_pairs", self.max_pairs, at_least=1, kind=Integral))
        random_state = check_random_state(0 if self.random_state is None else self.random_state)
        seed = random_state.randint(2**31)
        rng = np.random.default_rng(seed)
        operator = build_pair_operator(y, encode_groups(groups, len(y)), max_pairs, rng)
        count = operator.shape[0]
        return operator, Subproblems.from_all_rows(np.ones(count, bool), np.ones(count))

    @property
    def _formulator(self) -> Callable[..., ProblemBatch]:
        return functools.partial(variants.formulate_svc, C=self.C, fit_intercept=False)

    def _build_model(self, result: FitResult) -> SupportVectorModel:
        reports = result.solution.reports
        samples, coef = expand_coefficients(result.gram, reports[0].coef)
        support, beta = np.flatnonzero(coef), reports[0].beta
        return SupportVectorModel(
            samples.kernel,
            support,
            samples.get_samples(support),
            coef[None, support],
            np.zeros(1),
            reports.compute_norms(),
            None if beta is None else np.array(beta[None], order="F"),
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
