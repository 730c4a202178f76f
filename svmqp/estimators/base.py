"""What all estimators share: the one ``fit``, and the one route from X to decision values."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import AutoRequestMixin

from svmqp.distributed.placement import persist_together
from svmqp.estimators.expansion import SupportVectorModel, assemble_model
from svmqp.estimators.imported import UNKNOWN_ROW, is_imported, pad_features
from svmqp.estimators.record import estimator as record
from svmqp.estimators.subproblems import Targets, make_single_subproblem
from svmqp.estimators.validation import (
    check_distributed_parameters,
    check_flag,
    validate_distributed_samples,
    validate_prediction_samples,
    validate_training_samples,
)
from svmqp.formulation.batch import ProblemBatch, Subproblems
from svmqp.formulation.weights import check_sample_weight, check_y
from svmqp.gram import Gram, make_gram
from svmqp.kernels import KernelArgument, make_kernel, takes_objects
from svmqp.kernels.inputs import gather_arrays, is_dask
from svmqp.kkt import KKTReport, MulticlassReport
from svmqp.model import BATCH_SIZE, DecisionFunction
from svmqp.solvers.batch import ProblemSolver, solve_batch
from svmqp.solvers.batch_solution import BatchSolution
from svmqp.solvers.context import FitContext, open_fit_context
from svmqp.solvers.options import SolverOptions
from svmqp.solvers.warm_start import PreviousFit
from svmqp.utils.arrays import Floats, Indices, Samples, make_read_only
from svmqp.utils.docstrings import complete_docstring
from svmqp.utils.parallel import use_thread_pool

# Fitted attributes that a new fit may not set, and so would not overwrite.
_OPTIONAL_ATTRIBUTES = (
    *("feature_names_in_", "n_features_in_", "calibration_"),
    *("libsvm_order_", "zero_based_", "noise_scale_", "density_marks_"),
)


_OPTION_NAMES = [field.name for field in fields(SolverOptions)]


class Specification(NamedTuple):
    """An estimator's checked parameters, as the steps that ``fit``, tuning and ``audit`` share.

    Attributes
    ----------
    encode_targets : takes y and the sample weights.
    build_gram : takes X and the sample weights, and optionally another ``gamma``.
    formulate : takes the Gram matrix and the subproblems, and optionally another C or ``epsilon``.
    make_solver : for a problem that has constraints or an l1 penalty. It takes the Gram matrix and
        the labels of X's columns.
    l1_ratio : with ``make_solver``, the weight of ‖β‖₁ in the penalty.
    """

    options: SolverOptions
    encode_targets: Callable[[Any, Floats], Targets]
    split: Callable[[Targets], Subproblems]
    build_gram: Callable[..., Gram]
    formulate: Callable[..., ProblemBatch]
    make_solver: Callable[[Gram, Any], ProblemSolver] | None = None
    l1_ratio: float | None = None


class TrainingData(NamedTuple):
    """The checked arguments of ``fit``. ``attributes`` are the fitted ones that describe X."""

    X: Samples
    attributes: dict[str, Any]
    column_labels: Any
    targets: Targets
    subproblems: Subproblems


class FitResult(NamedTuple):
    """A fit whose subproblems are solved, and whose ``context`` is still open for more."""

    context: FitContext
    gram: Gram
    targets: Targets
    solution: BatchSolution

    @property
    def subproblems(self) -> Subproblems:
        return self.solution.reports.batch.subproblems

    def mark_stopped(self, indices: Indices) -> None:
        """Report that an auxiliary fit of these subproblems, such as a fold, was stopped.

        Their α may be optimal, but the model differs from that of an uninterrupted fit.
        """
        if len(indices):
            self.solution.reports.mark_stopped(indices)
            self.context.monitor.record(self.solution.reports[indices[0]])


def prepare_training_data(
    estimator: BaseSVM,
    specification: Specification,
    X: Any,
    y: Any,
    sample_weight: Any,
    accepts_dask: bool = False,
) -> TrainingData:
    column_labels = getattr(X, "columns", None)
    if accepts_dask and is_dask(X):
        check_distributed_parameters(estimator)
        X, y, sample_weight = persist_together(X, y, sample_weight)
        X, attributes = validate_distributed_samples(estimator, X)
    else:
        X, attributes = validate_training_samples(
            estimator, X, takes_objects(getattr(estimator, "kernel", None))
        )
        y, sample_weight = gather_arrays(y, sample_weight)
    targets = specification.encode_targets(y, check_sample_weight(sample_weight, X.shape[0]))
    return TrainingData(X, attributes, column_labels, targets, specification.split(targets))


class BaseSVM(AutoRequestMixin, BaseEstimator, ABC):
    """An SVM selects its ``_formulator``; a classifier also splits the fit into subproblems.

    The fitted state is the attributes that end in an underscore and are not properties. Prediction
    reads ``expansion_`` and never ``kkt_``, which an imported model lacks. Pickling stores the
    state as a ``record``, without the training data; copying keeps all of it.
    """

    tol: float
    max_iter: int
    verbose: bool | int
    cache_size: float
    solver: str
    solver_options: Mapping[str, Any] | None
    presolve: bool
    time_limit: float | None
    callback: Callable[..., Any] | None
    warm_start: bool
    n_jobs: int | None

    expansion_: SupportVectorModel
    kkt_: KKTReport | MulticlassReport

    def __init_subclass__(cls, **keywords: Any) -> None:
        # Pickles and skops files name a class by its module, which must outlive any refactoring.
        if cls.__module__.startswith("svmqp.") and cls.__name__ in record.ESTIMATOR_NAMES:
            cls.__module__ = record.PUBLIC_MODULE
            del cls.__firstlineno__  # It would point inspect.getsource into the wrong file.
        super().__init_subclass__(**keywords)

    def __getstate__(self) -> dict[str, Any]:
        return record.build_pickle_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        record.restore_pickle_state(self, state)

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        duplicate.__dict__ = self.__dict__.copy()
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = object.__new__(type(self))
        duplicate.__dict__ = copy.deepcopy(self.__dict__, memo)
        return duplicate

    @complete_docstring
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the dual and certify the result in ``kkt_``. A fit that fails changes nothing.

        Returns
        -------
        self
            The fitted estimator.
        """
        specification = self.build_specification()
        data = prepare_training_data(self, specification, X, y, sample_weight, accepts_dask=True)
        previous, make_solver = self._find_previous_fit(data.subproblems), specification.make_solver
        with open_fit_context(specification.options) as context:
            gram = specification.build_gram(data.X, data.targets.weights)
            solver = make_solver(gram, data.column_labels) if make_solver else None
            batch = specification.formulate(gram, data.subproblems)
            (solution,) = solve_batch(context, gram, [batch], previous, solver)
            self.apply_result(FitResult(context, gram, data.targets, solution), data.attributes)
        return self

    def build_specification(self) -> Specification:
        """Check the parameters, and return the steps of a fit. For svmqp's own meta-estimators."""
        self._check_parameters()
        options = SolverOptions(*[getattr(self, name) for name in _OPTION_NAMES])
        return Specification(
            options, self._encode_targets, self._split_targets, self._build_gram, self._formulator
        )

    def apply_result(self, result: FitResult, attributes: Mapping[str, Any]) -> None:
        """Replace the fitted state by that of ``result``. For svmqp's own meta-estimators."""
        self._set_fitted({**attributes, **self._build_attributes(result)})

    def _check_parameters(self) -> None:
        """Check the parameters that no lower layer reads."""
        check_flag("warm_start", self.warm_start)

    def _encode_targets(self, y: Any, weights: Floats) -> Targets:
        return Targets(check_y(y, len(weights), np.float64), weights)

    def _split_targets(self, targets: Targets) -> Subproblems:
        return make_single_subproblem(targets)

    @abstractmethod
    def _build_gram(self, X: Samples, weights: Floats) -> Gram: ...

    @property
    @abstractmethod
    def _formulator(self) -> Callable[..., ProblemBatch]:
        """A function of ``formulation.variants``, with this estimator's parameters as keywords."""

    def _build_model(self, result: FitResult) -> SupportVectorModel:
        return assemble_model(result.gram, result.solution.reports, np.zeros(1), self.cache_size)

    def _build_attributes(self, result: FitResult) -> dict[str, Any]:
        model, solution = self._build_model(result), result.solution
        return {
            "expansion_": model,
            "kkt_": solution.reports.to_report(len(model.intercept) > 1),
            "n_iter_": int(solution.rounds.max()),
            "core_size_": solution.core_sizes.copy(),
            "solved_by_": solution.solved_by.copy(),
        }

    def _set_fitted(self, attributes: Mapping[str, Any]) -> None:
        state: dict[str, Any] = self.__dict__
        for name in _OPTIONAL_ATTRIBUTES:
            state.pop(name, None)
        state.update(attributes)

    def _find_previous_fit(self, subproblems: Subproblems) -> PreviousFit | None:
        report = vars(self).get("kkt_")
        if not self.warm_start or report is None or not report.has_rows:
            return None
        return match_previous_fit(report.parts, subproblems)

    @property
    def _model(self) -> SupportVectorModel:
        try:
            return self.expansion_
        except AttributeError:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            ) from None

    @property
    def _model_with_support(self) -> SupportVectorModel:
        if self._model.omitted_support_count is not None:
            raise AttributeError(
                "A stored linear model omits support_, support_vectors_ and dual_coef_, which "
                "describe its training rows. svmqp.audit(model, X, y) returns a report with "
                "support and alpha; save(model, path, include_training_data=True) stores them."
            )
        return self._model

    def _get_function(self) -> tuple[DecisionFunction, str]:
        """What predicts, and the name of its kernel."""
        model = self._model
        return model.function, model.kernel.name

    def _evaluate(self, X: Any, postprocess: Callable[[Floats], NDArray[Any]]) -> NDArray[Any]:
        """``postprocess`` of the values of all functions, which it must treat row by row.

        Rows go in batches, because many classes make far more values than results.
        """
        model = pad_features(self, X) if is_imported(self) else self
        function, kernel = model._get_function()
        X = validate_prediction_samples(model, X, kernel)
        if not function.needs_thread_pool(X):
            return postprocess(function(X))
        n, step = X.shape[0], max(1, BATCH_SIZE // len(function.intercept))
        with use_thread_pool(self.n_jobs):
            if n <= step or function.depends_on_batch:
                return postprocess(function(X))
            return np.concatenate(
                [postprocess(function(X[i : i + step])) for i in range(0, n, step)]
            )

    @property
    def support_(self) -> Indices:
        """The training rows with a non-zero coefficient."""
        if is_imported(self) and UNKNOWN_ROW in self._model.support:
            raise AttributeError("LIBSVM's format does not say which rows are support vectors.")
        return make_read_only(self._model_with_support.support)

    @property
    def support_vectors_(self) -> Samples:
        """Those rows of X. Empty for a precomputed kernel. Writing to them never alters f."""
        model = self._model_with_support
        if model.vectors is None:
            raise AttributeError(
                "A linear model does not need its support vectors, and these were not copied: they "
                "exceed cache_size, or a tenth of a mapped or Dask X. Use X[model.support_]."
            )
        if model.kernel.takes_kernel_matrix:
            return np.empty((0, 0))
        vectors = model.kernel.get_support_vectors(model.vectors)
        return (
            make_read_only(vectors) if isinstance(vectors, np.ndarray) else copy.deepcopy(vectors)
        )

    @property
    def n_support_(self) -> Indices:
        """The number of support vectors, by class for ``SVC`` and ``NuSVC``."""
        model = self._model
        sizes = [model.support_count] if model.class_sizes is None else model.class_sizes
        return np.array(sizes, np.int32)

    @property
    def fit_status_(self) -> int:
        """0 if the solver reached its goal, otherwise 1. ``kkt_.status`` says more."""
        return int(self.kkt_.status not in ("optimal", "stationary"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class KernelSVM(BaseSVM):
    """An estimator with a ``kernel``. Its coefficients are read-only views of ``expansion_``."""

    kernel: KernelArgument
    degree: int
    gamma: float | str
    coef0: float
    assume_psd: bool

    sparse_fit_: bool

    _shift_invariant = True
    """Whether the coefficients sum to zero, which lets a linear kernel centre X."""

    def _build_gram(self, X: Samples, weights: Floats, gamma: float | None = None) -> Gram:
        arguments = self.gamma if gamma is None else gamma, self.degree, self.coef0, self.assume_psd
        kernel = make_kernel(self.kernel, X, weights, *arguments)
        shift_invariant = self._shift_invariant and getattr(self, "fit_intercept", True)
        return make_gram(kernel, X, shift_invariant, self.cache_size)

    @property
    def dual_coef_(self) -> Any:
        """The support vectors' coefficients, in scikit-learn's layout."""
        return self._match_input_format(self._model.coef)

    @property
    def intercept_(self) -> Floats:
        """β₀ of each function."""
        return make_read_only(self._model.intercept)

    @property
    def coef_(self) -> Any:
        """β of each function, for the linear kernel."""
        model = self._model
        if model.kernel.name != "linear" or model.sphere:
            raise AttributeError("coef_ is only available for a hyperplane with kernel='linear'.")
        if model.beta is None and self.sparse_fit_:
            return to_sparse_container(model.sum_support_vectors())
        return self._match_input_format(model.dense_beta)

    @property
    def gamma_(self) -> float:
        """The number that ``gamma`` stood for."""
        kernel = self._model.kernel
        if not hasattr(kernel, "gamma"):
            raise AttributeError(f"The {kernel.name} kernel has no gamma.")
        return float(kernel.gamma)

    def _match_input_format(self, matrix: Floats) -> Any:
        """Sparse after a sparse fit, as in scikit-learn."""
        return to_sparse_container(matrix) if self.sparse_fit_ else make_read_only(matrix)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        tags.input_tags.positive_only = isinstance(self.kernel, str) and self.kernel == "chi2"
        return tags


def to_sparse_container(matrix: Any) -> Any:
    """CSR, in the container that scikit-learn is configured to return."""
    arrays = get_config().get("sparse_interface") == "sparray"
    return (sp.csr_array if arrays else sp.csr_matrix)(matrix)


def squeeze_single_column(values: Floats) -> Floats:
    return values[:, 0]


def match_previous_fit(reports: Sequence[KKTReport], subproblems: Subproblems) -> PreviousFit:
    """Pair each subproblem with the report, if any, that separates the same classes."""
    if subproblems.classes is None:
        return PreviousFit(reports, np.zeros(1, np.intp))

    def get_key(labels: Any) -> tuple[Any, ...]:
        return tuple(np.ravel(labels).tolist())

    indices = {get_key(report.labels): index for index, report in enumerate(reports)}
    keys = map(get_key, map(subproblems.get_labels, range(len(subproblems))))
    return PreviousFit(reports, np.array([indices.get(key, -1) for key in keys]))
