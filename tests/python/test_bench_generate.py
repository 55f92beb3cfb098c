"""The report of bench/peers/generate.py. No test here judges a time."""

import re

import pytest
from peers import ceiling, generate
from tiny_models import tiny


def test_each_way_is_timed_and_the_shared_weights_stay(monkeypatch, capsys):
    monkeypatch.setattr(ceiling, "_HOST_BYTES", 1 << 20)
    ways, model = ["opdock", "int4", "fp8-cache", "eager"], tiny("mixtral")
    options = generate.parse(["tiny", "--tokens", "3", "--samples", "1", "--ways", *ways])
    assert generate.time_model("tiny", model, options)
    printed = capsys.readouterr().out
    assert re.findall(r"(\S+) +[\d.]+ ms a token, [\d.]+% of the limit", printed) == ways
    assert "lm_head.weight" in model.state_dict()


def test_the_limit_counts_the_chosen_experts_and_no_untied_embedding():
    attention, experts = 2 * 64 * 64 + 2 * 32 * 64, 4 * 64 + 2 * 3 * 96 * 64
    values = 2 * (attention + experts + 2 * 64) + 64 + 203 * 64
    assert generate._bytes_for_a_token(tiny("mixtral")) == pytest.approx(4 * values)
