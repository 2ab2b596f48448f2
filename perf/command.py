"""The command line of `autodiff-perf`."""

import argparse
from collections.abc import Sequence

from . import machine


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _make_parser()
    options = parser.parse_intermixed_args(arguments)
    cores = machine.count_cores()
    threads = options.threads or cores
    if threads > cores:
        parser.error(f"--threads is {threads}, but the most that this process can run is {cores}")
    if options.memory and not machine.STATUS.exists():
        parser.error(f"--memory needs Linux, because it reads {machine.STATUS}")
    machine.limit_threads(threads)

    from . import run  # only now, since NumPy's BLAS counts the cores when it is imported

    if options.list:
        print(*run.CASES, sep="\n")
        return 0
    for name in options.workloads:
        if name not in run.CASES:
            parser.error(f"no workload is named {name!r}; choose from {', '.join(run.CASES)}")
    cases = [run.CASES[name] for name in dict.fromkeys(options.workloads or run.CASES)]
    return (run.run_memory if options.memory else run.run_speed)(cases, options.batch, threads)


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="autodiff-perf",
        description="Check and time derivatives, beside JAX and PyTorch if they are installed.",
        epilog="The exit status is 1 if any result is wrong.",
        allow_abbrev=False,  # or a new flag would break scripts that abbreviate an old one
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: all of them")
    parser.add_argument("--list", action="store_true", help="name the workloads and exit")
    parser.add_argument(
        "--batch",
        type=_positive_integer,
        metavar="N",
        help="samples per call, except in small_operations "
        "(default: the workload's own, or 1,000,000 with --memory)",
    )
    parser.add_argument(
        "--threads",
        type=_positive_integer,
        metavar="N",
        help="threads for every library alike (default: one per core)",
    )
    parser.add_argument(
        "--memory",
        action="store_true",
        help="measure peak memory instead of time, in a fresh process per workload",
    )
    return parser


def _positive_integer(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"got {text!r}; pass a whole number, 1 or more")
    return int(text)
