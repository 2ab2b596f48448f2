"""SciPy reads SCIPY_ARRAY_API when it is imported, so its calls run in a process of their own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from scipy_calls import ALWAYS_COMPILED

NEED_PLAIN_ARRAYS = """integrate.simpson signal.detrend signal.lfilter fft.dct
ndimage.gaussian_filter interpolate.CubicSpline linalg.expm spatial.distance.cdist stats.f_oneway"""
SEARCHES = "elementwise.find_root special.stdtrit"


def test_each_call_is_right_or_says_why_not():
    environment = os.environ | {"SCIPY_ARRAY_API": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, str(Path(__file__).parents[1] / "scipy_calls.py")]
    verdicts = json.loads(subprocess.check_output(command, env=environment))
    assert len(verdicts) > 70
    for call, verdict in verdicts.items():
        name = call.partition("(")[0]
        if name in SEARCHES.split():
            assert "searches in steps" in verdict, call
        elif name in NEED_PLAIN_ARRAYS.split():  # a later SciPy may have converted it
            assert verdict == "right" or "works on plain arrays only" in verdict, call
        else:
            assert verdict == ("compiled" if call in ALWAYS_COMPILED else "right"), call
