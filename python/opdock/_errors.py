"""The exceptions that are opdock's own. Bad arguments raise ValueError or TypeError."""

import importlib
from typing import Any


class Error(Exception):
    """A device, a plugin or a rank failed, or no implementation takes the call."""

    __module__ = "opdock"


class SettingError(Error, ValueError):
    """A config or a flag is wrong, or the op, device or implementation named is not there."""

    __module__ = "opdock"


class Traced(TypeError, ValueError):
    """An array's library must make the call itself, as when it is tracing the program. An op's
    function catches this, and has the named module of the package record the call."""

    def __init__(self, message: str, recorder: str = "") -> None:
        super().__init__(message)
        self.recorder = recorder

    def record(self, op: object, given: dict[str, Any]) -> Any:
        return importlib.import_module(self.recorder, __package__).call_traced(op, given)
