"""The workloads of each section. They are picklable, so a worker process loads its own data."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize

from benchmarks.data import Dataset, load_dataset

type Loader = Callable[[], Dataset]

MODELS = {
    "SVC-rbf": ("SVC", {}),
    "SVC-linear": ("SVC", {"kernel": "linear"}),
    "LinearSVC": ("LinearSVC", {}),
    "NuSVC": ("NuSVC", {}),
    "SVR": ("SVR", {}),
    "LinearSVR": ("LinearSVR", {}),
}
MAX_DENSE_ENTRIES = 4_000_000
MIN_ROWS_PER_CLASS = 4


@dataclass(frozen=True)
class Workload:
    """``estimator(**parameters)`` on ``load_data()``.

    With ``grid`` it is a cross-validated search, and with ``permutation_count`` a
    ``permutation_test_score``. ``svmqp_parameters`` and ``peer_parameters`` apply to one side only.
    """

    name: str
    load_data: Loader
    estimator: str
    parameters: dict[str, Any] = field(default_factory=dict)
    svmqp_parameters: dict[str, Any] = field(default_factory=dict)
    peer_parameters: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, Any] | None = None
    permutation_count: int = 0


def load_first_rows(name: str, row_count: int | None = None, standardize: bool = False) -> Dataset:
    data = load_dataset(name)
    data = Dataset(data.X[:row_count], data.y[:row_count])
    return data.standardize() if standardize else data


def load_standardized_sample(name: str, row_count: int) -> Dataset:
    return load_dataset(name).sample(row_count).standardize()


def load_reuters_regression(positive_class: int | None = None) -> Dataset:
    data = load_dataset("reuters_r8")
    return Dataset(data.X, (data.y if positive_class is None else data.y == positive_class) * 1.0)


def make_dense_classes(
    row_count: int, column_count: int, class_count: int, separation: float = 3.0, seed: Any = 0
) -> Dataset:
    """Balanced unit Gaussians whose centers have a norm of about ``separation``."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(row_count) % class_count
    centers = rng.normal(size=(class_count, column_count)) * separation / math.sqrt(column_count)
    return Dataset(centers[y] + rng.normal(size=(row_count, column_count)), y)


