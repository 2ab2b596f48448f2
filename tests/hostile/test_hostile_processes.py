"""Pools of processes, forks and Ctrl-C. A hang is ended by a watchdog, and fails the test."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import autodiff

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@contextlib.contextmanager
def running(case):
    command = [sys.executable, Path(__file__).with_name("process_cases.py"), case]
    environment = os.environ | {"PYTHONPATH": str(Path(autodiff.__file__).parents[1])}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        try:
            yield process
            assert process.wait() == 0
        finally:
            watchdog.cancel()
            process.kill()


def test_children_and_parent_all_work():
    with running("children") as process:
        assert process.wait() == 0


@posix
def test_ctrl_c_ends_endless_work_and_leaves_the_library_usable():
    with running("interruptions") as process:
        for job in ["quick tiles", "slow tiles", "scan", "nested scans"]:
            assert process.stdout.readline() == "running\n"
            time.sleep(0.2)
            sent = time.time()
            process.send_signal(signal.SIGINT)
            name, _, answered = process.stdout.readline().rpartition(" ")
            assert name == job
            print(f"{job}: answered in {1000 * (float(answered) - sent):.1f} ms")
