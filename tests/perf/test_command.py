"""The whole command, on made-up libraries and a made-up clock."""

import json
import os
import re
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from autodiff_perf import machine, peers, plot, run, speed, timing
from autodiff_perf.case import OURS, Contender, SkippedError
from autodiff_perf.checks import check_agreement
from autodiff_perf.command import main


class Clock:
    def __init__(self):
        self.now = 0.0
        self.events = []

    def advance(self, event, seconds):
        self.now += seconds
        if self.events[-1:] != [event]:
            self.events.append(event)


@dataclass
class Doubling:
    name: str
    clock: Clock
    peer_seconds: float
    in_mean: bool = True
    wrong_mode: str = ""
    task = "double"
    default_batch = 5
    resizable = True
    peer = "Rival"

    def inputs(self, batch):
        return (np.ones(batch),)

    def contenders(self, library, dtype):
        if library == self.peer and self.peer_seconds is None:
            raise SkippedError("it is too large")
        if library == OURS:
            return [self.contender("fused", 0.001)]
        if library != self.peer:
            return []
        return [self.contender("slow", 1.0), self.contender("quick", self.peer_seconds)]

    def contender(self, mode, seconds):
        delays = iter([3.0, 0.0, 0.0, 0.0, 9.0])  # compiling, then a hiccup that a median ignores

        def function(x):
            self.clock.advance(mode, seconds * x.itemsize / 8 + next(delays, 0.0))
            return 2 * x + (mode == self.wrong_mode)

        return Contender(mode, function)

    def check(self, inputs, result):
        check_agreement(result, 2 * inputs[0], "the definition")


