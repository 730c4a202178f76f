"""``audit``: the KKT report of a model that is already fitted, by scikit-learn or by svmqp."""

import copy
import dataclasses
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_regressor
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from svmqp.estimators import sklearn_problems
from svmqp.estimators.base import BaseSVM
from svmqp.estimators.expansion import attach_betas, get_pair_row
from svmqp.estimators.imported import is_imported, locate_support, pad_features
from svmqp.estimators.outliers import (
    BaseOutlierEstimator,
    check_boundary_allowance,
    compute_boundary_allowance,
)
from svmqp.estimators.pairwise import PairwiseClassifier
from svmqp.estimators.ranking import RankSVM
from svmqp.estimators.subproblems import Targets
from svmqp.estimators.validation import validate_prediction_samples
from svmqp.formulation import DualProblem
from svmqp.formulation.batch import Subproblems
from svmqp.formulation.constrained import PrimalProblem
from svmqp.formulation.feasible_set import make_feasible_set
from svmqp.formulation.weights import check_sample_weight
from svmqp.gram import Gram
from svmqp.gram.operator import apply_operator, expand_coefficients
from svmqp.kernels import takes_objects
from svmqp.kernels.composite import CompositeKernel
from svmqp.kernels.functions import TiledKernel
from svmqp.kernels.inputs import check_samples, to_dense
from svmqp.kkt import DEFAULT_TOL, KKTReport, MulticlassReport, check_kkt
from svmqp.kkt.decision_values import ModelFunction, check_decision_values
from svmqp.kkt.linear_weights import check_l1_weights, check_l2_weights
from svmqp.model import BATCH_SIZE
from svmqp.solvers.batch import solve_batch
from svmqp.solvers.context import FitContext, open_fit_context
from svmqp.utils.arrays import Floats, Indices, Samples
from svmqp.utils.docstrings import complete_docstring
from svmqp.utils.validation import check_number


