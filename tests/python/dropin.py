"""Compares a call with opdock.torch on and off."""

import sys

import pytest
import torch

import opdock.torch

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def outcome(call):
    try:
        return call()
    except Exception as error:
        return error


def enabled(call, **options):
    """Its result or exception, and the stats of that call alone."""
    with opdock.torch.enable(**{"always": True} | options):
        opdock.torch.stats(reset=True)
        return outcome(call), opdock.torch.stats(reset=True)


def by_twin(call, **options):
    """Its result at a second go with the shim, in which opdock must run it without Python."""
    entered = []

    def note(frame, event, argument):
        if event == "call" and frame.f_code.co_name in ("_topk", "_draw"):
            entered.append(frame.f_code.co_name)

    with opdock.torch.enable(always=True, shim=True, **options):
        call()
        opdock.torch.stats(reset=True)
        sys.setprofile(note)
        try:
            result = call()
        finally:
            sys.setprofile(None)
    assert not entered
    assert runs(opdock.torch.stats(reset=True)).keys() & {"topk", "multinomial"}
    return result


def runs(stats):
    return {name: each["opdock"] for name, each in stats.items() if each["opdock"]}


def assert_alike(got, expected, exact=True, **tolerances):
    if isinstance(expected, Exception):
        assert (type(got), str(got).split("\n")[0]) == (
            type(expected),
            str(expected).split("\n")[0],
        )
        return
    if isinstance(got, Exception):
        raise got
    assert type(got) is type(expected)
    if exact:
        tolerances = {"rtol": 0, "atol": 0}
    torch.testing.assert_close(got, expected, equal_nan=True, check_stride=True, **tolerances)


def same_on_and_off(call, exact=True, **options):
    """Returns how often opdock ran each op."""
    got, stats = enabled(call, **options)
    assert_alike(got, outcome(call), exact)
    return runs(stats)
