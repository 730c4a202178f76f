"""The numpydoc entries that several public names share. ``complete_docstring`` inserts them."""

PARAMETERS = """
X : {array-like, sparse matrix} of shape (n_samples, n_features)
    The samples. With ``kernel="precomputed"``, their kernel values against the training samples.
    With a callable kernel, any sequence that it accepts.
y : array-like of shape (n_samples,)
    The class labels, or the regression targets.
sample_weight : array-like of shape (n_samples,)
    Non-negative weights, equivalent to repeating each sample that many times.
C : float
    The weight of the loss relative to the penalty ½‖β‖². A larger C regularises less, and
    ``math.inf`` is the hard margin.
epsilon : float
    Half the width of the tube within which a residual has no loss, in the units of y.
fit_intercept : bool
    Whether to fit an intercept β₀, which is not penalised. False fixes β₀ = 0.
kernel : str or callable
    "linear", "poly", "rbf", "laplacian", "chi2", "sigmoid" or "precomputed". A callable takes two
    sequences of samples and returns their kernel matrix. Sums and products of scikit-learn's
    Gaussian-process ``RBF``, ``DotProduct`` and ``ConstantKernel`` are compiled.
degree : int
    The degree of the "poly" kernel.
gamma : float or {"scale", "auto"}
    The kernel coefficient. "scale" is 1 / (n_features × the weighted variance of X), and for
    "chi2" that times the mean of X. "auto" is 1 / n_features.
coef0 : float
    The constant term of the "poly" and "sigmoid" kernels.
assume_psd : bool
    Skip the proof that the kernel is positive semidefinite. It applies to precomputed and callable
    kernels, and to "poly" with ``coef0 < 0``.
shrinking : bool
    Accepted for compatibility with scikit-learn; it has no effect.
dual : bool or "auto"
    Accepted for compatibility with scikit-learn; it has no effect.
intercept_scaling : float
    Accepted for compatibility with scikit-learn; it has no effect.
tol : float
    The largest KKT violation that counts as optimal: in margins, or for regression in standard
    deviations of y.
cache_size : float
    Megabytes for kernel values and factorisations.
verbose : bool or int
    Whether to show a progress bar on standard error.
max_iter : int
    The maximum number of outer rounds for each binary problem; -1 sets no limit.
probability : bool
    Enable ``predict_proba``, calibrated by Platt scaling on five-fold cross-validation. The
    calibration uses the sample weights and not the class weights.
predict_from : {"decision", "probability"}
    With "decision", ``predict`` and ``decision_function`` do not depend on ``probability``. With
    "probability", which requires ``probability=True``, they agree with ``predict_proba``.
class_weight : dict or "balanced"
    ``{label: weight}`` multiplies the sample weights of each class. "balanced" gives all classes
    the same total weight.
decision_function_shape : {"ovr", "ovo"}
    Whether ``decision_function`` has a column for each class or for each pair of classes.
break_ties : bool
    Whether a tied vote goes to the class with the highest score. False selects the first class,
    as LIBSVM does.
random_state : int or RandomState
    Seeds the folds of ``probability=True``. None gives the same folds on every run.
class_margin : dict
    ``{label: m}`` requires y·f(x) ≥ m of that class. The default margin is 1.
solver : {"osqp", "cvxpy"}
    The optimiser of the reduced problem: OSQP directly, or a solver through cvxpy.
solver_options : dict
    OSQP's settings, or the arguments of cvxpy's ``solve``, such as ``{"solver": "CLARABEL"}``.
presolve : bool
    False passes the whole problem to the optimiser, which suits a few thousand samples at most.
time_limit : float
    Seconds for the whole call, after which it returns the best result so far with the status
    "stopped".
callback : callable
    Receives a ``Progress``, and stops the solver by returning True.
warm_start : bool
    Start from the α of the previous fit. The optimum is the same.
n_jobs : int
    The number of threads; by default the cores that threadpoolctl and joblib allow.
Cs : int or sequence of float
    The values of C to try, or how many to choose from the data.
gammas : int or sequence of float
    The values of ``gamma`` to try, or how many to choose from the data. A kernel without that
    parameter ignores it.
cv : int, splitter, sequence of splits or "loo"
    The number of folds, stratified for a classifier, or the splits. "loo" is exact leave-one-out.
scoring : str or callable
    One scikit-learn metric, or a function of ``(estimator, X, y)``; by default accuracy or R².
problem : DualProblem
    The result of ``dual_problem`` or ``make_kernel_problem``.
report : KKTReport or MulticlassReport
    The certificate to mark; by default the model's ``kkt_``, or else its ``audit``.
support : bool
    Whether to mark the support vectors, which requires the training samples in their order.
slack : bool
    Whether to draw each sample's slack as a segment.
limits : tuple
    The axis limits, as ``((left, right), (bottom, top))``.
resolution : int
    The number of points along each axis at which f is evaluated.
legend : bool
    Whether to draw a legend beside the axes.
ax : matplotlib.axes.Axes
    The axes to draw on; by default those of a new figure.
"""

_FIT_ATTRIBUTES = """\
kkt_ : KKTReport or MulticlassReport
    The certificate of the last fit. A multiclass report has each binary problem's in ``parts``.
support_ : ndarray of shape (n_support_vectors,)
    The indices of the training samples with a non-zero coefficient.
support_vectors_ : {ndarray, sparse matrix} of shape (n_support_vectors, n_features)
    Those samples.
n_support_ : ndarray
    The number of support vectors.
dual_coef_ : ndarray
    The coefficients cᵢ in f(x) = Σ cᵢ K(xᵢ, x) + β₀, with a column for each support vector.
intercept_ : ndarray
    The intercept β₀ of each function.
n_iter_ : int or ndarray
    The number of outer rounds; for a one-vs-one classifier, of each pair of classes.
core_size_ : ndarray
    For each of ``kkt_.parts``, the largest number of variables that the optimiser received.
solved_by_ : ndarray
    For each of ``kkt_.parts``, the method that took the last step.
fit_status_ : int
    0 if the solver converged, otherwise 1.
n_features_in_ : int
    The number of columns of X.
feature_names_in_ : ndarray of shape (n_features,)
    The column names, if X had any.
shape_fit_ : tuple of int
    The shape of X."""

ATTRIBUTE_GROUPS = {
    "fit_attributes": _FIT_ATTRIBUTES,
    "coef_attribute": """\
coef_ : ndarray
    The weights β of each function, for a linear model.""",
    "kernel_attributes": f"""\
{_FIT_ATTRIBUTES}
gamma_ : float
    The numeric value of ``gamma``, for a kernel that has this parameter.""",
    "classifier_attributes": """\
classes_ : ndarray of shape (n_classes,)
    The sorted class labels.
class_weight_ : ndarray of shape (n_classes,)
    The weight of each class.""",
    "search_attributes": """\
C_ : float
    The selected C.
Cs_ : ndarray
    The values of C that were tried.
best_params_ : dict
    The candidate with the highest mean score; of tied candidates, the first.
best_index_ : int
    Its index in ``cv_results_``.
best_score_ : float
    Its mean score.
best_estimator_ : estimator
    The fit on all samples, as an estimator without the search.
cv_results_ : dict
    The table of ``GridSearchCV``, with ``optimal`` and ``max_violation`` over a candidate's fits.
n_splits_ : int
    The number of splits.""",
    "kernel_search_attributes": """\
gammas_ : ndarray
    The values of ``gamma`` that were tried.
loo_predictions_ : ndarray of shape (n_samples,)
    With ``cv="loo"``, the best candidate's prediction for each sample when fitted without it.""",
}
