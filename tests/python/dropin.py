"""Compares a call with opdock.torch on and off."""

import os
import shutil
import subprocess
import sys

import pytest
import torch

import opdock.torch
from opdock.torch import _build

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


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


def in_a_process(program, *words, **environment):
    """What it printed. A hang fails too."""
    ended = subprocess.run(
        [sys.executable, "-c", program, *words],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert ended.returncode == 0, ended.stderr
    return ended


def cache_with_shim(folder):
    """A new $XDG_CACHE_HOME, which has the shim and no verdicts."""
    with opdock.torch.enable(shim=True):
        name = f"torch-shim-{_build.identity()}.so"
    (folder / "opdock").mkdir(mode=0o700)
    shutil.copy(_build.cache_folder() / name, folder / "opdock")
    return folder


def runs(stats):
    return {name: each["opdock"] for name, each in stats.items() if each["opdock"]}


def versions(results):
    """What autograd tells a later write by."""
    if isinstance(results, tuple | list):
        return [versions(each) for each in results]
    return None if not torch.is_tensor(results) or results.is_inference() else results._version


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
    assert versions(got) == versions(expected)


def same_on_and_off(call, exact=True, **options):
    """Returns how often opdock ran each op."""
    got, stats = enabled(call, **options)
    assert_alike(got, outcome(call), exact)
    return runs(stats)
