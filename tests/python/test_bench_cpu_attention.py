"""The cpu's attention benchmark. No test here judges a time."""

import random
import sys

import pytest
from peers import cpu, cpu_attention


@pytest.fixture
def lines(monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr("peers.race._SAMPLE_SECONDS", 1e-5)
        monkeypatch.setattr(sys, "argv", ["cpu_attention", "--samples", "1", *words])
        cpu_attention.main()
        return capsys.readouterr().out.splitlines()

    return run


def test_a_piece_of_the_seeded_shapes_continues_the_list(lines):
    rng = random.Random(0)
    expected = [cpu_attention.seeded_case(rng) for _ in range(4)][2:]
    *timed, summary = lines("shapes", "--skip", "2", "--count", "2")
    assert [line[: len(case)] for line, case in zip(timed, expected, strict=True)] == expected
    assert summary.endswith(" of 2")


@pytest.mark.parametrize(
    ("arguments", "scores"),
    [
        ("f32[1,2,5,8] f32[1,1,4,8] f32[1,1,4,8] causal=true window=2", 1 + 2 + 2 + 2 + 1),
        ("f32[1,2,1,8] f8e4m3[4,1,2,8] f8e4m3[4,1,2,8] kv_len=i32[1] page_table=i32[1,3]", 6),
    ],
)
def test_pytorch_agrees_on_windows_and_pages(monkeypatch, arguments, scores):
    monkeypatch.setattr("peers.race._SAMPLE_SECONDS", 1e-5)
    result = cpu.kernel(f"attention {arguments}", "cpu", None, samples=1)
    assert not result.failures
    assert result.speedup
    assert result.operations == 2 * 2 * 16 * scores


def test_a_ragged_call_is_timed_beside_its_parts(lines):
    first, _ = lines("ragged", "--dtypes", "bf16")
    assert "ragged / apart" in first
