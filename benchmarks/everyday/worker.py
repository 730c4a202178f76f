"""Time workloads in one long-lived process per library, which is replaced after a timeout."""

import importlib
import multiprocessing
import os
import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Any

import psutil
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, StratifiedKFold, permutation_test_score
from threadpoolctl import threadpool_limits

from benchmarks.data import Dataset
from benchmarks.everyday.workloads import Workload, make_dense_classes, make_gram_matrix
from benchmarks.isolation import Record, measure_peak_megabytes
from benchmarks.libraries import LIBRARIES
from benchmarks.timing import time_call, time_repeatedly

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
GRID_SEARCH_JOBS = 2
POLL_SECONDS = 0.05

# The state of a worker process: the job that _prepare_job built last.
_job: Callable[[], str]


def build_estimator(workload: Workload, library: str, single_thread: bool = False) -> Any:
    module = importlib.import_module(LIBRARIES[library].module)
    is_svmqp = library == "svmqp"
    parameters = workload.parameters | (
        workload.svmqp_parameters if is_svmqp else workload.peer_parameters
    )
    if single_thread and library != "scikit-learn":
        parameters["n_jobs"] = 1
    if workload.grid is None:
        return getattr(module, workload.estimator)(**parameters)
    cv = StratifiedKFold(5, shuffle=True, random_state=0)
    if is_svmqp:
        axes = {f"{name}s": values for name, values in workload.grid.items()}
        return getattr(module, f"{workload.estimator}CV")(cv=cv, **axes, **parameters)
    job_count = 1 if single_thread else GRID_SEARCH_JOBS
    estimator = getattr(module, workload.estimator)(**parameters)
    return GridSearchCV(estimator, workload.grid, cv=cv, n_jobs=job_count)


def run_workload(workload: Workload, estimator: Any, data: Dataset) -> str:
    """Fit ``estimator``. Return svmqp's certificate status, or whether the fit converged."""
    with warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        if workload.permutation_count:
            permutation_test_score(
                estimator, data.X, data.y, n_permutations=workload.permutation_count
            )
        else:
            estimator.fit(data.X, data.y)
    if not hasattr(estimator, "kkt_"):
        return "unconverged" if caught else "converged"
    if workload.grid and not estimator.cv_results_["optimal"].all():
        return "uncertified folds"
    return estimator.kkt_.status


class Worker:
    """Runs the fits of ``library``. With ``clock="cpu"`` they use one thread."""

    def __init__(self, library: str, clock: str) -> None:
        self.library, self.clock = library, clock
        self._executor: ProcessPoolExecutor | None = None

    def measure_workload(
        self, workload: Workload, timeout: float, budget: float, measure_memory: bool = False
    ) -> Record:
        """The ``status`` and the median ``seconds``, which is a lower bound after a timeout."""
        try:
            self._call(None, _prepare_job, workload, self.library, self.clock)
            first_seconds, status = self._call(timeout, _time_first_run, self.clock)
            # svmqp's first run is its warm-up, since the data decide which functions it compiles.
            first_seconds = None if self.library == "svmqp" else first_seconds
            median = self._call(None, _time_repeats, self.clock, budget, first_seconds)
            record = {"status": status, "seconds": median}
            if measure_memory:
                record["peak_megabytes"] = self._call(None, _measure_memory)
        except TimeoutError:
            self.close()
            return {"status": "timeout", "seconds": timeout}
        except FileNotFoundError as error:
            return {"status": "no data", "error": str(error)}
        except Exception as error:
            self.close()
            return {"status": "failed", "error": f"{type(error).__name__}: {error}"}
        return record

    def close(self) -> None:
        if self._executor is not None:
            # GridSearchCV's worker processes would outlive their parent.
            with suppress(psutil.NoSuchProcess):
                for process in [*self._process.children(recursive=True), self._process]:
                    process.terminate()
            self._executor.kill_workers()
            self._executor = None

    def _call(self, timeout: float | None, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._executor is None:
            self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._process = psutil.Process(self._executor.submit(os.getpid).result())
        start = self._read_clock()
        future = self._executor.submit(function, *arguments)
        while timeout is not None and not wait([future], POLL_SECONDS).done:
            if self._read_clock() - start > timeout:
                raise TimeoutError
        return future.result()

    def _read_clock(self) -> float:
        if self.clock == "wall":
            return time.perf_counter()
        times = self._process.cpu_times()
        return times.user + times.system


def _prepare_job(workload: Workload, library: str, clock: str) -> None:
    global _job
    data, estimator = workload.load_data(), build_estimator(workload, library, clock == "cpu")
    if clock == "cpu":
        threadpool_limits(1)
    if library != "svmqp":
        is_precomputed = workload.parameters.get("kernel") == "precomputed"
        warm_up_data = make_gram_matrix(40, 2) if is_precomputed else make_dense_classes(40, 5, 2)
        run_workload(workload, clone(estimator), warm_up_data)
    _job = partial(run_workload, workload, estimator, data)


def _time_first_run(clock: str) -> tuple[float, str]:
    statuses: list[str] = []
    return time_call(lambda: statuses.append(_job()), CLOCKS[clock]), statuses[0]


def _time_repeats(clock: str, budget: float, first_seconds: float | None) -> float:
    return statistics.median(time_repeatedly(_job, budget, first_seconds, CLOCKS[clock]))


def _measure_memory() -> float | None:
    return measure_peak_megabytes(_job)