@pytest.fixture(autouse=True)
def bench(monkeypatch, tmp_path):
    clock, limits = Clock(), []
    cases = [
        Doubling("first", clock, 0.002),
        Doubling("large", clock, 0.0005, in_mean=False),
        Doubling("second", clock, 0.008),
    ]
    rival = peers.Peer("Rival", lambda: SimpleNamespace(__version__="1.0"), "rival", "extra")
    monkeypatch.setattr(timing, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(timing, "sleep", lambda seconds: clock.advance("pause", seconds))
    monkeypatch.setattr(machine, "limit_threads", limits.append)
    monkeypatch.setattr(machine, "count_cores", lambda: 4)
    monkeypatch.setattr(machine, "start_compiler", lambda: None)
    monkeypatch.setattr(speed, "writer", lambda size: lambda: clock.advance("write", 0.00025))
    monkeypatch.setenv("AUTODIFF_CACHE", "somewhere")
    monkeypatch.setenv("GOMP_SPINCOUNT", "3000")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(peers, "PEERS", [rival])
    monkeypatch.setattr(run, "GROUPS", {"pair": cases[:2], "default": cases})
    monkeypatch.setattr(run, "CASES", {case.name: case for case in cases})
    return SimpleNamespace(clock=clock, limits=limits)


def table(output, title="STEADY"):
    """The rows under the rule that follows a title, with single spaces and no empty ones."""
    rows = output.split(title)[1].split("--\n", 1)[1]
    rows = re.split(r"\n\n?[A-Z]", rows)[0]
    return [" ".join(row.split()) for row in rows.splitlines() if row]


def test_the_table_shows_first_calls_best_modes_and_the_mean(capsys):
    assert main([]) == 0
    output, progress = capsys.readouterr()
    assert table(output) == [
        "first 5 1.00 0.250 2.00 2.00x",
        "second 5 1.00 0.250 8.00 8.00x",
        "geometric mean 4.00x",
        "large 5 1.00 0.250 0.500 0.500x*",
    ]
    assert table(output, "FIRST")[2] == "second double 3.00 3.01 quick"
    assert "Loss: large (float64, batch 5) takes 2.00 times as long as Rival." in output
    assert "2/3 large, float64, batch 5" in progress
    assert os.environ["AUTODIFF_CACHE"] == "off"


def test_a_peer_that_takes_only_some_of_the_mean_does_not_split_it(bench, capsys):
    run.CASES["second"].peer = "Nobody"
    assert main([]) == 0
    assert table(capsys.readouterr().out)[:3] == [
        "first 5 1.00 0.250 2.00 2.00x",
        "second 5 1.00 0.250 - -",
        "geometric mean -",
    ]


def test_contenders_take_turns_with_a_pause_between_and_a_slow_mode_is_dropped(bench):
    main(["first"])
    one_round = ["pause", "fused", "pause", "quick", "pause", "write"]
    first_calls, trials = ["fused", "slow", "quick"], ["slow", "quick"]
    assert bench.clock.events == first_calls + trials + one_round * timing.ROUNDS


def test_a_quick_call_is_repeated_between_readings_of_the_clock(bench, monkeypatch):
    def costly_clock():
        bench.clock.now += 1e-6
        return bench.clock.now

    monkeypatch.setattr(timing, "perf_counter", costly_clock)
    seconds = timing.time_steady({"quick": lambda: bench.clock.advance("call", 1e-6)})
    assert seconds["quick"] == pytest.approx(1e-6, rel=0.01)


def test_flags_choose_workloads_batch_and_threads(bench, capsys):
    assert main(["second", "--batch", "1_200", "large", "--threads", "3"]) == 0
    rows = [row.split()[:2] for row in table(capsys.readouterr().out) if row]
    assert rows == [["second", "1,200"], ["large", "1,200"]]
    assert bench.limits == [3]


def test_a_case_of_fixed_size_keeps_it(capsys):
    run.CASES["first"].resizable = False
    assert main(["first", "second", "--batch", "7"]) == 0
    assert [row.split()[1] for row in table(capsys.readouterr().out)[:2]] == ["5", "7"]


def test_cases_with_other_peers_get_a_table_of_their_own(capsys):
    peers.PEERS.append(peers.Peer("Other", peers.PEERS[0].load, "other", "extra"))
    run.CASES["large"].peer = "Other"
    assert main([]) == 0
    _, rival, other, _ = capsys.readouterr().out.split("STEADY")[1].split("\n\n")
    assert ("Rival" in rival, "Other" in rival, "4.00x" in rival) == (True, False, True)
    assert ("Other" in other, "Rival" in other, "0.500x" in other) == (True, False, True)


def test_list_names_the_workloads(capsys):
    assert main(["--list"]) == 0
    assert capsys.readouterr().out.split() == ["first", "large", "second"]


@pytest.mark.parametrize(
    ("mode", "source"), [("fused", "the definition"), ("slow", "Rival's slow")]
)
def test_a_wrong_result_fails_the_run_and_voids_the_mean(mode, source, capsys):
    run.CASES["first"].wrong_mode = mode
    assert main([]) == 1
    output, errors = capsys.readouterr()
    first, second, mean, *_ = table(output)
    assert (first, mean) == ("first 5 FAILED", "geometric mean -")
    assert "8.00x" in second
    assert "\nfirst: wrong result" in errors
    assert source in errors


def test_a_missing_peer_is_skipped_with_a_hint(monkeypatch, capsys):
    def load():
        raise ModuleNotFoundError("No module named 'rival'")

    monkeypatch.setattr(peers, "PEERS", [peers.Peer("Rival", load, "rival", "extra")])
    assert main(["first"]) == 0
    output = capsys.readouterr().out
    assert table(output) == ["first 5 1.00 0.250"]
    assert "pip install rival" in output
    assert "'.[extra]'" in output


def test_a_peer_that_cannot_do_one_case_says_why_and_has_no_mean(capsys):
    run.CASES["first"].peer_seconds = None
    assert main(["first", "second"]) == 0
    output = capsys.readouterr().out
    assert table(output)[::2] == ["first 5 1.00 0.250 - -", "geometric mean -"]
    assert "Rival was skipped on first: it is too large." in output


def test_groups_batches_dtypes_and_no_peers(capsys):
    assert main(["pair", "first", "--batch", "2,3", "--dtype", "both", "--peers", "none"]) == 0
    output = capsys.readouterr().out
    assert table(output, "FLOAT32") == [
        f"{name} {batch} 1.00 0.500 2.00x" for name in ("first", "large") for batch in (2, 3)
    ]
    assert "Rival" not in output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_run_is_compared_by_workload_dtype_and_batch(encoding, tmp_path, capsys):
    assert main(["first", "--json", "run.json"]) == 0
    saved = json.loads((tmp_path / "run.json").read_text())
    assert (saved["version"], saved["complete"], saved["software"]["Rival"]) == (1, True, "1.0")
    assert saved["results"][0]["best"]["Rival"]["steady_seconds"] == pytest.approx(0.002)
    saved["results"][0]["best"][OURS]["steady_seconds"] = 0.0008
    (tmp_path / "run.json").write_text(json.dumps(saved), encoding, newline="\r\n")
    assert main(["first", "--batch", "5,6", "--threads", "1", "--compare", "run.json"]) == 0
    output = capsys.readouterr().out
    rows = ["first float64 5 0.800 1.00 0.800x*", "first float64 6 - 1.00 -"]
    assert table(output, "COMPARED") == rows
    assert "differs in threads: 4, against 1" in output


def with_result(result):
    return json.dumps({"version": 1, "hardware": {}, "results": [result]})


LABEL = {"workload": "first", "dtype": "float64", "batch": 5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        ("[1]", 'no "version"'),
        ('{"version": 2}', "has version 2, and we read 1; upgrade"),
        ('{"version": 1}', 'lacks "results"'),
        ('{"version": 1, "measures": "memory"}', "holds memory"),
        (with_result(3), "result 1 does not have the form"),
        (with_result(LABEL), "result 1 has no 'best'"),
        (with_result(LABEL | {"best": {OURS: {"steady_seconds": "1"}}}), "not a positive number"),
    ],
)
def test_a_bad_saved_run_is_refused_before_the_run(text, message, bench, tmp_path, capsys):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        main(["--compare", "run.json"])
    assert message in capsys.readouterr().err
    assert bench.clock.events == []


