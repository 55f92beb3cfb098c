"""Which PyTorch will do."""

import re

_OLDEST = (2, 11)


def require_torch() -> None:
    needs = f"opdock.torch needs PyTorch {_OLDEST[0]}.{_OLDEST[1]} or a later {_OLDEST[0]}.x"
    try:
        import torch
    except ImportError as error:
        raise ImportError(f"{needs}, which cannot be imported: {error}", name="torch") from error
    spelled = str(getattr(torch, "__version__", "an unknown version"))
    version = tuple(map(int, re.findall(r"\d+", spelled)[:2]))
    if not _OLDEST <= version < (_OLDEST[0] + 1,):
        raise ImportError(f"{needs}, and this is {spelled}", name="torch")
