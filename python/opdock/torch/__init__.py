"""Runs an unchanged PyTorch program on opdock.

    opdock.torch.enable()
    model(x)
    print(opdock.torch.stats())

Importing this also defines `torch.ops.opdock.*`.
"""

from ._version import require_torch

require_torch()

from . import _custom_ops  # noqa: E402
from ._setting import OPS  # noqa: E402
from ._switch import Switched, disable, enable, stats  # noqa: E402

_custom_ops.define()

__all__ = ["OPS", "Switched", "disable", "enable", "stats"]
