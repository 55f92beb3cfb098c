"""The benchmark's reports. No test here judges a time."""

import json
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from conftest import BUILD
from peers import cases, dropin, models, ops, start, unseen
from peers.__main__ import main


@pytest.fixture
def bench(monkeypatch, tmp_path):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["bench", "--device", "cpu", "-o", str(tmp_path), *words])
        return main(), json.loads((tmp_path / "cpu.json").read_text())

    return run


def test_each_op_with_peers_lists_cases():
    for op in ops.PEERS:
        listed = cases.listed("cpu", [op])
        assert listed
        assert all(case.startswith(f"{op} ") for case in listed)


def test_a_case_gets_the_layout_that_it_spells():
    call = cases.make("lt f16[2,3,2^2]@2,0,1 0.5", "cpu")
    assert (call.args[0].shape, call.args[0].stride(), call.args[1]) == ((2, 3, 4), (3, 1, 6), 0.5)


def test_json_and_a_chart_are_written(bench, monkeypatch, tmp_path):
    case = "lerp bf16[9,8] bf16[9,8] bf16[9,1]"
    monkeypatch.setattr(cases, "listed", lambda device, names: [case])
    monkeypatch.setitem(ops.PEERS, "lerp", replace(ops.PEERS["lerp"], small=(case,)))
    monkeypatch.setattr("peers.race._SAMPLE_SECONDS", 1e-4)
    status, report = bench("lerp")
    kernel, c_call, *_ = report["results"]
    seconds = kernel["seconds"]
    assert status == 0
    assert {"opdock", "numpy", "torch x1"} <= set(seconds)
    assert (
        kernel["speedup"] == min(seconds[n] for n in seconds if n != "opdock") / seconds["opdock"]
    )
    assert report["geometric_mean"] == pytest.approx(kernel["speedup"])
    assert (c_call["measure"], c_call["best_peer"]) == ("C call", "numpy")
    assert ElementTree.parse(tmp_path / "cpu.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("inputs", cases.INPUTS)
def test_the_selection_peers_agree_on_each_kind_of_input(bench, monkeypatch, inputs):
    monkeypatch.setattr("peers.race._SAMPLE_SECONDS", 1e-5)
    monkeypatch.setattr("peers.chart.draw", lambda *args: None)
    words = [f"{op} f32[3,50]" for op in ("sort", "argsort")] + ["topk f32[3,50] k=4"]
    words += [f"{op} f32[3,50] kth=7" for op in ("partition", "argpartition")]
    words += ["moe_route f32[3,16] k=2 scoring=sigmoid bias=f32[16] groups=4 top_groups=2"]
    status, report = bench("--inputs", inputs, *words)
    assert status == 0
    assert [result["case"] for result in report["results"] if result["speedup"]] == words


def test_attention_is_timed_beside_pytorch(bench, monkeypatch):
    monkeypatch.setattr("peers.race._SAMPLE_SECONDS", 1e-5)
    monkeypatch.setattr("peers.chart.draw", lambda *args: None)
    arrays = "attention bf16[1,4,5,8] bf16[1,2,3,8] bf16[1,2,3,8]@0,1,3,2"
    status, report = bench(f"{arrays} causal=true", f"{arrays} causal=false mask=bool[5,3]")
    assert status == 0
    scores = [result["operations"] / (2 * 4 * 16) for result in report["results"]]
    assert scores == [1 + 2 + 3 + 3 + 3, 5 * 3]


def test_unseen_shapes_are_judged_by_the_median_ratio_within_runs():
    def run(**times):
        return [{"impl": f"cpu/{n}", "seconds": t, "routed": n == "avx2"} for n, t in times.items()]

    runs = [run(avx2=4, wide=2, portable=8), run(avx2=40, wide=40, portable=80)]
    runs += [run(avx2=3, wide=2, portable=1)]
    assert unseen.judge(runs) == unseen.Outcome("cpu/avx2", "cpu/wide", 1.5, 0.5)


def test_unseen_shapes_are_seeded_and_all_run(monkeypatch, capsys):
    assert unseen.cases(1, 20, "f32", 4000) == unseen.cases(1, 20, "f32", 4000)
    assert unseen.cases(1, 20, "f32", 4000) != unseen.cases(2, 20, "f32", 4000)
    monkeypatch.setattr(sys, "argv", ["unseen", "--count=10", "--elements=4000", "--runs=1"])
    unseen.main()
    *rows, close, _ = capsys.readouterr().out.splitlines()
    assert all(
        row.startswith(case)
        for row, case in zip(rows, unseen.cases(0, 10, "f32", 4000), strict=True)
    )
    assert close.endswith(" of 10")


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["steps"], "routing [16384,256]"),
        (["models", "--models=tiny", "--contexts=5", "--tokens=2"], "tiny, 2 tokens after 5"),
        (["unseen", "--elements=100000", "--count=20"], "attention f32["),
    ],
)
def test_the_drop_in_is_timed_on_and_off(monkeypatch, capsys, words, shown):
    quick = ["--rounds=1", "--sample=0", "--dtypes=f32", "--modes=always"]
    monkeypatch.setattr(sys, "argv", ["dropin", *words, *quick])
    tiny = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 99}
    monkeypatch.setitem(models.SHAPES, "tiny", models.SHAPES["1B"] | tiny)
    dropin.main()
    _, *rows, taken, _ = capsys.readouterr().out.splitlines()
    assert taken.startswith("opdock ran ")
    assert any(shown in row for row in rows)
    assert all(float(figure) > 0 for row in rows for figure in row.split()[:3:2])


