"""The whole command, on made-up libraries and a made-up clock."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from autodiff_perf import machine, peers, run, timing
from autodiff_perf.case import OURS, Contender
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

    def contenders(self, library):
        if library == OURS:
            return [self.contender("fused", 0.001)]
        if library != self.peer:
            return []
        return [self.contender("slow", 1.0), self.contender("quick", self.peer_seconds)]

    def contender(self, mode, seconds):
        delays = iter([3.0, 0.0, 0.0, 9.0])  # compiling, then a hiccup that a median ignores

        def function(x):
            self.clock.advance(mode, seconds + next(delays, 0.0))
            return 2 * x + (mode == self.wrong_mode)

        return Contender(mode, function)

    def check(self, inputs, result):
        check_agreement(result, 2 * inputs[0], "the definition")


@pytest.fixture(autouse=True)
def bench(monkeypatch):
    clock, limits = Clock(), []
    cases = [
        Doubling("first", clock, 0.002),
        Doubling("large", clock, 0.0005, in_mean=False),
        Doubling("second", clock, 0.008),
    ]
    rival = peers.Peer("Rival", lambda: SimpleNamespace(__version__="1.0"), "rival")
    monkeypatch.setattr(timing, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(timing, "sleep", lambda seconds: clock.advance("pause", seconds))
    monkeypatch.setattr(machine, "limit_threads", limits.append)
    monkeypatch.setattr(machine, "count_cores", lambda: 4)
    monkeypatch.setattr(peers, "PEERS", [rival])
    monkeypatch.setattr(run, "CASES", {case.name: case for case in cases})
    return SimpleNamespace(clock=clock, limits=limits)


def table(output):
    """The rows under the rule, with single spaces."""
    rows = output.rsplit("--\n", 1)[1].split("\n\nfirst call")[0]
    return [" ".join(row.split()) for row in rows.splitlines()]


def test_the_table_shows_first_calls_best_modes_and_the_mean(capsys):
    assert main([]) == 0
    assert table(capsys.readouterr().out) == [
        "first double 5 3.00 1.000 3.00 2.000 2.00x quick",
        "second double 5 3.00 1.000 3.01 8.000 8.00x quick",
        "geometric mean 4.00x",
        "",
        "large double 5 3.00 1.000 3.00 0.500 0.50x quick",
    ]


def test_contenders_take_turns_with_a_pause_between(bench):
    main(["first"])
    one_round = ["pause", "fused", "pause", "slow", "pause", "quick"]
    assert bench.clock.events == ["fused", "slow", "quick", *one_round * timing.ROUNDS]


def test_flags_choose_workloads_batch_and_threads(bench, capsys):
    assert main(["second", "--batch", "1_200", "large", "--threads", "3"]) == 0
    rows = [row.split()[:3] for row in table(capsys.readouterr().out) if row]
    assert rows == [["second", "double", "1,200"], ["large", "double", "1,200"]]
    assert bench.limits == [3]


def test_a_case_of_fixed_size_keeps_it(capsys):
    run.CASES["first"].resizable = False
    assert main(["first", "second", "--batch", "7"]) == 0
    assert [row.split()[2] for row in table(capsys.readouterr().out)[:2]] == ["5", "7"]


def test_cases_with_other_peers_get_a_table_of_their_own(capsys):
    peers.PEERS.append(peers.Peer("Other", peers.PEERS[0].load, "other"))
    run.CASES["large"].peer = "Other"
    assert main([]) == 0
    _, rival, other, _ = capsys.readouterr().out.split("\n\n")
    assert ("Rival ms" in rival, "Other" in rival, "4.00x" in rival) == (True, False, True)
    assert ("Other ms" in other, "Rival" in other, "0.50x" in other) == (True, False, True)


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
    assert (first, mean) == ("first double 5 FAILED", "geometric mean -")
    assert "8.00x" in second
    assert errors.startswith("first: wrong result")
    assert source in errors


def test_a_missing_peer_is_skipped_with_a_hint(monkeypatch, capsys):
    def load():
        raise ModuleNotFoundError("No module named 'rival'")

    monkeypatch.setattr(peers, "PEERS", [peers.Peer("Rival", load, "rival")])
    assert main(["first"]) == 0
    output = capsys.readouterr().out
    assert table(output) == ["first double 5 3.00 1.000"]
    assert "pip install rival" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["third"], "choose from first, large, second"),
        (["--batch", "0"], "1 or more"),
        (["--batch", "many"], "1 or more"),
        (["--threads", "-1"], "1 or more"),
        (["--threads", "5"], "can run is 4"),
        (["--thread", "1"], "unrecognized"),
    ],
)
def test_bad_arguments_say_what_to_pass(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err
