"""The kernel classifiers."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from svmqp.estimators.pairwise import PairwiseClassifier
from svmqp.estimators.subproblems import Targets
from svmqp.estimators.validation import check_flag
from svmqp.formulation import variants
from svmqp.formulation.batch import ProblemBatch, Subproblems
from svmqp.kernels import DEFAULT_CACHE_SIZE, KernelArgument
from svmqp.kkt import DEFAULT_TOL
from svmqp.utils.docstrings import complete_docstring


@complete_docstring
class SVC(PairwiseClassifier):
    """Support vector classification, one-vs-one, with a certificate of optimality.

    Attributes
    ----------
    $classifier_attributes
    $kernel_attributes
    $coef_attribute

    See Also
    --------
    SVCCV : Select C and gamma by cross-validation.
    LinearSVC : A linear classifier, one-vs-rest.

    Examples
    --------
    >>> import svmqp
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = svmqp.SVC(C=10).fit(X, y)
    >>> model.predict(X[[0, 50, 100]])
    array([0, 1, 2])
    >>> model.kkt_.status
    'optimal'

    With calibrated probabilities:

    >>> svmqp.SVC(probability=True).fit(X, y).predict_proba(X[:1]).round(1)
    array([[1., 0., 0.]])
    """

    C: float
    class_margin: Mapping[Any, float] | None
    fit_intercept: bool

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelArgument = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        assume_psd: bool = False,
        shrinking: bool = True,
        tol: float = DEFAULT_TOL,
        cache_size: float = DEFAULT_CACHE_SIZE,
        verbose: bool | int = False,
        max_iter: int = -1,
        probability: bool = False,
        predict_from: str = "decision",
        class_weight: Mapping[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        class_margin: Mapping[Any, float] | None = None,
        fit_intercept: bool = True,
        solver: str = "osqp",
        solver_options: Mapping[str, Any] | None = None,
        presolve: bool = True,
        time_limit: float | None = None,
        callback: Callable[..., Any] | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.C, self.kernel, self.degree, self.gamma, self.coef0 = C, kernel, degree, gamma, coef0
        self.assume_psd, self.shrinking, self.tol = assume_psd, shrinking, tol
        self.cache_size, self.verbose, self.max_iter = cache_size, verbose, max_iter
        self.probability, self.predict_from = probability, predict_from
        self.class_weight, self.decision_function_shape = class_weight, decision_function_shape
        self.break_ties, self.random_state = break_ties, random_state
        self.class_margin, self.solver, self.solver_options = class_margin, solver, solver_options
        self.presolve, self.time_limit, self.callback = presolve, time_limit, callback
        self.warm_start, self.n_jobs, self.fit_intercept = warm_start, n_jobs, fit_intercept

    @property
    def _formulator(self) -> Callable[..., ProblemBatch]:
        return functools.partial(
            variants.formulate_svc,
            C=self.C,
            class_margin=self.class_margin,
            fit_intercept=check_flag("fit_intercept", self.fit_intercept),
        )


@complete_docstring
class NuSVC(PairwiseClassifier):
    """Support vector classification parametrised by ν instead of C.

    Parameters
    ----------
    nu : float
        In (0, 1]. An upper bound on the fraction of the weight that violates the margin,
        and a lower bound on the fraction on support vectors. It cannot exceed twice the lighter
        class's fraction of any pair.

    Attributes
    ----------
    $classifier_attributes
    $kernel_attributes
    $coef_attribute

    See Also
    --------
    SVC : The same models, parametrised by C.

    Examples
    --------
    >>> import svmqp
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = svmqp.NuSVC(nu=0.2).fit(X, y)
    >>> len(model.support_) >= 0.2 * len(X)
    True
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelArgument = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        assume_psd: bool = False,
        shrinking: bool = True,
        tol: float = DEFAULT_TOL,
        cache_size: float = DEFAULT_CACHE_SIZE,
        verbose: bool | int = False,
        max_iter: int = -1,
        probability: bool = False,
        predict_from: str = "decision",
        class_weight: Mapping[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        solver: str = "osqp",
        solver_options: Mapping[str, Any] | None = None,
        presolve: bool = True,
        time_limit: float | None = None,
        callback: Callable[..., Any] | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.nu, self.kernel, self.degree, self.gamma, self.coef0 = nu, kernel, degree, gamma, coef0
        self.assume_psd, self.shrinking, self.tol = assume_psd, shrinking, tol
        self.cache_size, self.verbose, self.max_iter = cache_size, verbose, max_iter
        self.probability, self.predict_from = probability, predict_from
        self.class_weight, self.decision_function_shape = class_weight, decision_function_shape
        self.break_ties, self.random_state, self.solver = break_ties, random_state, solver
        self.solver_options, self.presolve, self.time_limit = solver_options, presolve, time_limit
        self.callback, self.warm_start, self.n_jobs = callback, warm_start, n_jobs

    def _split_targets(self, targets: Targets) -> Subproblems:
        subproblems = super()._split_targets(targets)
        variants.check_class_nu(self.nu, subproblems)  # Before any kernel work.
        return subproblems

    @property
    def _formulator(self) -> Callable[..., ProblemBatch]:
        return functools.partial(variants.formulate_nu_svc, nu=self.nu)
