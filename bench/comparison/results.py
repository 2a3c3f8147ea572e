"""Builds the JSON of a comparison: each row's fastest peer, and each series' geometric mean."""

import math
import statistics
from collections.abc import Mapping, Sequence

from comparison.method import Json
from comparison.row import Row


def rank(run: Json) -> float:
    """Ranks a peer by its ratio and not its time, since the machine's speed drifts."""
    if "failed" in run:
        return 0  # A failure comes first, so that no other variant hides it.
    return float(run["ratio"]["median"]) if "ratio" in run else math.inf


def of_row(row: Row, runs: Mapping[str, Json]) -> Json:
    failed = any("failed" in run for run in runs.values())
    timed = [name for name, run in runs.items() if "ratio" in run and not failed]
    fastest = min(timed, key=lambda name: rank(runs[name]), default=None)
    best = runs[fastest] if fastest else {}
    return {
        "name": row.name,
        "title": row.title,
        "layer": row.layer,
        "environment": dict(row.environment),
        "series": row.series,
        "failed": failed,
        "fastest": fastest,
        **{key: best.get(key, {}).get("median") for key in ("ratio", "limit_share")},
        "peers": dict(runs),
    }


def _mean(series: str, rows: Sequence[Json]) -> Json:
    """Gives a series a ratio only if every row that was asked for has one."""
    ratios = [row["ratio"] for row in rows if row["series"] == series]
    mean = statistics.geometric_mean(ratios) if all(ratios) else None
    return {"title": series, "row_count": len(ratios), "ratio": mean}


def _machine(rows: Sequence[Json]) -> Json | None:
    """Describes the machine as the least restricted row saw it."""
    runs = [(row, run) for row in rows for run in row["peers"].values() if "machine" in run]
    runs.sort(key=lambda pair: (len(pair[0]["environment"]), -pair[1]["machine"]["threads"]))
    return runs[0][1]["machine"] if runs else None


def summarize(rows: Sequence[Json]) -> Json:
    series = dict.fromkeys(row["series"] for row in rows if row["series"])
    return {"machine": _machine(rows), "rows": rows, "means": [_mean(s, rows) for s in series]}
