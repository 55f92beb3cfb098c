"""What enable() is asked for."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

# In the order of shim/state.h.
OPS = (
    *("lt", "le", "gt", "ge", "eq", "ne", "lerp", "copy"),
    *("topk", "sort", "argsort", "multinomial", "attention"),
    *("softmax", "layernorm", "rmsnorm", "linear"),
)
RAN = ""  # stands among the reasons for a call that opdock ran
_ALIASES = {"scaled_dot_product_attention": "attention", "clone": "copy", "contiguous": "copy"}
_ALIASES |= {"layer_norm": "layernorm", "rms_norm": "rmsnorm"}


@dataclass(frozen=True)
class Setting:
    ops: frozenset[str] = frozenset()
    always: bool = False
    shim: bool = False


def read_names(given: str | Iterable[str], argument: str) -> frozenset[str]:
    if isinstance(given, str):
        given = given.replace(",", " ").split()
    elif not isinstance(given, Iterable):
        raise TypeError(f"{argument} takes names such as ['topk', 'sort'], not {given!r}")
    names = set()
    for name in given:
        if not isinstance(name, str):
            raise TypeError(f"{argument} takes names such as 'topk', not {name!r}")
        if name not in OPS and name not in _ALIASES:
            near = difflib.get_close_matches(name.lower(), [*OPS, *_ALIASES], 1)
            hint = f"did you mean {near[0]!r}?" if near else f"they are {', '.join(OPS)}"
            raise ValueError(f"{argument}: {name!r} is no op that opdock replaces; {hint}")
        names.add(_ALIASES.get(name, name))
    return frozenset(names)


def read_truth(given: object, argument: str) -> bool:
    """A word such as "no" would otherwise count as true."""
    if given not in (True, False, None):
        raise TypeError(f"{argument} must be True or False, not {given!r}")
    return bool(given)
