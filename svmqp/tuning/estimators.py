"""The estimators that tune themselves."""

from collections.abc import Callable, Mapping
from typing import Any

from svmqp.estimators.base import KernelSVM
from svmqp.estimators.classification import SVC
from svmqp.estimators.linear import LinearSVC
from svmqp.estimators.pairwise import PairwiseClassifier
from svmqp.estimators.regression import SVR, BaseRegressor
from svmqp.estimators.subproblems import Targets
from svmqp.kernels import DEFAULT_CACHE_SIZE, KernelArgument
from svmqp.kkt import DEFAULT_TOL
from svmqp.tuning.grid import resolve_epsilon_values
from svmqp.tuning.search import BaseSearch, KernelSearch, OneVsRestSearch
from svmqp.utils.arrays import Floats, Samples
from svmqp.utils.docstrings import complete_docstring


@complete_docstring
class SVCCV(KernelSearch, PairwiseClassifier):
    """``SVC`` with C and gamma selected by cross-validation, then fitted on all samples.

    The scores equal those of ``GridSearchCV(SVC())``, but the fits share work.

    Attributes
    ----------
    $search_attributes
    $kernel_search_attributes
    $classifier_attributes
    $kernel_attributes
    $coef_attribute

    See Also
    --------
    SVC : The classifier for given parameters.
    c_path : The solutions for a sequence of C.

    Examples
    --------
    >>> import svmqp
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> search = svmqp.SVCCV(Cs=[0.01, 10], gammas=[0.1], probability=True).fit(X, y)
    >>> print(search.C_, round(search.best_score_, 2))
    10.0 0.98
    >>> search.predict_proba(X[:1]).round(1)
    array([[1., 0., 0.]])
    """

    _estimator_class = SVC

    def __init__(
        self,
        *,
        Cs: Any = 7,
        gammas: Any = 5,
        cv: Any = 5,
        scoring: Any = None,
        kernel: KernelArgument = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        assume_psd: bool = False,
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
        solver: str = "osqp",
        solver_options: Mapping[str, Any] | None = None,
        presolve: bool = True,
        time_limit: float | None = None,
        callback: Callable[..., Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.Cs, self.gammas, self.cv, self.scoring, self.kernel = Cs, gammas, cv, scoring, kernel
        self.degree, self.coef0, self.assume_psd = degree, coef0, assume_psd
        self.tol, self.cache_size, self.verbose, self.max_iter = tol, cache_size, verbose, max_iter
        self.probability, self.predict_from = probability, predict_from
        self.class_weight, self.decision_function_shape = class_weight, decision_function_shape
        self.break_ties, self.random_state = break_ties, random_state
        self.class_margin, self.solver, self.solver_options = class_margin, solver, solver_options
        self.presolve, self.time_limit, self.callback = presolve, time_limit, callback
        self.n_jobs = n_jobs


@complete_docstring
class SVRCV(KernelSearch, BaseRegressor):
    """``SVR`` with C, gamma and epsilon selected by cross-validation, then fitted on all samples.

    The scores equal those of ``GridSearchCV(SVR())``, but the fits share work.

    Parameters
    ----------
    epsilons : int or sequence of float
        The values of ``epsilon`` to try, or how many to choose from the data.

    Attributes
    ----------
    epsilon_ : float
        The selected ``epsilon``.
    epsilons_ : ndarray
        The values of ``epsilon`` that were tried.
    $search_attributes
    $kernel_search_attributes
    $kernel_attributes
    $coef_attribute

    See Also
    --------
    SVR : The regressor for given parameters.

    Examples
    --------
    >>> import svmqp
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> print(svmqp.SVRCV(Cs=[0.1, 50], gammas=1, epsilons=1).fit(X, y).C_)
    50.0
    """

    _estimator_class = SVR

    epsilons: Any

    def __init__(
        self,
        *,
        Cs: Any = 6,
        gammas: Any = 5,
        epsilons: Any = 3,
        cv: Any = 5,
        scoring: Any = None,
        kernel: KernelArgument = "rbf",
        degree: int = 3,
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
        n_jobs: int | None = None,
    ) -> None:
        self.Cs, self.gammas, self.epsilons, self.cv = Cs, gammas, epsilons, cv
        self.scoring, self.kernel, self.degree, self.coef0 = scoring, kernel, degree, coef0
        self.assume_psd, self.tol = assume_psd, tol
        self.cache_size, self.verbose, self.max_iter = cache_size, verbose, max_iter
        self.solver, self.solver_options, self.presolve = solver, solver_options, presolve
        self.time_limit, self.callback, self.n_jobs = time_limit, callback, n_jobs

    def _resolve_axes(self, model: KernelSVM, X: Samples, targets: Targets) -> dict[str, Floats]:
        epsilons = resolve_epsilon_values(self.epsilons, targets)
        return super()._resolve_axes(model, X, targets) | {"epsilon": epsilons}


@complete_docstring
class LinearSVCCV(BaseSearch, LinearSVC):
    """``LinearSVC`` with C selected by cross-validation, then fitted on all samples.

    The scores equal those of ``GridSearchCV(LinearSVC())``, but the fits share work. The penalty
    is "l2".

    Parameters
    ----------
    cv : int, splitter or sequence of splits
        The number of stratified folds, or the splits.
    loss : {"hinge", "squared_hinge"}
        The loss max(0, 1 − y·f(x)), or its square.
    class_weight : dict or "balanced"
        Multiplies the sample weights of each class. With more than two classes it applies only in
        that class's own problem, as in scikit-learn.

    Attributes
    ----------
    $search_attributes
    $classifier_attributes
    $fit_attributes
    $coef_attribute

    See Also
    --------
    LinearSVC : The classifier for a given C.

    Examples
    --------
    >>> import svmqp
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> print(svmqp.LinearSVCCV(Cs=[0.0001, 1]).fit(X, y).C_)
    1.0
    """

    _estimator_class = LinearSVC
    _search_type = OneVsRestSearch

    def __init__(
        self,
        *,
        Cs: Any = 7,
        cv: Any = 5,
        scoring: Any = None,
        loss: str = "squared_hinge",
        fit_intercept: bool = True,
        class_weight: Mapping[Any, float] | str | None = None,
        tol: float = DEFAULT_TOL,
        cache_size: float = DEFAULT_CACHE_SIZE,
        verbose: bool | int = False,
        max_iter: int = -1,
        solver: str = "osqp",
        solver_options: Mapping[str, Any] | None = None,
        presolve: bool = True,
        time_limit: float | None = None,
        callback: Callable[..., Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.Cs, self.cv, self.scoring, self.loss = Cs, cv, scoring, loss
        self.fit_intercept, self.class_weight, self.tol = fit_intercept, class_weight, tol
        self.cache_size, self.verbose, self.max_iter = cache_size, verbose, max_iter
        self.solver, self.solver_options, self.presolve = solver, solver_options, presolve
        self.time_limit, self.callback, self.n_jobs = time_limit, callback, n_jobs

    def _uses_leave_one_out(self) -> bool:
        """The shortcuts of leave-one-out assume class pairs, so each split is a plain fold."""
        if isinstance(self.cv, str):
            raise ValueError(
                f"LinearSVCCV does not accept cv={self.cv!r}. Pass a number of folds or a "
                'splitter such as LeaveOneOut(), or use SVCCV(kernel="linear", cv="loo").'
            )
        return False
