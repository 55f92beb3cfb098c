from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from . import torch as torch
from . import transformers as transformers
from ._array import Array as Array
from ._comm import Comm as Comm
from ._context import Context as Context
from ._errors import Error as Error
from ._errors import SettingError as SettingError
from ._ops import *  # noqa: F403  # which the build writes
from ._packed import Packed as Packed

__version__: str

def call(op: str, /, *args: Any, **kwargs: Any) -> Any:
    """Runs the op so named, a vendor's too."""

def explain(op: str, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Says who would run `call(op, ...)` and why."""

def counts() -> dict[str, Any]:
    """How many calls each route has had so far, and which implementation ran them."""

def list() -> dict[str, Any]:
    """Loads every plugin, and describes plugins, devices, ops and flags."""

def flags(values: Mapping[str, bool | int | str]) -> AbstractContextManager[None]:
    """Overrides tuning flags within a `with` block, for this thread or asyncio task only."""

def asarray(array: Any, /, device: str | None = None) -> Array:
    """The array as an opdock.Array on `device`. It is copied only if it is elsewhere."""
