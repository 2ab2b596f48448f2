"""Measurements as text, in 100 columns."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from math import floor, log10
from statistics import geometric_mean
from typing import Any

from .batched import FIRST
from .case import EVALUATION, OURS, Case
from .memory import MemoryUse
from .saved import Baseline, Run
from .speed import Speed
from .whole_cases import CASES as WHOLE_PROGRAMS

WIDTH = 100


def setting(run: Run) -> str:
    ours, python, *rest = (f"{name} {number}" for name, number in run.software.items())
    hardware = f"{run.hardware['processor']}; threads: {run.hardware['threads']}"
    return wrap(f"{hardware}; {ours}, {python}\n{', '.join(rest)}")


def wrap(text: str) -> str:
    lines = (textwrap.fill(line, WIDTH, subsequent_indent="  ") for line in text.splitlines())
    return "\n".join(lines)


def figure(value: float) -> str:
    """Three significant digits, or all of the whole part."""
    return f"{value:,.{max(0, 2 - floor(log10(float(f'{value:.3g}') or 1)))}f}"


def speed_report(run: Run, baseline: Baseline | None) -> str:
    """The steady times come after the first calls, where a terminal leaves them in sight."""
    results: list[Speed] = run.results
    timed = [result for result in results if not result.failure]
    # One table for each set of peers, so that none has empty columns. Those of the mean share one.
    shared = _peers_of([result for result in results if result.in_mean])
    groups = grouped(results, lambda x: (x.dtype, *(shared if x.in_mean else x.peers)))
    parts = []
    if timed:
        parts += ["FIRST CALL, seconds: it traces and compiles. Beside a peer's, its fastest mode."]
        parts += [_first_table(group) for group in groups if any(each.best for each in group)]
        parts += [_throughput_table(timed, run.hardware)]
    legend = "STEADY CALL, milliseconds. write: merely filling the result."
    if any(result.peers for result in results):
        legend += "\nratio: the peer's time over ours. Above 1 we win; * marks a loss."
    parts += [
        legend,
        *map(_steady_table, groups),
        _means(timed, "whole programs", WHOLE_PROGRAMS, "JAX"),
    ]
    parts += [_means(timed, "first derivatives", FIRST, "Dr.Jit"), _dtype_table(timed)]
    if baseline:
        parts.append(_comparison(timed, baseline, run.hardware))
    parts.append(wrap("\n".join([*_losses(timed), *_skips(results), *run.notes])))
    return "\n\n".join(filter(None, parts))


def grouped(results: Iterable[Speed], key: Callable[[Speed], Any]) -> list[list[Speed]]:
    groups: dict[Any, list[Speed]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return list(groups.values())


def _peers_of(results: Sequence[Speed]) -> list[str]:
    return [*dict.fromkeys(peer for result in results for peer in result.peers)]


def _first_table(results: Sequence[Speed]) -> str:
    peers, rows = _peers_of(results), []
    header = [results[0].dtype, "computes", OURS]
    header += [title for peer in peers for title in (peer, "mode")]
    # A later batch finds some libraries' code compiled already.
    for result, *_ in grouped((each for each in results if each.best), lambda each: each.workload):
        rows.append([result.workload, result.task, f"{result.best[OURS].first_seconds:.2f}"])
        for timing in map(result.best.get, peers):
            rows[-1] += (
                [f"{timing.first_seconds:.2f}", _brief(timing.mode)] if timing else ["-", ""]
            )
    return _align(header, rows)


def _throughput_table(results: Sequence[Speed], hardware: dict[str, Any]) -> str:
    rows = []
    for result in results:
        if result.operations and result.write_seconds and "peak" in hardware:
            cycles = result.seconds * 1e9 * hardware["gigahertz"] * hardware["threads"]
            rate = result.operations / cycles
            rows.append([result.workload, result.dtype, f"{result.batch:,}", figure(rate)])
            rows[-1] += [
                f"{rate / hardware['peak']:.0%}",
                figure(result.seconds / result.write_seconds),
            ]
    if not rows:
        return ""
    legend = (
        "THROUGHPUT, vector operations in a cycle of each thread. At "
        f"{figure(hardware['gigahertz'])} GHz, this machine's peak is {figure(hardware['peak'])}."
    )
    header = ["workload", "dtype", "batch", "operations", "of the peak", "time over write"]
    return f"{legend}\n\n{_align(header, rows)}"


def _brief(mode: str) -> str:
    return mode.replace("jac", "") if "(" in mode else mode


def _steady_table(results: Sequence[Speed]) -> str:
    peers, rows = _peers_of(results), []
    header = [results[0].dtype, "batch", OURS, "write"]
    header += [title for peer in peers for title in (peer, "ratio ")]
    for group in grouped(results, lambda result: result.in_mean and result.batch):
        rows += [[], *(_steady_row(result, peers) for result in group)]
        if peers and group[0].in_mean and len(group) > 1:
            rows.append(["geometric mean", "", "", ""])
            for peer in peers:
                ratios = [each.ratios()[peer] for each in group if peer in each.best]
                # A mean over only the rows that worked would pass for the mean over all.
                whole = len(ratios) == len(group)
                rows[-1] += ["", _ratio(geometric_mean(ratios)) if whole else "- "]
    return _align(header, rows[1:])


def _means(results: Sequence[Speed], title: str, cases: Sequence[Case], peer: str) -> str:
    """The mean over these cases, only if all were timed: a part would pass for all."""
    names, lines = {case.name for case in cases}, []
    chosen = [x for x in results if x.workload in names and peer in x.best]
    for group in grouped(chosen, lambda x: (x.dtype, x.batch if cases[0].resizable else 0)):
        if len(group) == len(names):
            batch = f", batch {group[0].batch:,}" * cases[0].resizable
            mean = figure(geometric_mean(x.ratios()[peer] for x in group))
            lines.append(
                f"The {len(names)} {title}, {group[0].dtype}{batch}: geometric mean {mean}x {peer}."
            )
    return "\n".join(lines)


def _steady_row(result: Speed, peers: Sequence[str]) -> list[str]:
    row = [result.workload, f"{result.batch:,}"]
    if result.failure:
        return [*row, "FAILED"]
    row += [_milliseconds(result.seconds), _milliseconds(result.write_seconds)]
    for peer in peers:
        if timing := result.best.get(peer):
            row += [_milliseconds(timing.steady_seconds), _ratio(result.ratios()[peer])]
        else:
            row += ["-", "- "]
    return row


def _milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else figure(1e3 * seconds)


def _ratio(ratio: float) -> str:
    return f"{figure(ratio)}x{'*' if ratio < 1 else ' '}"


def _dtype_table(results: Sequence[Speed]) -> str:
    rows = [
        [double.workload, f"{double.batch:,}", *_change(double.seconds, single.seconds)]
        for double, *rest in grouped(results, lambda result: (result.workload, result.batch))
        for single in rest
    ]
    table = _align(["workload", "batch", "float64", "float32", "speed-up "], rows)
    return f"FLOAT32, our milliseconds.\n\n{table}" if rows else ""


def _change(before: float | None, after: float) -> list[str]:
    return [_milliseconds(before), _milliseconds(after), _ratio(before / after) if before else "- "]


def _comparison(results: Sequence[Speed], baseline: Baseline, hardware: dict[str, Any]) -> str:
    lines = [f"COMPARED with {baseline.path}, our milliseconds. A dash: it has no such result."]
    lines += [
        f"The saved run differs in {name}: {baseline.hardware.get(name)}, against {hardware[name]}."
        for name in ("processor", "threads")
        if baseline.hardware.get(name) != hardware[name]
    ]
    rows = []
    for result in results:
        before = baseline.seconds.get((result.workload, result.dtype, result.batch))
        rows.append(
            [result.workload, result.dtype, f"{result.batch:,}", *_change(before, result.seconds)]
        )
    table = _align(["workload", "dtype", "batch", "saved", "now", "speed-up "], rows)
    return wrap("\n".join(lines)) + f"\n\n{table}"


def _losses(results: Sequence[Speed]) -> list[str]:
    return [
        f"{'Cost' if peer == EVALUATION else 'Loss'}: "
        f"{result.workload} ({result.dtype}, batch {result.batch:,}) takes "
        f"{figure(1 / ratio)} times as long as {peer}."
        for result in results
        for peer, ratio in result.ratios().items()
        if ratio < 1
    ]


def _skips(results: Sequence[Speed]) -> list[str]:
    workloads: dict[tuple[str, str], dict[str, None]] = {}
    for result in results:
        for skip in result.skipped.items():
            workloads.setdefault(skip, {})[result.workload] = None
    return [
        f"{peer} was skipped on {', '.join(names)}: {reason}."
        for (peer, reason), names in workloads.items()
    ]


def memory_table(results: Sequence[MemoryUse]) -> str:
    header = ["workload", "computes", "dtype", "batch", "input + output MB", "peak MB", "ratio"]
    legend = "peak: resident memory of a fresh process, over its level after a warm-up."
    return f"{_align(header, [_memory_row(result) for result in results])}\n\n{legend}"


def _memory_row(result: MemoryUse) -> list[str]:
    label = [result.workload, result.task, result.dtype, f"{result.batch:,}"]
    if result.failure:
        return [*label, "FAILED"]
    data, peak = result.data_bytes, result.peak_bytes
    ratio = f"{peak / data:.3f}" if data >= 1e5 else "-"  # memory comes in pages
    return [*label, f"{data / 1e6:.1f}", f"{peak / 1e6:.1f}", ratio]


def _align(header: list[str], rows: list[list[str]]) -> str:
    table = [row + [""] * (len(header) - len(row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    gap = "  " if sum(widths) + 2 * (len(widths) - 1) <= WIDTH else " "
    line = gap.join(
        f"{{:{'<' if title in (header[0], 'computes', 'mode') else '>'}{width}}}"
        for title, width in zip(header, widths, strict=True)
    )
    return "\n".join(line.format(*row).rstrip() for row in table)
