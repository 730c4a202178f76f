"""The kernel regressors."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from sklearn.base import RegressorMixin

from svmqp.distributed.prediction import support_dask_input
from svmqp.estimators.base import BaseSVM, KernelSVM, squeeze_single_column
from svmqp.estimators.metrics import compute_r2
from svmqp.estimators.validation import check_flag
from svmqp.formulation import variants
from svmqp.formulation.batch import ProblemBatch
from svmqp.formulation.builder import REGRESSION_LOSSES
from svmqp.kernels import DEFAULT_CACHE_SIZE, KernelArgument
from svmqp.kernels.inputs import gather_arrays
from svmqp.kkt import DEFAULT_TOL
from svmqp.utils.arrays import Floats
from svmqp.utils.docstrings import complete_docstring
from svmqp.utils.validation import check_choice


class BaseRegressor(RegressorMixin, BaseSVM):
    C: float

    @support_dask_input
    @complete_docstring
    def predict(self, X: Any) -> Floats:
        """f(x) for each row.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted targets.
        """
        return self._evaluate(X, squeeze_single_column)

    @complete_docstring
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination R² of ``predict(X)``.

        Returns
        -------
        float
            The weighted R².
        """
        predicted, y, sample_weight = gather_arrays(self.predict(X), y, sample_weight)
        return compute_r2(y, predicted, sample_weight)


@complete_docstring
class SVR(BaseRegressor, KernelSVM):
    """Support vector regression, with a certificate of optimality.

    Parameters
    ----------
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive", "huber"}
        The loss of the residual ξ beyond the tube: ξ; ξ²; or ξ²/2 up to ``delta`` and
        δξ − δ²/2 beyond.
    delta : float
        The residual at which the Huber loss becomes linear, in the units of y.

    Attributes
    ----------
    $kernel_attributes
    $coef_attribute

    See Also
    --------
    SVRCV : Select C, gamma and epsilon by cross-validation.
    QuantileSVR : Fit a conditional quantile.

    Examples
    --------
    >>> import svmqp
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0]
    >>> svmqp.SVR(kernel="linear", C=10, epsilon=0).fit(X, y).predict([[4.0]]).round(3)
    array([9.])
    """

    epsilon: float
    loss: str
    delta: float
    fit_intercept: bool

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        loss: str = "epsilon_insensitive",
        delta: float = 1.0,
        fit_intercept: bool = True,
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
        solver: str = "osqp",
        solver_options: Mapping[str, Any] | None = None,
        presolve: bool = True,
        time_limit: float | None = None,
        callback: Callable[..., Any] | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.C, self.epsilon, self.kernel, self.degree = C, epsilon, kernel, degree
        self.loss, self.delta, self.fit_intercept = loss, delta, fit_intercept
        self.gamma, self.coef0, self.assume_psd = gamma, coef0, assume_psd
        self.shrinking, self.tol, self.cache_size = shrinking, tol, cache_size
        self.verbose, self.max_iter, self.solver = verbose, max_iter, solver
        self.solver_options, self.presolve, self.time_limit = solver_options, presolve, time_limit
        self.callback, self.warm_start, self.n_jobs = callback, warm_start, n_jobs

    @property
    def _formulator(self) -> Callable[..., ProblemBatch]:
        check_choice("loss", self.loss, (*REGRESSION_LOSSES, "huber"))
        fit_intercept = check_flag("fit_intercept", self.fit_intercept)
        shared: dict[str, Any] = {
            "C": self.C,
            "epsilon": self.epsilon,
            "fit_intercept": fit_intercept,
        }
        if self.loss == "huber":
            return functools.partial(variants.formulate_huber, delta=self.delta, **shared)
        squared = self.loss != REGRESSION_LOSSES[0]
        return functools.partial(variants.formulate_svr, squared=squared, **shared)


@complete_docstring
class QuantileSVR(BaseRegressor, KernelSVM):
    """Kernel quantile regression, with a certificate of optimality.

    It minimises ½‖β‖² + C Σ w · max(τr, (τ − 1)r), with r = y − f(x) and τ = ``quantile``.

    Parameters
    ----------
    quantile : float
        In (0, 1). With an intercept, at most this fraction of the weight lies below f, and at most
        1 − ``quantile`` above.

    Attributes
    ----------
    $kernel_attributes
    $coef_attribute

    See Also
    --------
    SVR : Regression with a symmetric loss.
    make_kernel_problem : The dual for other losses.

    Examples
    --------
    >>> import svmqp
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = svmqp.QuantileSVR(quantile=0.9, C=10).fit(X, y)
    >>> print((y < model.predict(X)).mean().round(1))
    0.9
    """

    quantile: float
    fit_intercept: bool

    def __init__(
        self,
        *,
        quantile: float = 0.5,
        C: float = 1.0,
        fit_intercept: bool = True,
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
        self.quantile, self.C, self.fit_intercept = quantile, C, fit_intercept
        self.kernel, self.degree, self.gamma, self.coef0 = kernel, degree, gamma, coef0
        self.assume_psd, self.tol, self.cache_size = assume_psd, tol, cache_size
        self.verbose, self.max_iter, self.solver = verbose, max_iter, solver
        self.solver_options, self.presolve, self.time_limit = solver_options, presolve, time_limit
        self.callback, self.warm_start, self.n_jobs = callback, warm_start, n_jobs

    @property
    def _formulator(self) -> Callable[..., ProblemBatch]:
        return functools.partial(
            variants.formulate_quantile,
            C=self.C,
            quantile=self.quantile,
            fit_intercept=check_flag("fit_intercept", self.fit_intercept),
        )


@complete_docstring
class NuSVR(BaseRegressor, KernelSVM):
    """Support vector regression that derives the tube's half-width, ``kkt_.epsilon``, from ν.

    Parameters
    ----------
    nu : float
        In (0, 1]. An upper bound on the fraction of the weight that lies outside the tube,
        and a lower bound on the fraction on support vectors.
    C : float
        The weight of the loss relative to the penalty ½‖β‖². A larger C regularises less.

    Attributes
    ----------
    $kernel_attributes
    $coef_attribute

    See Also
    --------
    SVR : Regression with a given epsilon.

    Examples
    --------
    >>> import svmqp
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0]
    >>> svmqp.NuSVR(kernel="linear", C=10).fit(X, y).predict([[4.0]]).round(3)
    array([9.])
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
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
        solver: str = "osqp",
        solver_options: Mapping[str, Any] | None = None,
        presolve: bool = True,
        time_limit: float | None = None,
        callback: Callable[..., Any] | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.nu, self.C, self.kernel, self.degree, self.gamma = nu, C, kernel, degree, gamma
        self.coef0, self.assume_psd = coef0, assume_psd
        self.shrinking, self.tol, self.cache_size = shrinking, tol, cache_size
        self.verbose, self.max_iter, self.solver = verbose, max_iter, solver
        self.solver_options, self.presolve, self.time_limit = solver_options, presolve, time_limit
        self.callback, self.warm_start, self.n_jobs = callback, warm_start, n_jobs

    @property
    def _formulator(self) -> Callable[..., ProblemBatch]:
        return functools.partial(variants.formulate_nu_svr, C=self.C, nu=self.nu)