def test_an_interrupted_run_keeps_what_it_measured(tmp_path, capsys):
    def interrupt(batch):
        raise KeyboardInterrupt

    run.CASES["large"].inputs = interrupt
    assert main(["--json", "run.json"]) == 130
    saved = json.loads((tmp_path / "run.json").read_text())
    assert ([each["workload"] for each in saved["results"]], saved["complete"]) == (
        ["first"],
        False,
    )
    assert len(table(capsys.readouterr().out)) == 1


def test_the_plot_shows_ratios_and_scaling_after_the_results_are_saved(tmp_path, monkeypatch):
    figures, draw = [], plot.draw

    def watch(saved):
        assert json.loads((tmp_path / "run.json").read_text())["complete"]
        figures.append(draw(saved))
        return figures[0]

    monkeypatch.setattr(plot, "draw", watch)
    assert main(["pair", "--batch", "10,100", "--plot", "run.png", "--json", "run.json"]) == 0
    ratios, scaling = figures[0].axes
    assert [text.get_text() for text in ratios.texts] == [" 2.00x", " 0.500x (loss)"]
    np.testing.assert_allclose(scaling.lines[0].get_xydata(), [[10, 1e5], [100, 1e4]])
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_a_plot_without_matplotlib_names_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(SystemExit, match="2"):
        main(["--plot", "run.png"])
    assert "'.[plot]'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["third"], "choose from first, large, second"),
        (["--batch", "0"], "1 or more"),
        (["--batch", "many"], "1 or more"),
        (["--threads", "-1"], "1 or more"),
        (["--threads", "5"], "can run is 4"),
        (["--thread", "1"], "unrecognized"),
        (["--batch", "20,000"], "write a thousand as 1_000"),
        (["--peers", "rival,none"], "choose from rival, or none alone"),
        (["--shape", "3"], "name a file.py:function"),
        (["--json", "missing/run.json"], "--json cannot write"),
        (["--json", "."], "--json cannot write"),
        (["--plot", "missing/run.png"], "--plot cannot write"),
        (["--plot", "run.txt"], "one of .png"),
        (["--plot", "run.png", "--json", "run.png"], "give each a file"),
        (["--compare", "missing.json"], "--compare cannot use missing.json"),
        (["--memory", "--plot", "run.png"], "--memory"),
    ],
)
def test_bad_arguments_say_what_to_pass(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err
