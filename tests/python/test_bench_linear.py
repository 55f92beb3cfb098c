"""The reports of bench/peers/linear.py. No test here judges a time."""

import re
import sys

import pytest
from peers import ceiling, linear, weights

import opdock


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.setattr(linear, "_MOST_COPIES", 2)
    monkeypatch.setattr(ceiling, "_HOST_BYTES", 1 << 20)
    small = {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 100}
    monkeypatch.setitem(linear.SHAPES, "1B", linear.SHAPES["1B"] | small)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["linear", "--samples", "1", *words])
        with pytest.raises(SystemExit) as ended:
            linear.main()
        printed = capsys.readouterr()
        return ended.value.code, printed.out + printed.err

    return run


@pytest.mark.parametrize("subject", ["40,512", "1B"])
def test_each_layout_agrees_with_pytorch_and_is_timed(run, subject):
    names = ["bf16", *weights.PACKED]
    options = ["--weights", ",".join(names), "--tokens", "1,40", "--precision", "int8"]
    status, text = run(subject, *options)
    assert status == 0, text
    assert re.findall(r"(\S+) +[\d.]+ us +[\d.]+% of the limit +[\d.]+x torch", text) == names * 2


def test_a_wrong_result_is_reported_and_not_timed(run, monkeypatch):
    right = opdock.linear
    monkeypatch.setattr(opdock, "linear", lambda *args, **options: right(*args, **options) * 1.1)
    status, text = run("40,512", "--weights", "4-bit")
    assert status == 1
    assert "4-bit failed: ArithmeticError" in text
    assert " us" not in text


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["7B"], "'7B'"),
        (["8,128", "--tokens", "0"], "'0'"),
        (["8,128", "--weights", "Q3_K"], "no layout 'Q3_K'"),
        (["8,100"], "does not divide K"),
    ],
)
def test_bad_usage_is_named(run, words, reason):
    status, text = run(*words)
    assert status == 2
    assert reason in text
