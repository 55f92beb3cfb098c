"""The cpu's attention benchmark. No test here judges a time."""

import random
import sys

import pytest
import torch
from peers import cpu_attention


@pytest.fixture
def lines(monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr("peers.race._SAMPLE_SECONDS", 1e-5)
        monkeypatch.setattr(sys, "argv", ["cpu_attention", "--samples", "1", *words])
        threads = torch.get_num_threads()
        cpu_attention.main()
        torch.set_num_threads(threads)
        return capsys.readouterr().out.splitlines()

    return run


def test_a_piece_of_the_seeded_shapes_continues_the_list(lines):
    rng = random.Random(0)
    expected = [cpu_attention.seeded_case(rng) for _ in range(4)][2:]
    *timed, summary = lines("shapes", "--skip", "2", "--count", "2")
    assert [line[: len(case)] for line, case in zip(timed, expected, strict=True)] == expected
    assert summary.endswith(" of 2")


def test_a_ragged_call_is_timed_beside_its_parts(lines):
    first, _ = lines("ragged", "--dtypes", "bf16")
    assert "ragged / apart" in first