def test_jitted_calls_are_timed_beside_jaxs(monkeypatch, capsys):
    jax_calls = pytest.importorskip("peers.jax_calls")
    small = {name: ((4, 64), *functions) for name, (_, *functions) in jax_calls._CASES.items()}
    monkeypatch.setattr(jax_calls, "_CASES", small)
    monkeypatch.setattr("sys.argv", ["jax_calls", "--rounds", "1", "--sample", "0"])
    jax_calls.main()
    _, *rows = capsys.readouterr().out.splitlines()
    assert len(rows) == len(small) and all(float(row.split()[2]) > 0 for row in rows)


def test_the_start_is_measured_among_manifests(monkeypatch, capsys):
    words = ["--program", str(BUILD / "bin" / "start"), "--python", sys.executable, "--runs=1"]
    monkeypatch.setattr(sys, "argv", ["start", *words, "--manifests", "0", "500"])
    start.main()
    _, few, many = (row.split() for row in capsys.readouterr().out.splitlines())
    assert (few[0], many[0]) == ("0", "500")
    assert int(many[-1]) > int(few[-1]) > 0


def test_a_peer_that_disagrees_is_reported_and_not_timed(bench, monkeypatch):
    wrong = ops.Peer("numpy", "numpy", np.greater, ops.same)
    monkeypatch.setitem(ops.PEERS, "lt", ops.Peers((wrong,)))
    status, report = bench("lt f32[64] 0.5")
    (result,) = report["results"]
    assert status == 1
    assert "differs" in result["failures"]["numpy"]
    assert "numpy" not in result["seconds"]


@pytest.mark.parametrize("word", ["median", "lt f32[3] f32[4]", "lt f32[3 1"])
def test_a_bad_case_is_a_usage_error(bench, word, capsys):
    with pytest.raises(SystemExit, match="2"):
        bench(word)
    assert "error:" in capsys.readouterr().err


def test_each_case_that_is_listed_for_timing_is_a_valid_call(target):
    for case in cases.listed(target.kind, []):
        ended = subprocess.run([BUILD / "bin/opdock", "explain", case], capture_output=True)
        assert ended.returncode == 0, (case, ended.stderr)
