"""The reports of bench/peers/decoder.py. No test here judges a time."""

import sys

import pytest
from peers import ceiling, decoder, decoder_cases, race

import opdock


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.setattr(race, "_SAMPLE_SECONDS", 1e-6)
    monkeypatch.setattr(ceiling, "_HOST_BYTES", 1 << 20)
    monkeypatch.setattr(decoder_cases, "VOCABULARY", 1000)
    small = {"hidden_size": 128, "moe_intermediate_size": 128, "num_experts": 16}
    monkeypatch.setitem(decoder_cases.SHAPES, "MoE", decoder_cases.SHAPES["MoE"] | small)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["decoder", *words, "--samples", "1", "--tokens", "2"])
        with pytest.raises(SystemExit) as ended:
            decoder.main()
        printed = capsys.readouterr()
        return ended.value.code, printed.out + printed.err

    return run


@pytest.mark.parametrize("op", decoder_cases.OPS)
def test_each_op_agrees_with_its_peers_and_is_timed(run, op):
    if op == "moe":
        pytest.importorskip("transformers")
    status, text = run(op, "--limit-bytes", "0")
    assert status == 0, text
    assert text and all("% of the limit" in line for line in text.splitlines())
    assert (" torch" in text or "x grouped_mm" in text) == (op != "moe-4-bit")


def test_a_wrong_result_is_reported(run, monkeypatch):
    monkeypatch.setattr(opdock, "sample", lambda logits, *_, **__: logits.argmin(-1))
    status, text = run("sample")
    assert status == 1
    assert text.count("failed: ArithmeticError") == 3  # with no filter, any id may be drawn


@pytest.mark.parametrize(
    ("words", "reason"), [(["norm"], "no op 'norm'"), (["--device", "abacus"], "abacus")]
)
def test_bad_usage_is_named(run, words, reason):
    status, text = run(*words)
    assert status == 2
    assert reason in text