@complete_docstring
def audit(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    tol: float = DEFAULT_TOL,
) -> KKTReport | MulticlassReport:
    """Check a fitted SVM's decision values against the KKT conditions of its own problem.

    The values come from ``decision_function``, or from ``predict`` for regression, and α from
    ``dual_coef_``. For a model without α, or with an l1 penalty or constraints, the problem is
    solved here and the optimum supplies α. scikit-learn's ``LinearSVC`` and ``LinearSVR`` are
    checked with their penalised intercept.

    Parameters
    ----------
    model : estimator
        A fitted SVM from svmqp or ``sklearn.svm``, or a pipeline or search that ends in one.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The training samples, in their original order.
    groups : array-like of shape (n_samples,)
        The groups that a ``RankSVM`` was fitted with.

    Returns
    -------
    KKTReport or MulticlassReport
        The certificate, with the per-sample fields.

    See Also
    --------
    check_kkt : Check given multipliers.

    Examples
    --------
    >>> import svmqp
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> X, y = load_iris(return_X_y=True)
    >>> svmqp.audit(SVC(tol=0.1).fit(X, y), X, y).status
    'violated'
    >>> svmqp.audit(svmqp.SVC().fit(X, y), X, y).status
    'optimal'
    """
    tol = check_number("tol", tol, above=0)
    model, X = _unwrap_model(model, X)
    native, is_ranking = isinstance(model, BaseSVM), isinstance(model, RankSVM)
    if (sample_weight if is_ranking else groups) is not None:
        name = "sample_weight" if is_ranking else "groups"
        raise ValueError(f"{type(model).__name__} is fitted without {name}. Leave it out.")
    estimator = model if native else sklearn_problems.make_counterpart(model)
    check_is_fitted(model)
    if is_imported(model):
        model = estimator = pad_features(model, X)
    specification = estimator.build_specification()
    if takes_objects(getattr(model, "kernel", None)):
        samples = check_samples(X, objects=True)  # The model's own method checks the columns.
    else:
        samples = validate_prediction_samples(model, X, "")
    weights = check_sample_weight(sample_weight, samples.shape[0])
    targets = specification.encode_targets(y, weights)
    _require_training_data(model, samples, targets)
    data, l1_ratio = specification.split(targets), specification.l1_ratio
    column_labels = getattr(model, "feature_names_in_", getattr(X, "columns", None))
    support = _find_support(model, samples, targets) if l1_ratio is None else None
    coef = None if support is None else to_dense(model.dual_coef_)
    functions = _evaluate_functions(model, X, data, len(weights))
    if (intercept_scaling := sklearn_problems.get_intercept_scaling(model)) is not None:
        samples = sklearn_problems.append_intercept_column(samples, intercept_scaling)

    # At the model's own tol, solving again reproduces a fit that stopped short of the last digits.
    options = dataclasses.replace(
        specification.options,
        tol=min(tol, estimator.tol),
        presolve=True,
        max_iter=None,
        time_limit=None,
        callback=None,
        verbose=False,
    )
    with open_fit_context(options) as context:
        # scikit-learn's gamma="scale" ignores the weights.
        gram = specification.build_gram(samples, weights if native else np.ones(len(weights)))
        if is_ranking:
            pairs = model.build_pairs(targets.y, groups)
            return _audit_ranking(context, model, gram, pairs, functions[0], tol)
        batch, make_solver = specification.formulate(gram, data), specification.make_solver
        if coef is None:
            solver = make_solver(gram, column_labels) if make_solver else None
            optima = solve_batch(context, gram, [batch], solver=solver)[0].reports
            attach_betas(gram, optima)
        parameter_error = _compute_parameter_error(model, gram, support)

        def audit_subproblem(_: FitContext, index: int) -> KKTReport:
            problem = batch.get_problem(index, data.restrict_gram(gram, index))
            function = dataclasses.replace(functions[index], parameter_error=parameter_error)
            if intercept_scaling is not None:
                beta = np.append(np.asarray(function.beta), function.beta0 / intercept_scaling)
                function = dataclasses.replace(function, beta=beta, beta0=0.0)
            if coef is None or support is None:
                reference = optima[index]
            else:
                alpha, factor = _recover_multipliers(
                    problem, _extract_coefficients(estimator, targets, data, index, support, coef)
                )
                function = dataclasses.replace(function, factor=factor)
                # svmqp raises an outlier estimator's intercept, so the checker derives β₀.
                fixed = len(problem.terms.totals) and not isinstance(model, BaseOutlierEstimator)
                beta0 = function.beta0 if fixed else None
                reference = check_kkt(problem, alpha, function.beta, beta0=beta0, tol=tol)
            if isinstance(model, BaseOutlierEstimator):
                function = _remove_boundary_allowance(function, gram, reference)
            report = check_decision_values(problem, reference, function, tol, l1_ratio or 0.0)
            if isinstance(model, BaseOutlierEstimator):
                report = check_boundary_allowance(gram, report)
            if coef is None and report.status == "violated":
                report = _recheck_weights(
                    estimator, l1_ratio, problem, reference, function, report, column_labels
                )
            if intercept_scaling is not None:
                report = sklearn_problems.extract_intercept(report, intercept_scaling)
            return dataclasses.replace(report, rows=data.get_rows(index))

        reports = context.map(audit_subproblem, range(len(data)))
    binary = targets.labels is None or len(targets.labels) == 2
    return reports[0] if binary else MulticlassReport(tuple(reports))


def _audit_ranking(
    context: FitContext,
    model: RankSVM,
    samples: Gram,
    pairs: tuple[Any, Subproblems],
    function: ModelFunction,
    tol: float,
) -> KKTReport:
    """A row's coefficient does not determine the α of its pairs, so the optimum supplies them."""
    operator, data = pairs
    gram = apply_operator(samples, operator)
    batch = model.build_specification().formulate(gram, data)
    optimum = solve_batch(context, gram, [batch])[0].reports[0]
    error = _compute_parameter_error(model, samples, model.support_)
    if optimum.beta is None:
        # The differences within a group do not show a shift of the whole group.
        coef = expand_coefficients(gram, optimum.coef)[1]
        expected = samples.compute_product(np.arange(len(coef)), coef)
        error = max(error, float(np.abs(function.values - expected).max()))
    function = dataclasses.replace(
        function, values=operator @ function.values, parameter_error=error
    )
    return check_decision_values(batch.get_problem(0, gram), optimum, function, tol)


