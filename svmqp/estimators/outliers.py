"""The outlier estimators: a hyperplane that separates the data from the origin, and a sphere."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from svmqp.distributed.prediction import support_dask_input
from svmqp.estimators.base import FitResult, KernelSVM
from svmqp.estimators.expansion import SupportVectorModel
from svmqp.estimators.subproblems import Targets
from svmqp.formulation import variants
from svmqp.formulation.batch import ProblemBatch
from svmqp.gram import Gram
from svmqp.kernels import DEFAULT_CACHE_SIZE, KernelArgument
from svmqp.kkt import DEFAULT_TOL, KKTReport
from svmqp.kkt.check import MAX_CERTIFIABLE_FLOOR
from svmqp.kkt.screening import get_estimated_values
from svmqp.utils.arrays import EPSILON, Floats, Indices
from svmqp.utils.docstrings import complete_docstring

# Relative to Σ|c||K|: how far f may differ between the fit and a later prediction. A kernel
# that is computed from norms errs by up to a few thousand eps, and an inner product by a few.
KERNEL_ROUNDING = 4096 * EPSILON
LINEAR_ROUNDING = 64 * EPSILON


class BaseOutlierEstimator(OutlierMixin, KernelSVM):
    nu: float

    _shift_invariant = False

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
        self.solver, self.solver_options, self.presolve = solver, solver_options, presolve
        self.time_limit, self.callback, self.warm_start = time_limit, callback, warm_start
        self.n_jobs = n_jobs

    @complete_docstring
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the boundary of X and certify it in ``kkt_``.

        Parameters
        ----------
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        return super().fit(X, y, sample_weight)

    @support_dask_input
    @complete_docstring
    def predict(self, X: Any) -> Indices:
        """1 for inliers, which include the rows on the boundary, and −1 for outliers.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        return self._evaluate(
            X, lambda values: np.where(self._compute_decision_values(values) >= 0, 1, -1)
        )

    @support_dask_input
    @complete_docstring
    def decision_function(self, X: Any) -> Floats:
        """The decision function, which is negative for outliers.

        Returns
        -------
        ndarray of shape (n_samples,)
            The decision values.
        """
        return self._evaluate(X, self._compute_decision_values)

    @support_dask_input
    @complete_docstring
    def score_samples(self, X: Any) -> Floats:
        """``decision_function`` plus ``offset_``: lower is more abnormal.

        Returns
        -------
        ndarray of shape (n_samples,)
            The scores.
        """
        return self._evaluate(X, lambda values: values[:, 0] + self.offset_)

    @property
    def offset_(self) -> Floats:
        """The score of the boundary."""
        return -self._model.intercept

    def _compute_decision_values(self, values: Floats) -> Floats:
        """f, rounded so that it is exactly the score less ``offset_``."""
        offset = self.offset_
        return np.asarray((values[:, 0] + offset) - offset)

    def _encode_targets(self, y: Any, weights: Floats) -> Targets:
        return Targets(np.zeros(len(weights), bool), weights)

    def _build_attributes(self, result: FitResult) -> dict[str, Any]:
        # Assembling the model supplies the report's β.
        attributes = super()._build_attributes(result)
        solved_report = attributes["kkt_"]
        report = check_boundary_allowance(result.gram, solved_report)
        if report is not solved_report:
            result.context.monitor.record(report, "Standardise the features, or raise gamma.")
        return attributes | {"kkt_": report}

    def _build_model(self, result: FitResult) -> SupportVectorModel:
        model = super()._build_model(result)
        allowance = compute_boundary_allowance(result.gram, result.solution.reports[0])
        return dataclasses.replace(model, intercept=model.intercept + allowance)


@complete_docstring
class OneClassSVM(BaseOutlierEstimator):
    """Outlier detection by the hyperplane that best separates the data from the origin.

    Parameters
    ----------
    nu : float
        In (0, 1]. An upper bound on the fraction of the weight that is predicted as outliers,
        and a lower bound on the fraction on support vectors.

    Attributes
    ----------
    offset_ : float
        The value of ``score_samples`` on the boundary.
    $kernel_attributes
    $coef_attribute

    See Also
    --------
    SVDD : Outlier detection by an enclosing sphere.

    Examples
    --------
    >>> import svmqp
    >>> model = svmqp.OneClassSVM(nu=0.1, gamma=0.1).fit([[0.0], [1.0], [2.0], [3.0]])
    >>> model.predict([[1.5], [9.0]])
    array([ 1, -1])
    """

    @property
    def _formulator(self) -> Callable[..., ProblemBatch]:
        return functools.partial(variants.formulate_one_class, nu=self.nu)


