"""One figure: the ratios to each peer and, for several batches, how our time scales."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from .case import UsageError
from .report import figure as digits
from .report import grouped, setting
from .saved import Run, check_writable
from .speed import Speed

_FORMATS = (".png", ".svg", ".pdf")
_COLOURS = {
    "JAX": "#0072b2",
    "PyTorch": "#e69f00",
    "CasADi": "#009e73",
    "Numba": "#cc79a7",
    "Dr.Jit": "#d55e00",
}


def check_ready(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"--plot got {path}; end the name in one of {', '.join(_FORMATS)}")
    try:
        import_module("matplotlib.figure")
    except ImportError:
        raise UsageError(
            "--plot needs matplotlib: pip install matplotlib, or in a clone pip install '.[plot]'"
        ) from None
    check_writable("--plot", path)


def draw(run: Run) -> Any:
    from matplotlib.figure import Figure

    timed = [result for result in run.results if not result.failure]
    both = len({result.dtype for result in timed}) > 1
    timed.sort(key=lambda result: result.dtype, reverse=True)
    series = {
        f"{each[0].workload}, {each[0].dtype}" if both else each[0].workload: each
        for each in grouped(timed, lambda result: (result.workload, result.dtype))
    }
    largest = {label: max(each, key=lambda result: result.batch) for label, each in series.items()}
    compared = {label: result for label, result in largest.items() if result.ratios()}
    scaled = {label: results for label, results in series.items() if len(results) > 1}
    panels: list[Any] = [(_draw_ratios, compared)] if compared else []
    if scaled or not panels:
        panels.append((_draw_scaling, scaled or series))
    bars = sum(len(result.ratios()) + 1 for result in compared.values())
    figure = Figure((max(8, 7 * len(panels)), max(4.5, 1.6 + 0.14 * bars)), layout="constrained")
    figure.suptitle(setting(run), fontsize=9)
    for number, (panel, data) in enumerate(panels, 1):
        panel(figure.add_subplot(1, len(panels), number), data)
    return figure


def _draw_ratios(axes: Any, results: dict[str, Speed]) -> None:
    ticks, place, bars = [], 0, {}
    for result in results.values():
        ticks.append(place + (len(result.ratios()) - 1) / 2)
        for peer, ratio in result.ratios().items():
            colour = _COLOURS.get(peer, "grey")
            bars[peer] = axes.barh(place, ratio - 1, 0.9, left=1, color=colour)
            text = f" {digits(ratio)}x" + " (loss)" * (ratio < 1)
            ink = "firebrick" if ratio < 1 else "black"
            axes.text(max(1, ratio), place, text, va="center", fontsize=8, color=ink)
            place += 1
        place += 1
    ratios = [ratio for result in results.values() for ratio in result.ratios().values()]
    axes.set(
        xscale="log", xlim=(min(1, *ratios) / 1.5, max(1, *ratios) * 2.5), ylim=(place - 1, -1)
    )
    axes.set_yticks(ticks, [f"{label} ({each.batch:,})" for label, each in results.items()])
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("the peer's time in its best mode over ours; right of 1, we win")
    axes.legend(
        bars.values(), bars, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, frameon=False
    )


def _draw_scaling(axes: Any, series: dict[str, Sequence[Speed]]) -> None:
    workloads = list(dict.fromkeys(results[0].workload for results in series.values()))
    for label, results in series.items():
        points = sorted((each.batch, 1e9 * each.seconds / each.batch) for each in results)
        number = workloads.index(results[0].workload)
        style = "os"[number // 10 % 2] + ("--" if results[0].dtype == "float32" else "-")
        axes.plot(*zip(*points, strict=True), style, color=f"C{number}", markersize=4, label=label)
    axes.set(xscale="log", yscale="log", xlabel="batch", ylabel="our nanoseconds per sample")
    axes.set_title("Scaling (time in proportion to the batch would be level)", fontsize=10)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.get_major_locator().set_params(subs=(1, 2, 5))
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.tick_params(which="minor", labelleft=False, labelbottom=False)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8, handlelength=4, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
