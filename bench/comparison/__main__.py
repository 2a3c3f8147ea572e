"""The command line: picks rows, starts a worker for each peer of each, and prints the report."""

import argparse
import fnmatch
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from comparison import report
from comparison.arguments import positive
from comparison.method import Json
from comparison.row import Row, Series
from comparison.rows import ROWS
from comparison.setup import PEERS, Peer, build_library, interpreter


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/compare",
        description="Times Tote against FBGEMM and PyTorch on the CPU.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="a row's name or a pattern such as 'skewed-*'")
    add("--list", action="store_true", help="list the rows and stop")
    add("--peer", choices=PEERS, action="append", help="run only this peer; may be repeated")
    add("--iters", type=positive, default=20, help="timed samples on each side (20)")
    add("--threads", type=positive, default=0, help="threads on each side (all)")
    add("--seed", type=positive, default=1, help="of tables, ids and gradients (1)")
    add("--library", type=Path, help="a built libtote.so, in place of building one")
    add("--json", action="store_true", help="print JSON in place of the Markdown table")
    add("--save", type=argparse.FileType("w"), metavar="FILE", help="also write the JSON here")
    return parser


def _select(patterns: Sequence[str]) -> list[Row]:
    chosen = set()
    for pattern in patterns or ["*"]:
        if not (names := fnmatch.filter(ROWS, pattern)):
            sys.exit(f"compare: no row matches {pattern!r}; the rows are {', '.join(ROWS)}")
        chosen.update(names)
    return [row for row in ROWS.values() if row.name in chosen]


def _run_worker(
    rows: Sequence[Row], peer: Peer, variables: Mapping[str, str], options: argparse.Namespace
) -> list[Json]:
    request = {name: getattr(options, name) for name in ("iters", "threads", "seed")}
    request.update(rows=[row.name for row in rows], family=peer.family)
    request.update(library=str(options.library))
    command = [interpreter(peer.fbgemm_version), "-m", "comparison.worker", json.dumps(request)]
    environment = {**os.environ, **variables, **rows[0].environment}
    worker = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)
    runs = [json.loads(line) for line in worker.stdout.splitlines() if line.startswith(b'{"')]
    for run in runs:
        if "setting" in run:
            run["setting"] += "".join(f", {name}={value}" for name, value in variables.items())
    failure = {"failed": f"its worker ended with status {worker.returncode}"}
    return runs + [failure] * (len(rows) - len(runs))


def _ratio(run: Json) -> float:
    """Peers are ranked by ratio, not time: the machine's speed drifts between workers."""
    if "failed" in run:
        return 0  # First, so that no other variant hides it.
    return float(run["ratio"]["median"]) if "ratio" in run else math.inf


def _run_peer(rows: Sequence[Row], name: str, options: argparse.Namespace) -> list[Json]:
    peer = PEERS[name]
    if reason := rows[0].job.refusal(peer.family):
        print(f"  {name}: {report.progress({'skipped': reason})}", file=sys.stderr)
        return [{"skipped": reason}] * len(rows)
    more = rows[0].fbgemm_variants if peer.family == "fbgemm" else ({},)
    variants = ({**first, **second} for first in peer.variants for second in more)
    tried = [_run_worker(rows, peer, each, options) for each in variants]
    runs = [min(each, key=_ratio) for each in zip(*tried, strict=True)]
    for row, run in zip(rows, runs, strict=True):
        label = f"{name}, {row.name}" if row.series else name
        print(f"  {label}: {report.progress(run)}", file=sys.stderr)
    return runs


def _run_rows(rows: Sequence[Row], peers: Iterable[str], options: argparse.Namespace) -> list[Json]:
    """One row, or the rows of one series."""
    first = rows[0]
    print(first.series.title if first.series else f"{first.name}: {first.title}", file=sys.stderr)
    runs = {
        name: _run_peer(rows, name, options)
        for name in peers
        if PEERS[name].family in first.families
    }
    return [_result(row, {name: runs[name][i] for name in runs}) for i, row in enumerate(rows)]


def _result(row: Row, runs: Mapping[str, Json]) -> Json:
    failed = any("failed" in run for run in runs.values())
    timed = [name for name, run in runs.items() if "ratio" in run and not failed]
    fastest = min(timed, key=lambda name: _ratio(runs[name]), default=None)
    return {
        "name": row.name,
        "title": row.title,
        "environment": dict(row.environment),
        "floor": row.floor,
        "goal": row.goal,
        "series": row.series and row.series.title,
        "failed": failed,
        "fastest": fastest,
        "ratio": _ratio(runs[fastest]) if fastest else None,
        "peers": runs,
    }


def _mean(series: Series, results: Sequence[Json]) -> Json:
    """It has a ratio only if every row that was asked for has one."""
    ratios = [row["ratio"] for row in results if row["series"] == series.title]
    return {
        "title": series.title,
        "goal": series.goal,
        "rows": len(ratios),
        "all_rows": sum(row.series == series for row in ROWS.values()),
        "ratio": statistics.geometric_mean(ratios) if all(ratios) else None,
    }


def _machine(results: Sequence[Json]) -> Json | None:
    """The machine as a row sees it that holds nothing back, if there is one."""
    plain_first = sorted(results, key=lambda row: len(row["environment"]))
    runs = (run for row in plain_first for run in row["peers"].values())
    return next((run["machine"] for run in runs if "machine" in run), None)


def main() -> None:
    options = _parser().parse_intermixed_args()
    rows = _select(options.rows)
    if options.list:
        print(report.table([("Name", "Row"), *((row.name, row.title) for row in rows)]))
        return
    options.library = (options.library or build_library()).resolve()
    if not options.library.is_file():
        sys.exit(f"compare: --library: {options.library} is not a file")
    peers = [name for name in PEERS if name in (options.peer or PEERS)]
    for name in peers:  # Install before any timing.
        interpreter(PEERS[name].fbgemm_version)

    together = itertools.groupby(rows, key=lambda row: row.series or row.name)
    results = [result for _, some in together for result in _run_rows([*some], peers, options)]
    summary = {"machine": _machine(results), "iters": options.iters, "seed": options.seed}
    summary["rows"] = results
    series = dict.fromkeys(row.series for row in rows if row.series)
    summary["means"] = [_mean(each, results) for each in series]
    text = json.dumps(summary, indent=2)
    print(text if options.json else report.markdown(summary))
    if options.save:
        print(text, file=options.save, flush=True)
    if failed := [row["name"] for row in results if row["failed"]]:
        sys.exit(f"compare: these rows failed, for the reasons above: {', '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
