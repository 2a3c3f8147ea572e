"""Formats results as Markdown tables, padded so that they also read well in a terminal."""

from collections.abc import Mapping, Sequence

from comparison.method import Json
from comparison.rows import GROUPS


def table(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    ruled = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in ruled)


def spread(summary: Json, digits: int = 2) -> str:
    while 0 < summary["median"] < 10.0 ** (1 - digits):  # Keep two digits of a tiny time.
        digits += 1
    median, low, high = (f"{summary[key]:.{digits}f}" for key in ("median", "p25", "p75"))
    return f"{median} ({low}-{high})"


def progress(run: Json) -> str:
    """Returns one line for a row's run against one peer."""
    if "failed" in run:
        return f"FAILED: {run['failed']}"
    if "skipped" in run:
        return f"not run: {run['skipped']}"
    if "dropped" in run:
        time = f"{spread(run['peer_ms'])} ms; " if "peer_ms" in run else ""
        return f"{time}dropped, as another peer is faster"
    limit = f", limit {spread(run['limit_ms'])} ms" if "limit_ms" in run else ""
    return (
        f"{spread(run['peer_ms'])} ms with {run['setting']}, Tote {spread(run['tote_ms'])} ms"
        f"{limit}, ratio {run['ratio']['median']:.2f}; agreed on {run['checked']}"
    )


def figure(value: float) -> str:
    """Formats a number to three digits."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def heading(machine: Json | None) -> str:
    if not machine:
        return ""
    return (
        f"Tote {machine['tote']} on {machine['device']}, {machine['isa']}, "
        f"threads: {machine['threads']}, "
        f"last-level cache: {machine['cache_bytes'] / 2**20:.0f} MiB."
    )


def _ratio(row: Json, quartiles: bool = False) -> str:
    if row["fastest"] is None:
        return "FAILED" if row["failed"] else "not run"
    ratio = row["peers"][row["fastest"]]["ratio"]
    return spread(ratio) if quartiles else f"{ratio['median']:.2f}"


def _times(row: Json) -> dict[str, str]:
    if row["fastest"] is None:
        return {}
    best = row["peers"][row["fastest"]]
    return {
        "Tote, ms": figure(best["tote_ms"]["median"]),
        "Fastest peer": row["fastest"],
        "Its ms": figure(best["peer_ms"]["median"]),
        "Of limit": "" if row["limit_share"] is None else f"{row['limit_share']:.0%}",
        "Scratch": f"{best['scratch_bytes'] / best['lookups']:.0f}"
        if "scratch_bytes" in best
        else "",
    }


def _rates(rows: Sequence[Json]) -> dict[str, str]:
    """Returns the samples a second of each side that has trained a whole model."""
    cells: dict[str, str] = {}
    for row in rows:
        runs = {name: run for name, run in row["peers"].items() if "trained_samples" in run}
        times = [(_RATES[name], run, "peer_ms") for name, run in runs.items()]
        if best := runs.get(row["fastest"]):
            times += [(_RATES[row["layer"]], best, "tote_ms"), (_RATES["limit"], best, "limit_ms")]
        for side, run, key in times:
            if key in run and side not in cells:
                cells[side] = figure(1000 * run["trained_samples"] / run[key]["median"])
    return cells


def _line(rows: Sequence[Json]) -> dict[str, str]:
    """Returns the cells for the rows of one title. The times are those of the first."""
    if rates := _rates(rows):
        return {"Row": rows[0]["title"], **rates, "Ratio": _ratio(rows[0], quartiles=True)}
    cells = {"Row": rows[0]["title"], **_times(rows[0])}
    if static := rows[0]["peers"].get("static", {}).get("ratio"):
        over = {"median": 1 / static["median"], "p25": 1 / static["p75"], "p75": 1 / static["p25"]}
        extra = rows[0]["peers"]["static"]["extra_bytes_a_row"]
        return cells | {"Over static": spread(over), "Extra bytes a row": f"{extra:.1f}"}
    return cells | {_LAYERS[row["layer"]]: _ratio(row, row is rows[0]) for row in rows}


_LAYERS = {
    "c": "C API",
    "torch": "`tote.torch`",
    "compat": "`tote.compat`",
    "optim": "`step()`",
    "clipped": "Scaled, clipped",
}
_RATES = {
    "pytorch": "PyTorch",
    "fbgemm-1.9": "TorchRec on FBGEMM",
    "compat": "TorchRec on Tote",
    "torch": "On `tote.torch`",
    "limit": "Dense layers alone",
}
_COLUMNS: tuple[str, ...] = (
    "Row",
    *_RATES.values(),
    "Ratio",
    "Tote, ms",
    "Fastest peer",
    "Its ms",
    "Of limit",
    *_LAYERS.values(),
    "Scratch",
)
_COLUMNS += ("Over static", "Extra bytes a row")
_LEGEND = (
    "A ratio is the fastest peer's time over Tote's: the median, and the quartiles. "
    "Scratch is in bytes a lookup."
)


def _group(title: str, rows: Sequence[Json]) -> str:
    titles = dict.fromkeys(row["title"] for row in rows)
    lines = [_line([row for row in rows if row["title"] == each]) for each in titles]
    columns = [name for name in _COLUMNS if any(line.get(name) for line in lines)]
    cells = [[line.get(name, "") for name in columns] for line in lines]
    return f"## {title}\n\n{table([columns, *cells])}"


def _over_fused(rows: Sequence[Json]) -> list[str]:
    """Returns a line for each row that steps an optimizer, with its time over the fused step's."""
    fused = {row["title"]: row["ratio"] for row in rows if row["layer"] == "torch"}
    return [
        f"- {row['title']}: {_LAYERS[row['layer']]} takes "
        f"{fused[row['title']] / row['ratio']:.2f} times the fused step."
        for row in rows
        if row["layer"] in ("optim", "clipped") and row["ratio"] and fused.get(row["title"])
    ]


def grouped(summary: Json) -> Mapping[str, Sequence[Json]]:
    """Returns the rows of each group that has any."""
    rows = {row["name"]: row for row in summary["rows"]}
    groups = {g: [rows[row.name] for row in own if row.name in rows] for g, own in GROUPS.items()}
    return {title: own for title, own in groups.items() if own}


def markdown(summary: Json) -> str:
    line = "- {title}: the geometric mean of {row_count} ratios is {ratio:.2f}."
    notes = [line.format_map(mean) for mean in summary["means"] if mean["ratio"]]
    notes += _over_fused(summary["rows"])
    notes += dict.fromkeys(
        f"- {row['series'] or row['title']}: not run against {peer}: {run['skipped']}."
        for row in summary["rows"]
        for peer, run in row["peers"].items()
        if "skipped" in run
    )
    tables = [_group(*group) for group in grouped(summary).items()]
    return "\n\n".join(
        filter(None, [heading(summary["machine"]), _LEGEND, *tables, "\n".join(notes)])
    )
