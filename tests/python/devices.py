"""Runs a call of NumPy arrays on a device, by each implementation that takes it."""

import contextlib
import functools
from dataclasses import dataclass

import numpy as np
import pytest

import opdock


@functools.cache
def _listing():
    return opdock.list()


@dataclass(frozen=True)
class Device:
    kind: str

    def require(self):
        if f"{self.kind}:0" not in [each["name"] for each in _listing()["devices"]]:
            pytest.skip(f"no {self.kind} device")

    def send(self, value):
        return opdock.asarray(value, self.kind) if isinstance(value, np.ndarray) else value

    def _sent(self, args, options):
        return [*map(self.send, args)], {name: self.send(each) for name, each in options.items()}

    def results(self, op, *args, **options):
        """By the name of the implementation."""
        args, options = self._sent(args, options)
        formats = {x.format for x in (*args, *options.values()) if isinstance(x, opdock.Packed)}
        reference_reads = self.kind == "cpu" and formats <= {"reference/plain"}
        verdicts = ("chosen", "accepts") + ("on request",) * reference_reads
        candidates = opdock.explain(op, *args, **options)["candidates"]
        results = {}
        for name in (each["name"] for each in candidates if each["verdict"] in verdicts):
            made = opdock.call(op, *args, **options, impl=name)
            results[name] = [x.numpy() for x in made] if isinstance(made, tuple) else made.numpy()
        assert results, f"nothing on {self.kind} takes the call: {candidates}"
        return results

    def packed(self, *args, **options):
        """The weight in each format that holds it, the routed one first."""
        args, options = self._sent(args, options)
        found = [opdock.pack(*args, **options)]
        (pack,) = (op for op in _listing()["ops"] if op["name"] == "pack")
        for name in pack["impls"][f"{self.kind}:0"] + ["reference"] * (self.kind == "cpu"):
            with contextlib.suppress(opdock.Error):  # it has no format for this weight
                found.append(opdock.pack(*args, **options, impl=name))
        return list({each.format: each for each in found}.values())

    def products(self, x, weights, *args, **options):
        """The results of `linear`, for a list of forms of one weight."""
        return {
            f"{name} on {getattr(weight, 'format', 'a tensor')}": result
            for weight in weights
            for name, result in self.results("linear", x, weight, *args, **options).items()
        }


def assert_all_equal(results, expected):
    for name, result in results.items():
        np.testing.assert_array_equal(result.astype("f8"), expected, name)
