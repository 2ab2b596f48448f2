"""The command line of `autodiff-perf`."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from . import machine


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _make_parser()
    options = parser.parse_intermixed_args(arguments)
    cores = machine.count_cores()
    options.threads = threads = options.threads or cores
    if threads > cores:
        parser.error(f"--threads is {threads}, but the most that this process can run is {cores}")
    if options.memory and not machine.STATUS.exists():
        parser.error(f"--memory needs Linux, because it reads {machine.STATUS}")
    for flag in ("peers", "compare", "plot"):
        if options.memory and getattr(options, flag):
            parser.error(f"--{flag} applies to times; leave out it or --memory")
    os.environ["AUTODIFF_CACHE"] = "off"  # so that first calls are cold
    # By default an OpenMP thread spins for milliseconds, even on the core that the thread it awaits
    # needs. That made PyTorch and CasADi look up to a hundred times slower than they are.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    machine.limit_threads(threads)

    # Only now, since NumPy's BLAS counts the cores when it is imported.
    from . import run
    from .case import UsageError

    if options.list:
        print(*run.CASES, sep="\n")
        return 0
    try:
        benchmark = run.Benchmark(options)
    except UsageError as error:
        parser.error(str(error))
    return benchmark.run(sys.argv[1:] if arguments is None else arguments)


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="autodiff-perf",
        usage="%(prog)s [options] [WORKLOAD ...]",
        description="Check and time derivatives, beside JAX, PyTorch, CasADi and Dr.Jit.",
        epilog="The exit status is 1 if any result is wrong or a file could not be written.",
        allow_abbrev=False,  # or a new flag would break scripts that abbreviate an old one
    )
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help="a name from --list, a group (small, first, networks, programs, whole, growth, eager, "
        "lazy, linalg, hencky, complex, numba, loops, iterations, to_numba, sparse, solve, "
        "startup, all), or your own file.py:function "
        "(default: small networks programs)",
    )
    add("--list", action="store_true", help="name the workloads and exit")
    add(
        "--batch",
        type=_positive_integers,
        action="extend",
        metavar="N[,N...]",
        help="samples per call, except in workloads of fixed size "
        "(default: the workload's own, or 1,000,000 with --memory)",
    )
    add(
        "--dtype",
        choices=["float64", "float32", "both"],
        default="float64",
        help="default: float64",
    )
    add(
        "--threads",
        type=_positive_integer,
        metavar="N",
        help="threads for every library alike (default: one per core)",
    )
    add(
        "--peers",
        type=lambda text: [name.strip() for name in text.lower().split(",")],
        action="extend",
        metavar="NAME[,NAME...]",
        help="any of jax, torch, casadi and drjit, or none (default: all that are installed)",
    )
    add(
        "--memory",
        action="store_true",
        help="measure peak memory instead of time, in a fresh process per workload",
    )

    add = parser.add_argument_group("files").add_argument
    add("--json", type=_path, metavar="FILE", help="save the results, hardware and software")
    add("--compare", type=_path, metavar="FILE", help="compare our times with a saved run's")
    add("--plot", type=_path, metavar="FILE", help="draw ratios and scaling: .png, .svg or .pdf")

    add = parser.add_argument_group(
        "your own function", "It takes one sample, as f(x), or as f(xp, x) to run on the peers too."
    ).add_argument
    add("--shape", type=_shape, metavar="N[,N...]", help="of one sample; () for a scalar")
    add(
        "--derivative",
        choices=["gradient", "jacobian", "hessian"],
        help="default: the Hessian of a scalar, or else the Jacobian",
    )
    add(
        "--range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="of a sample's entries (default: 0.1 1)",
    )
    return parser


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _positive_integer(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"got {text!r}; pass a whole number, 1 or more")
    return int(text)


def _positive_integers(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if any(part.startswith("0") for part in parts[1:]):
        raise argparse.ArgumentTypeError(
            f"got {text!r}; a comma separates numbers of 1 or more, so write a thousand as 1_000"
        )
    return [_positive_integer(part) for part in parts]


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.strip("(), ").replace("x", ",")
    return tuple(_positive_integers(sizes)) if sizes else ()
