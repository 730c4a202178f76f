"""Time svmqp and its peers on common workloads, each library at its default settings.

    python -m benchmarks.everyday [tables] [shapes] [jobs] [embeddings] [grids] [linear]
    python -m benchmarks.everyday shapes --seed 3 --count 60 --only NuSVC
    python -m benchmarks.everyday shapes --seed 3 --index 17 --profile

The speed-up is the fastest peer's time over svmqp's. "> " marks a lower bound after a timeout.
In Python, benchmarks.everyday.workloads.draw_shape(seed, index) rebuilds one random workload.
"""

import argparse
import cProfile
import json
import pstats
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from benchmarks.everyday import workloads
from benchmarks.everyday.report import format_record, format_section
from benchmarks.everyday.worker import CLOCKS, Worker, build_estimator, run_workload
from benchmarks.everyday.workloads import Workload
from benchmarks.isolation import Record
from benchmarks.libraries import LIBRARIES

PEERS = "scikit-learn", "intelex"
PROFILE_ROW_COUNT = 35


class Section(NamedTuple):
    peer_timeout: float
    peers: tuple[str, ...] = PEERS[:1]
    measures_memory: bool = False


SECTIONS = {
    "tables": Section(5, PEERS),
    "shapes": Section(4),
    "jobs": Section(5, measures_memory=True),
    "embeddings": Section(10, PEERS),
    "grids": Section(200),
    "linear": Section(15),
}


def select_workloads(section: str, options: argparse.Namespace) -> list[Workload]:
    if section == "shapes":
        indices = options.index or range(options.count)
        candidates = [workloads.draw_shape(options.seed, index) for index in indices]
    else:
        candidates = getattr(workloads, f"list_{section}")()
    return [
        workload
        for workload in candidates
        if any(fnmatchcase(workload.name, f"*{pattern}*") for pattern in options.only)
    ]


class Runner:
    """Measures workloads, and caches the peers' records in ``options.peer_times``."""

    def __init__(self, options: argparse.Namespace, workers: dict[str, Worker]) -> None:
        self.options, self.workers = options, workers
        path = options.peer_times
        self.peer_records = json.loads(path.read_bytes()) if path and path.exists() else {}

    def measure_workload(self, workload: Workload, section: Section) -> dict[str, Record]:
        records = {"svmqp": self._run("svmqp", workload, section, self.options.svmqp_timeout)}
        for peer in section.peers:
            # intelex accelerates only the kernel estimators.
            if peer in self.workers and (peer != "intelex" or workload.estimator == "SVC"):
                records[peer] = self._measure_peer(peer, workload, section)
        times = ", ".join(f"{name} {format_record(record)}" for name, record in records.items())
        print(f"{workload.name}: {times}", file=sys.stderr, flush=True)
        return records

    def _measure_peer(self, peer: str, workload: Workload, section: Section) -> Record:
        key = f"{workload.name}, {peer}, {self.options.clock}"
        timeout, record = self.options.timeout or section.peer_timeout, self.peer_records.get(key)
        if record and (record["status"] != "timeout" or record["seconds"] >= timeout):
            return record
        record = self._run(peer, workload, section, timeout)
        if self.options.peer_times and "seconds" in record:
            self.peer_records[key] = record
            self.options.peer_times.write_text(json.dumps(self.peer_records, indent=1))
        return record

    def _run(self, library: str, workload: Workload, section: Section, timeout: float) -> Record:
        return self.workers[library].measure_workload(
            workload, timeout, self.options.budget, section.measures_memory
        )


def profile_workload(workload: Workload, single_thread: bool) -> None:
    estimator, data = build_estimator(workload, "svmqp", single_thread), workload.load_data()
    print(f"{workload.name}: {run_workload(workload, estimator, data)}")
    with cProfile.Profile() as profile:
        run_workload(workload, estimator, data)
    pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(PROFILE_ROW_COUNT)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.everyday",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", choices=list(SECTIONS), help="default: all")
    add("--only", nargs="+", default=["*"], metavar="PATTERN", help="substrings or glob patterns")
    add("--seed", type=int, default=0, help="seed of the random shapes")
    add("--count", type=int, default=60, help="number of random shapes")
    add("--index", type=int, nargs="+", help="run only the random shapes with these indices")
    add("--list", action="store_true", help="print the workloads' names")
    add("--profile", action="store_true", help="profile svmqp's second fit with cProfile")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all that are installed")
    add("--peer-times", type=Path, metavar="FILE", help="JSON cache of the peers' times")
    add("--clock", choices=list(CLOCKS), default="wall", help="cpu: process time on one thread")
    add(
        "--cap",
        dest="timeout",
        type=float,
        help="timeout of a peer's fit in seconds (default: by section)",
    )
    add(
        "--svmqp-cap",
        dest="svmqp_timeout",
        type=float,
        default=60,
        help="timeout of svmqp's first fit, which compiles",
    )
    add("--budget", type=float, default=0.3, help="seconds within which a fit is repeated")
    return parser


def main(arguments: Sequence[str]) -> int:
    parser = build_parser()
    options = parser.parse_args(arguments)
    selection = {
        name: selected
        for name in options.sections or SECTIONS
        if (selected := select_workloads(name, options))
    }
    if not selection:
        parser.error(f"no workload matches --only {' '.join(options.only)}; see --list")
    if options.list or options.profile:
        for selected in selection.values():
            for workload in selected:
                if options.list:
                    print(workload.name)
                else:
                    profile_workload(workload, options.clock == "cpu")
        return 0
    has_failure = False
    with ExitStack() as stack:
        workers = {
            library: stack.enter_context(closing(Worker(library, options.clock)))
            for library in ("svmqp", *options.peers)
            if LIBRARIES[library].installed
        }
        runner = Runner(options, workers)
        for name, selected in selection.items():
            results = {
                each.name: runner.measure_workload(each, SECTIONS[name]) for each in selected
            }
            print(f"## {name} ({options.clock} time)\n\n{format_section(results)}\n", flush=True)
            has_failure |= any(row["svmqp"]["status"] == "failed" for row in results.values())
    return int(has_failure)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