def make_sparse_classes(
    row_count: int, column_count: int, class_count: int, token_count: int = 30, seed: Any = 0
) -> Dataset:
    """Unit-norm counts of ``token_count`` tokens per row, a fifth of them specific to the class."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(row_count) % class_count
    shape = row_count, token_count
    # Log-uniform ranks approximate Zipf's law.
    ranks = (column_count ** rng.random(shape)).astype(int)
    class_offsets = rng.integers(column_count, size=class_count)[y, None]
    columns = (ranks + class_offsets * (rng.random(shape) < 0.2)) % column_count
    return Dataset(normalize(_build_csr(np.ones(shape), columns, column_count)), y)


def make_sparse_hyperplane(row_count: int) -> Dataset:
    """``row_count / 2`` columns and 10 non-zeros per row, labeled by a noisy hyperplane."""
    rng, column_count, shape = np.random.default_rng(0), row_count // 2, (row_count, 10)
    X = _build_csr(rng.normal(size=shape), rng.integers(column_count, size=shape), column_count)
    return Dataset(X, (X @ rng.normal(size=column_count) + rng.normal(size=row_count) > 0) * 1)


def make_gram_matrix(row_count: int, class_count: int) -> Dataset:
    return make_dense_classes(row_count, 20, class_count).map_features(rbf_kernel)


def _build_csr(values: Any, columns: Any, column_count: int) -> Any:
    rows = np.indices(values.shape)[0]
    return sp.csr_matrix(
        (values.ravel(), (rows.ravel(), columns.ravel())), (len(values), column_count)
    )


def _make_regression(load_classes: Loader, seed: Any) -> Dataset:
    """Replace the labels by a standardized, noisy, mildly nonlinear function of X."""
    rng, X = np.random.default_rng(seed), load_classes().X
    projection = X @ rng.normal(size=X.shape[1])
    projection = (projection - projection.mean()) / projection.std()
    y = projection + np.sin(2 * projection) / 2 + 0.3 * rng.normal(size=len(projection))
    return Dataset(X, y / y.std())


def draw_shape(seed: int, index: int) -> Workload:
    """A random workload that depends only on ``seed`` and ``index``."""
    rng, data_seed = np.random.default_rng([seed, index]), [seed, index, 1]

    def draw_integer(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    model = list(MODELS)[index % len(MODELS)]
    estimator, parameters = MODELS[model]
    row_count = draw_integer(80, 4000)
    class_count = draw_integer(2, min(60, row_count // MIN_ROWS_PER_CLASS))
    if rng.random() < 1 / 3:
        layout, make, column_count = "sparse", make_sparse_classes, draw_integer(200, 50_000)
        options = {"token_count": draw_integer(10, 100)}
    else:
        layout, make = "dense", make_dense_classes
        column_count = draw_integer(5, min(2000, MAX_DENSE_ENTRIES // row_count))
        options = {"separation": rng.uniform(1, 5)}
    load_data = partial(make, row_count, column_count, class_count, seed=data_seed, **options)
    name = f"{seed}:{index} {model} {layout} {row_count}x{column_count}"
    if estimator.endswith("SVR"):
        load_data = partial(_make_regression, load_data, [seed, index, 2])
    else:
        name += f" classes={class_count}"
    key, values = ("nu", (0.2, 0.5)) if estimator == "NuSVC" else ("C", (0.1, 1, 1, 10))
    value = float(rng.choice(values))
    return Workload(f"{name} {key}={value:g}", load_data, estimator, parameters | {key: value})


def list_tables() -> list[Workload]:
    loaders = {
        "iris": partial(load_dataset, "iris"),
        "breast_cancer": partial(load_first_rows, "breast_cancer", standardize=True),
        "digits": partial(load_dataset, "digits"),
        "letter-2000": partial(load_first_rows, "letter", 2000, standardize=True),
        "letter-6000": partial(load_first_rows, "letter", 6000, standardize=True),
        "usps-500": partial(load_first_rows, "usps", 500),
        "usps-3000": partial(load_first_rows, "usps", 3000),
        "spambase": partial(load_first_rows, "spambase", standardize=True),
        "magic-1000": partial(load_standardized_sample, "magic", 1000),
        "cod_rna-6000": partial(load_standardized_sample, "cod_rna", 6000),
        "phishing-3000": partial(load_first_rows, "phishing", 3000),
        "generated-30-classes": partial(make_dense_classes, 600, 20, 30),
        "generated-100-classes": partial(make_dense_classes, 1000, 128, 100),
    }
    return [
        Workload(f"{name} {model}", load_data, *MODELS[model])
        for name, load_data in loaders.items()
        for model in ("SVC-rbf", "SVC-linear", "LinearSVC")
    ]


def list_jobs() -> list[Workload]:
    return [
        Workload(
            "300-classes time_limit=1",
            partial(make_dense_classes, 900, 32, 300),
            "SVC",
            svmqp_parameters={"time_limit": 1},
        ),
        Workload(
            "hashed 16-classes SVC-linear",
            partial(make_sparse_classes, 400, 2**20, 16),
            *MODELS["SVC-linear"],
        ),
        Workload(
            "permutation_test_score 8-classes",
            partial(make_gram_matrix, 160, 8),
            "SVC",
            {"kernel": "precomputed"},
            permutation_count=20,
        ),
    ]


def list_embeddings() -> list[Workload]:
    return [
        Workload(
            f"{name}-{row_count} SVC-{kernel}{' probability' * probability}",
            partial(load_first_rows, f"debian_{name}", row_count),
            "SVC",
            {"kernel": kernel} | ({"probability": True} if probability else {}),
        )
        for name, row_count, kernel, probability in itertools.product(
            ("embeddings", "text"), (2000, 8000), ("rbf", "linear"), (False, True)
        )
    ]


def list_grids() -> list[Workload]:
    # The exponents of 2 in C and in gamma.
    searches = {
        "spambase": (partial(load_standardized_sample, "spambase", 4601), (-1, 7), (-9, -5)),
        "usps-3000": (partial(load_standardized_sample, "usps", 3000), (-1, 5), (-11, -7)),
        "embeddings-2000": (partial(load_first_rows, "debian_embeddings", 2000), (-1, 5), (-3, 1)),
    }
    workloads = []
    for name, (load_data, *ranges) in searches.items():
        Cs, gammas = (2.0 ** np.arange(first, last + 1, 2) for first, last in ranges)
        name = f"{name} {len(Cs)}x{len(gammas)}"
        workloads.append(Workload(name, load_data, "SVC", grid={"C": Cs, "gamma": gammas}))
    linear = Workload(
        "embeddings-8000 LinearSVC 4",
        partial(load_first_rows, "debian_embeddings", 8000),
        "LinearSVC",
        peer_parameters={"dual": True},
        grid={"C": [0.01, 0.1, 1, 10]},
    )
    return [*workloads, linear]


def list_linear() -> list[Workload]:
    embeddings, text = (
        partial(load_dataset, "debian_embeddings"),
        partial(load_dataset, "debian_text"),
    )
    sparse_100k, sparse_1m = (partial(make_sparse_hyperplane, n) for n in (100_000, 1_000_000))
    wide = partial(make_sparse_classes, 3000, 20_000, 2)
    hinge = {"loss": "hinge"}
    return [
        # dual=True is scikit-learn's faster solver on this data set.
        Workload("embeddings LinearSVC", embeddings, "LinearSVC", peer_parameters={"dual": True}),
        Workload("embeddings LinearSVC hinge", embeddings, "LinearSVC", hinge),
        Workload("text LinearSVC", text, "LinearSVC"),
        Workload("text LinearSVC hinge", text, "LinearSVC", hinge),
        Workload("embeddings LinearSVR", partial(_make_regression, embeddings, 0), "LinearSVR"),
        Workload("text LinearSVR", partial(_make_regression, text, 0), "LinearSVR"),
        Workload("reuters_r8 LinearSVR y==2", partial(load_reuters_regression, 2), "LinearSVR"),
        Workload("reuters_r8 LinearSVR y", load_reuters_regression, "LinearSVR"),
        Workload("sparse-100000 LinearSVC", sparse_100k, "LinearSVC"),
        Workload("sparse-1000000 LinearSVC", sparse_1m, "LinearSVC"),
        Workload("random-labels NuSVC", partial(make_dense_classes, 3000, 3, 2, 0), "NuSVC"),
        Workload("plane SVC C=1e5", partial(make_dense_classes, 5000, 2, 2), "SVC", {"C": 1e5}),
        Workload(
            "reuters_r8 hinge C=1e5",
            partial(load_dataset, "reuters_r8"),
            "LinearSVC",
            hinge | {"C": 1e5},
        ),
        # scikit-learn's LinearSVC rejects C=inf.
        Workload("wide-sparse hard-margin", wide, "LinearSVC", hinge, {"C": math.inf}, {"C": 1e10}),
    ]