def _unwrap_model(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the estimator at the end of any pipelines and searches, and the X that it receives."""
    if hasattr(model, "steps"):
        return _unwrap_model(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    if not isinstance(model, BaseSVM) and hasattr(model, "best_estimator_"):
        return _unwrap_model(model.best_estimator_, X)
    return model, X


def _require_training_data(model: Any, X: Samples, targets: Targets) -> None:
    remedy = "audit needs the data that the model was fitted on, in the same order."
    rows = getattr(model, "shape_fit_", X.shape)[0]
    if rows != X.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows but the model was fitted on {rows}: {remedy}")
    if targets.labels is not None and not np.array_equal(targets.labels, model.classes_):
        raise ValueError(
            f"y holds the classes {targets.labels.tolist()} but the model has "
            f"{model.classes_.tolist()}: {remedy}"
        )


def _find_support(model: Any, X: Samples, targets: Targets) -> Indices | None:
    """Return the row of X behind each column of ``dual_coef_``; None if the model has no α."""
    if not hasattr(model, "dual_coef_"):
        return None
    if is_imported(model):
        return locate_support(model, X, targets)
    if isinstance(model, BaseSVM):
        return model.support_
    return sklearn_problems.map_libsvm_support(model.support_, targets.weights)


def _evaluate_functions(
    model: Any, X: Any, data: Subproblems, row_count: int
) -> list[ModelFunction]:
    """Return each subproblem's function, evaluated by the model's public method."""
    if hasattr(model, "decision_function_shape"):
        model = copy.copy(model)
        model.decision_function_shape = "ovo"
    evaluate = (
        model.predict
        if is_regressor(model) or isinstance(model, RankSVM)
        else model.decision_function
    )
    beta = np.atleast_2d(to_dense(model.coef_)) if hasattr(model, "coef_") else None
    intercept = np.zeros(1 if beta is None else len(beta)) + model.intercept_
    indices, rows = data.locate_entries(np.arange(len(data.y)))
    values = np.empty(len(rows))
    # With many classes, the values of every pair on every row would not fit in memory.
    batch_size = max(1, BATCH_SIZE // len(intercept))
    if takes_objects(getattr(model, "kernel", None)):
        batch_size = row_count  # Its values may depend on the rows that it receives together.
    for start in range(0, row_count, batch_size):
        stop = min(start + batch_size, row_count)
        batch = X if batch_size >= row_count else _safe_indexing(X, np.arange(start, stop))
        table = np.reshape(evaluate(batch), (stop - start, -1))
        entries = np.flatnonzero((start <= rows) & (rows < stop))
        values[entries] = table[rows[entries] - start, data.outputs[indices[entries]]]
    return [
        ModelFunction(values[entries], None if beta is None else beta[k], float(intercept[k]))
        for k, entries in zip(data.outputs, data.iterate_entries(), strict=True)
    ]


def _compute_parameter_error(model: Any, gram: Gram, support: Indices | None) -> float:
    """Return the relative error of a kernel model's gamma and support vectors.

    Such an error can change f on new rows alone, for example in a column that is zero in X.
    """
    if (
        support is None
        or hasattr(model, "coef_")
        or not isinstance(gram.kernel, TiledKernel | CompositeKernel)
    ):
        return 0.0
    if isinstance(gram.kernel, CompositeKernel) and isinstance(model, BaseSVM):
        fitted = model.expansion_.kernel
        if isinstance(fitted, CompositeKernel) and fitted != gram.kernel:
            return 1.0
    expected_gamma = getattr(gram.kernel, "gamma", 0.0)
    gamma = getattr(model, "gamma_", getattr(model, "_gamma", expected_gamma))
    error = abs(gamma - expected_gamma) / (max(gamma, expected_gamma) or 1)
    # locate_support matches an imported model's rows, and LIBSVM stores none for a callable.
    is_callable = not isinstance(model, BaseSVM) and callable(model.kernel)
    if is_imported(model) or is_callable or not len(support):
        return float(error)
    expected, vectors = gram.get_samples(support), model.support_vectors_
    if sp.issparse(expected) or sp.issparse(vectors):
        expected, vectors = sp.csr_array(expected), sp.csr_array(vectors)
    return float(max(error, abs(vectors - expected).max() / (abs(expected).max() or 1)))


def _remove_boundary_allowance(
    function: ModelFunction, gram: Gram, reference: KKTReport
) -> ModelFunction:
    """Undo as much of the intercept's excess as a fit adds to keep the boundary rows inside."""
    excess = max(
        min(function.beta0 - reference.beta0, compute_boundary_allowance(gram, reference)), 0.0
    )
    values, beta0 = function.values - excess, function.beta0 - excess
    return dataclasses.replace(function, values=values, beta0=beta0)


def _recheck_weights(
    estimator: BaseSVM,
    l1_ratio: float | None,
    problem: DualProblem,
    optimum: KKTReport,
    function: ModelFunction,
    report: KKTReport,
    column_labels: Any,
) -> KKTReport:
    """Return the better of ``report`` and one that needs no closeness to ``optimum``."""
    tol = report.tol
    row_violation = max(report.primal_feasibility, report.complementary_slackness)
    if row_violation > max(tol, report.floor) or getattr(estimator, "constraints", None):
        return report
    if l1_ratio is None:
        candidate = check_l2_weights(problem, optimum, function, tol)
    elif l1_ratio == 1:
        bounds = getattr(estimator, "coef_bounds", None)
        feasible_set = make_feasible_set(np.asarray(optimum.beta).size, column_labels, bounds)
        candidate = check_l1_weights(
            PrimalProblem(problem, 1.0, feasible_set), optimum, function, tol
        )
    else:
        return report
    return min(report, candidate, key=lambda each: each.max_violation)


def _extract_coefficients(
    estimator: BaseSVM,
    targets: Targets,
    data: Subproblems,
    index: int,
    support: Indices,
    coef: Floats,
) -> Floats:
    """The coefficient of each of a subproblem's rows, from ``dual_coef_``."""
    per_row = np.zeros(len(targets.y))
    if isinstance(estimator, PairwiseClassifier):
        negative, positive = np.asarray(data.sides)[index]
        for own, other in (negative, positive), (positive, negative):
            members = targets.y[support] == own
            per_row[support[members]] = coef[get_pair_row(own, other), members]
    else:
        per_row[support] = coef[data.outputs[index]]
    return per_row[data.list_rows(index)]


def _recover_multipliers(problem: DualProblem, coef: Floats) -> tuple[Floats, float]:
    """Return the α behind a model's coefficients, and their factor."""
    alpha, totals = problem.signs.reshape(problem.shape) * coef, problem.terms.totals
    if problem.labels is not None:
        # A ν-SVC was divided by its margin, which Σα gives back.
        factor = problem.scale.fixed_factor or np.abs(alpha).sum() / np.abs(totals).sum() or 1
        return np.asarray(alpha / factor), float(factor)
    alpha = np.maximum(alpha, 0)
    if len(totals) == 2:
        # Where a ν-SVR's tube has no width, a row's two multipliers cancel in its coefficient.
        missing, capacity = totals[0] - alpha.sum() / 2, problem.bounds[0] - np.abs(coef)
        if missing > 1e-9 * totals[0] and capacity.sum() > 0:
            alpha += missing * capacity / capacity.sum()
    return np.asarray(alpha), 1.0
