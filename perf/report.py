"""Measurements as text."""

from collections.abc import Sequence
from statistics import geometric_mean

from .case import OURS
from .memory import Memory
from .speed import Speed

_LEFT_ALIGNED = ("workload", "computes", "best mode")


def speed_tables(results: Sequence[Speed]) -> str:
    """One table for each set of peers, so that none has empty columns."""
    groups: dict[tuple[str, ...], list[Speed]] = {}
    for result in results:
        groups.setdefault(result.peers, []).append(result)
    legend = (
        "first call: traces and compiles; the first workload's also starts the compiler.\n"
        "steady: median time of a call, with the allocation of its result."
    )
    if any(groups):
        legend += "\nratio: the peer's steady time in its best mode over ours; above 1, we win."
    return "\n\n".join([*(_speed_table(group, peers) for peers, group in groups.items()), legend])


def _speed_table(results: Sequence[Speed], peers: Sequence[str]) -> str:
    header = ["workload", "computes", "batch", "first call s", "steady ms"]
    for peer in peers:
        header += [f"{peer} first s", f"{peer} ms", "ratio", "best mode"]
    counted = [result for result in results if result.case.in_mean]
    apart = [result for result in results if not result.case.in_mean]
    rows = [_speed_row(result, peers) for result in counted]
    if peers and len(counted) > 1:
        rows.append(_mean_row(counted, peers))
    if counted and apart:
        rows.append([])
    rows += [_speed_row(result, peers) for result in apart]
    return _align(header, rows)


def memory_table(results: Sequence[Memory]) -> str:
    header = ["workload", "computes", "batch", "input + output MB", "peak MB", "ratio"]
    legend = "peak: resident memory of a fresh process, over its level after a small warm-up call."
    return f"{_align(header, [_memory_row(result) for result in results])}\n\n{legend}"


def _label(result: Speed | Memory) -> list[str]:
    return [result.case.name, result.case.task, f"{result.batch:,}"]


def _speed_row(result: Speed, peers: Sequence[str]) -> list[str]:
    if result.failure:
        return [*_label(result), "FAILED"]
    row = _label(result)
    for library in (OURS, *peers):
        timing = result.best[library]
        row += [f"{timing.first_seconds:.2f}", f"{1e3 * timing.steady_seconds:.3f}"]
        if library != OURS:
            row += [f"{result.ratio(library):.2f}x", timing.mode]
    return row


def _mean_row(results: Sequence[Speed], peers: Sequence[str]) -> list[str]:
    row = ["geometric mean", "", "", "", ""]
    for peer in peers:
        ratios = [result.ratio(peer) for result in results if peer in result.best]
        # A mean over only the rows that worked would pass for the mean over all.
        mean = f"{geometric_mean(ratios):.2f}x" if len(ratios) == len(results) else "-"
        row += ["", "", mean, ""]
    return row


def _memory_row(result: Memory) -> list[str]:
    if result.failure:
        return [*_label(result), "FAILED"]
    data, peak = result.data_bytes, result.peak_bytes
    return [*_label(result), f"{data / 1e6:.1f}", f"{peak / 1e6:.1f}", f"{peak / data:.3f}"]


def _align(header: list[str], rows: list[list[str]]) -> str:
    table = [row + [""] * (len(header) - len(row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    line = "  ".join(
        f"{{:{'<' if title in _LEFT_ALIGNED else '>'}{width}}}"
        for title, width in zip(header, widths, strict=True)
    )
    return "\n".join(line.format(*row).rstrip() for row in table)
