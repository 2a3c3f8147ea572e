"""Results as text. The table is Markdown, padded so that it also reads well in a terminal."""

from collections.abc import Sequence

from comparison.method import Json


def table(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    ruled = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in ruled)


def spread(summary: Json, digits: int = 2) -> str:
    while 0 < summary["median"] < 10.0 ** (1 - digits):  # Keep two digits of a tiny time.
        digits += 1
    median, low, high = (f"{summary[key]:.{digits}f}" for key in ("median", "p25", "p75"))
    return f"{median} ({low}-{high})"


def _verdict(row: Json) -> str:
    if row["floor"] is None:
        return ""
    if row["goal"] is not None and row["ratio"] >= row["goal"]:
        return "goal met"
    return "floor met" if row["ratio"] >= row["floor"] else "BELOW FLOOR"


def _scratch(run: Json) -> str:
    if "scratch_bytes" not in run:
        return ""
    used, limit = (run[key] / run["lookups"] for key in ("scratch_bytes", "scratch_limit_bytes"))
    return f"{used:.1f} of {limit:.0f}"


_COLUMNS = (
    *("Row", "Tote, ms", "Fastest peer", "Peer, ms", "Ratio"),
    *("Floor", "Goal", "Verdict", "Scratch, B/lookup"),
)


def _cells(row: Json) -> list[str]:
    if row["fastest"] is None:
        return [row["title"], "FAILED" if row["failed"] else "not run", *[""] * (len(_COLUMNS) - 2)]
    best = row["peers"][row["fastest"]]
    return [
        row["title"],
        spread(best["tote_ms"]),
        row["fastest"],
        spread(best["peer_ms"]),
        spread(best["ratio"]),
        *("" if row[key] is None else f"{row[key]:g}" for key in ("floor", "goal")),
        _verdict(row),
        _scratch(best),
    ]


def progress(run: Json) -> str:
    """One line for a row's run against one peer."""
    if "failed" in run:
        return f"FAILED: {run['failed']}"
    if "skipped" in run:
        return f"not run: {run['skipped']}"
    return (
        f"{spread(run['peer_ms'])} ms with {run['setting']}, Tote {spread(run['tote_ms'])} ms, "
        f"ratio {run['ratio']['median']:.2f}; agreed on {run['checked']}"
    )


def _mean(mean: Json) -> str:
    line = f"- {mean['title']}: the geometric mean of {mean['rows']} ratios is {mean['ratio']:.2f}"
    if mean["rows"] < mean["all_rows"]:
        return f"{line}; the goal is for all {mean['all_rows']}."
    verdict = "met" if mean["ratio"] >= mean["goal"] else "not met"
    return f"{line}; the goal of {mean['goal']:g} is {verdict}."


def markdown(report: Json) -> str:
    notes = [_mean(mean) for mean in report["means"] if mean["ratio"]]
    notes += dict.fromkeys(
        f"- {row['series'] or row['title']}: not run against {peer}: {run['skipped']}."
        for row in report["rows"]
        for peer, run in row["peers"].items()
        if "skipped" in run
    )
    heading = f"Median (quartiles) of {report['iters']} samples at most. A ratio is peer over Tote."
    if machine := report["machine"]:
        heading = (
            f"Tote {machine['tote']} on {machine['device']}, {machine['isa']}, "
            f"threads: {machine['threads']}, "
            f"last-level cache: {machine['cache_bytes'] / 2**20:.0f} MiB.\n{heading}"
        )
    parts = [heading, table([_COLUMNS, *map(_cells, report["rows"])]), "\n".join(notes)]
    return "\n\n".join(filter(None, parts))
