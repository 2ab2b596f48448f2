"""The wheel holds the whole tree and works outside the checkout. Nothing is downloaded."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import Distribution
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = {"autodiff": "autodiff", "kernels_numba": "kernels_numba", "autodiff_perf": "perf"}


def run_python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_under(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {
        path.as_posix()
        for path in paths
        if "__pycache__" not in path.parts and not path.name.startswith(".")
    }


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The unpacked wheel. It is built from a copy, where no earlier build can fill a gap."""
    source, unpacked = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("wheel")
    for folder in FOLDERS.values():
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ["setup.cfg", "pyproject.toml", "README.md"]:
        shutil.copy(ROOT / name, source)
    # With no target named, the wheel is built from the source distribution, which tests both.
    run_python("-m", "build", "--no-isolation", cwd=source)
    (built,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(built) as archive:
        archive.extractall(unpacked)
    return unpacked


@pytest.fixture(scope="module")
def distribution(wheel):
    (folder,) = wheel.glob("*.dist-info")
    return Distribution.at(folder)


def test_the_wheel_holds_every_file_and_no_other(wheel):
    assert {path.name for path in wheel.iterdir() if path.suffix != ".dist-info"} == set(FOLDERS)
    for package, folder in FOLDERS.items():
        shipped = files_under(wheel / package)
        assert shipped == files_under(ROOT / folder), "list each subpackage in setup.cfg"
        assert "py.typed" in shipped


def test_only_numba_and_numpy_are_required(distribution):
    required = [line for line in distribution.requires if "extra ==" not in line]
    assert {re.match(r"[\w-]+", line)[0] for line in required} == {"numba", "numpy"}
    assert distribution.name == "numba-autodiff"


def test_the_command_runs_from_the_wheel_with_no_extras(wheel, distribution, tmp_path):
    command = distribution.entry_points["autodiff-perf"]
    program = f"""
import sys
sys.modules.update(jax=None, scipy=None, torch=None, casadi=None, drjit=None)
import autodiff, autodiff_perf, kernels_numba
for package in autodiff, autodiff_perf, kernels_numba:
    assert package.__file__.startswith({str(wheel)!r}), package
from {command.module} import {command.attr} as main
sys.exit(main(["rosenbrock", "--batch", "13"]))
"""
    output = run_python("-c", program, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(wheel)})
    assert "rosenbrock" in output
    assert "pip install jax" in output