@complete_docstring
class SVDD(BaseOutlierEstimator):
    """Outlier detection by the smallest sphere in feature space that contains most of the data.

    ``decision_function`` is R² − ‖φ(x) − centre‖², and ``score_samples`` is −‖φ(x) − centre‖².
    The kernel cannot be "precomputed", because prediction needs K(x, x).

    Parameters
    ----------
    nu : float
        In (0, 1]. An upper bound on the fraction of the weight that is predicted as outliers,
        and a lower bound on the fraction on support vectors.

    Attributes
    ----------
    radius_ : float
        The radius R.
    center_ : ndarray of shape (n_features,)
        The centre, for the linear kernel.
    offset_ : float
        The value of ``score_samples`` on the boundary.
    $kernel_attributes

    See Also
    --------
    OneClassSVM : Outlier detection by a hyperplane.

    Examples
    --------
    >>> import svmqp
    >>> model = svmqp.SVDD(kernel="linear", nu=0.01).fit([[0, 0], [6, 0], [0, 8], [1, 1]])
    >>> print(round(model.radius_, 3))
    5.0
    """

    @property
    def radius_(self) -> float:
        """R."""
        return math.sqrt(max(-float(self.offset_[0]), 0))

    @property
    def center_(self) -> Floats:
        """The centre, for the linear kernel."""
        beta = self._model.beta
        if beta is None:
            raise AttributeError("center_ is only available with kernel='linear'.")
        return np.asarray(beta[0] / 2)

    @property
    def offset_(self) -> Floats:
        """−R². Here β is twice the centre, and β₀ is R² less the centre's squared norm."""
        return np.asarray(-self._model.intercept - (self._model.norms / 2) ** 2)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.__sklearn_tags__().input_tags.pairwise:
            raise ValueError(
                "SVDD needs K(x, x) for new rows, which a precomputed kernel does not give. Pass "
                "the kernel as a callable, or use OneClassSVM, which is the same model wherever "
                "K(x, x) is constant."
            )

    @property
    def _formulator(self) -> Callable[..., ProblemBatch]:
        return functools.partial(variants.formulate_svdd, nu=self.nu)

    def _build_model(self, result: FitResult) -> SupportVectorModel:
        model = super()._build_model(result)
        # Unlike a hyperplane, a sphere is evaluated through its support vectors for any kernel.
        return dataclasses.replace(
            model, vectors=result.gram.get_samples(model.support), sphere=True
        )


def check_boundary_allowance(gram: Gram, report: KKTReport) -> KKTReport:
    """Return ``report``, as "imprecise" if the allowance makes inliers of clear outliers."""
    if not report.optimal:
        return report
    allowance = compute_boundary_allowance(gram, report)
    depths = -get_estimated_values(report)[report.bounded]
    limit = max(report.tol, MAX_CERTIFIABLE_FLOOR) * report.unit
    if not ((limit < depths) & (depths <= allowance)).any():
        return report
    return dataclasses.replace(report, status="imprecise", floor=allowance / report.unit)


def compute_boundary_allowance(gram: Gram, report: KKTReport) -> float:
    """What β₀ must gain so that only rows with α at its bound can be flagged."""
    values = get_estimated_values(report)
    if np.isnan(values).any():  # The fit stopped before the check.
        return 0.0
    shortfall = -values.min(where=report.alpha < report.bounds, initial=0)
    lengths = np.sqrt(np.abs(gram.diagonal))
    boundary = np.append(report.free, np.abs(values).argmin())
    magnitude = lengths[boundary].max() * (lengths @ report.coef) + abs(report.beta0)
    rounding = LINEAR_ROUNDING if gram.features else max(KERNEL_ROUNDING, 4 * gram.value_error)
    return float(shortfall + rounding * magnitude)
