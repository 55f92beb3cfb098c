"""Runs a transformers model on opdock's ops.

model = opdock.transformers.accelerate(model)
model.generate(**inputs)
print(opdock.transformers.report(model))
"""

from transformers.utils.versions import require_version

_HINT = "opdock.transformers needs that: pip install 'opdock[transformers]'"
require_version("transformers>=5.17,<6", _HINT)
require_version("torch>=2.11,<3", _HINT)

from ._model import accelerate, report, restore  # noqa: E402

__all__ = ["accelerate", "report", "restore"]
