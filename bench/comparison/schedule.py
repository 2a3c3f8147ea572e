"""Shares the rows among as few workers as their peers and variables allow, and runs them."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from comparison import report, results
from comparison.method import Json
from comparison.row import Row
from comparison.setup import PEERS, interpreter, python_path, stage_package

Workload = Sequence[Row]  # These rows are timed together.
Variables = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Options:
    library: Path
    peers: Sequence[str]
    iters: int
    threads: int
    seed: int


@dataclass(frozen=True)
class _Worker:
    peer: str
    variant: Variables  # The peer asks for these variables.
    environment: Variables  # The rows ask for these.
    threads: int


def _variants(peer: str, row: Row) -> Iterator[Variables]:
    for first in PEERS[peer].variants if row.peer_variants else ({},):
        for second in row.fbgemm_variants if PEERS[peer].family == "fbgemm" else ({},):
            yield tuple({**first, **second}.items())


class _Run:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.runs: dict[str, dict[str, Json]] = defaultdict(dict)  # The keys are row, then peer.

    def record(self, row: Row, peer: str, run: Json) -> None:
        """Keeps the run of a peer's fastest variant."""
        own = self.runs[row.name]
        own[peer] = min(own.get(peer, run), run, key=results.rank)

    def _known(self, workload: Workload) -> Json:
        """Returns what earlier peers gave, which saves a worker time."""
        ratios, tuning = {}, None
        for row in workload:
            if timed := [run for run in self.runs[row.name].values() if "ratio" in run]:
                ratios[row.name] = min(map(results.rank, timed))
                tuning = timed[0].get("limit_tuning")
        return {"rows": [row.name for row in workload], "ratios": ratios, "limit_tuning": tuning}

    def _report(self, worker: _Worker, workload: Workload, reply: Json, seconds: float) -> None:
        variant = "".join(f", {name}={value}" for name, value in worker.variant)
        print(f"{worker.peer}{variant}, in {seconds:.1f} s:", file=sys.stderr)
        for row in workload:
            run = reply["runs"][row.name]
            print(f"  {row.name}: {report.progress(run)}", file=sys.stderr)
            if "setting" in run:
                run = run | {key: reply[key] for key in ("versions", "machine")}
                run["seed"] = self._options.seed
                run["setting"] += variant
            self.record(row, worker.peer, run)

    def work(self, worker: _Worker, workloads: list[Workload], package: str) -> None:
        """Takes workloads from the list until it is empty, or the worker has died in one."""
        options, peer = self._options, PEERS[worker.peer]
        request = {
            "family": peer.family,
            "iters": options.iters,
            "threads": worker.threads or options.threads,
            "seed": options.seed,
            "workloads": list(map(self._known, workloads)),
        }
        with subprocess.Popen(
            [interpreter(peer.fbgemm_version), "-m", "comparison.worker"],
            env=os.environ | dict(worker.variant + worker.environment) | python_path(package),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as process:
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(json.dumps(request).encode())
            start = time.monotonic()
            for line in process.stdout:
                if line.startswith(b'{"runs"'):
                    seconds, start = time.monotonic() - start, time.monotonic()
                    self._report(worker, workloads.pop(0), json.loads(line), seconds)
        if workloads:
            failure = {"failed": f"its worker ended with status {process.returncode}"}
            reply = {"runs": {row.name: failure for row in workloads[0]}}
            self._report(worker, workloads.pop(0), reply, time.monotonic() - start)


def run_rows(rows: Sequence[Row], options: Options) -> Mapping[str, Mapping[str, Json]]:
    """Returns each row's run against each of its peers."""
    workloads: dict[str, list[Row]] = defaultdict(list)
    # The largest go first, so that each reuses memory: a virtual machine is slow to get more.
    for row in sorted(rows, key=lambda row: -row.task.bytes_needed(1)):
        workloads[row.workload].append(row)
    run, plan = _Run(options), defaultdict[_Worker, list[Workload]](list)
    for peer in options.peers:
        for workload in workloads.values():
            first, family = workload[0], PEERS[peer].family
            if reason := first.task.unsupported_by(family):
                for row in workload:
                    run.record(row, peer, {"skipped": reason})
                continue
            for variant in _variants(peer, first):
                environment = tuple(first.environment.items())
                plan[_Worker(peer, variant, environment, first.threads)].append(workload)
    pythons = [interpreter(PEERS[worker.peer].fbgemm_version) for worker in plan]
    with tempfile.TemporaryDirectory() as package:
        if pythons:  # All are installed by now, so no download disturbs a timing.
            stage_package(options.library, package, pythons[0])
        for worker, left in plan.items():
            while left:
                run.work(worker, left, package)
    return run.runs
