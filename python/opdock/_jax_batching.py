"""Turns a call under jax.vmap into one call on the whole batch, for the built-in ops that allow it.

Each rule takes the arguments by name, of which those in `mapped` have the batch as their first
axis. It returns the results with the batch first, or None if one call cannot serve."""

import functools
from collections.abc import Callable
from typing import Any

import jax

Arguments = dict[str, Any]
Call = Callable[[Arguments], Any]
Rule = Callable[[Call, Arguments, set[str], int], Any]


def _elementwise(call: Call, given: Arguments, mapped: set[str], size: int) -> Any:
    rank = max(x.ndim - (name in mapped) for name, x in given.items() if isinstance(x, jax.Array))
    padded = {
        name: jax.lax.expand_dims(given[name], range(1, rank + 2 - given[name].ndim))
        for name in mapped
    }
    return call(given | padded)


def _activate(call: Call, given: Arguments, mapped: set[str], size: int) -> Any:
    """The result has the shape of x, so that needs the batch too."""
    if "x" not in mapped:
        given = given | {"x": jax.lax.broadcast(given["x"], (size,))}
    return _elementwise(call, given, mapped | {"x"}, size)


def _along_axis(call: Call, given: Arguments, mapped: set[str], size: int) -> Any:
    axis = int(given.get("axis", -1))
    return call(given | {"axis": axis + (axis >= 0)}) if given["x"].ndim > 1 else None


def _by_rows(call: Call, given: Arguments, mapped: set[str], size: int) -> Any:
    """For an op that takes any number of leading axes."""
    fits = mapped == given.keys() & {"x", "residual"} and given["x"].ndim > 1
    return call(given) if fits and "ids" not in given else None


def _folded(names: set[str], call: Call, given: Arguments, mapped: set[str], size: int) -> Any:
    """For an op that has a batch of its own, as the first axis of those arguments and perhaps of a
    mask."""
    if mapped != given.keys() & names:
        return None
    if "mask" in given and given["mask"].shape[:-3] not in ((), (1,)):
        return None
    (own,) = {given[name].shape[1] for name in mapped}
    results = call(given | {name: jax.lax.collapse(given[name], 0, 2) for name in mapped})
    return jax.tree.map(lambda x: x.reshape(size, own, *x.shape[1:]), results)


def _take(call: Call, given: Arguments, mapped: set[str], size: int) -> Any:
    return call(given) if mapped == {"ids"} else None


def _attention(call: Call, given: Arguments, mapped: set[str], size: int) -> Any:
    """A pool of pages has no batch, and a ragged batch cannot be folded."""
    cache = {"page_table"} if "page_table" in given else {"k", "v"}
    if "q_offsets" in given:
        return None
    return _folded({"q", "kv_len", *cache}, call, given, mapped, size)


def _sample(call: Call, given: Arguments, mapped: set[str], size: int) -> Any:
    """An option that is a tensor has a value for each row."""
    rows = {name for name, x in given.items() if isinstance(x, jax.Array)}
    return _folded(rows, call, given, mapped, size)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("lt", "le", "gt", "ge", "eq", "ne"), _elementwise),
    **dict.fromkeys(("lerp", "copy", "add", "mul"), _elementwise),
    "activate": _activate,
    **dict.fromkeys(("topk", "partition", "argpartition", "sort", "argsort"), _along_axis),
    "softmax": _along_axis,
    **dict.fromkeys(("rmsnorm", "add_rmsnorm", "layernorm", "linear"), _by_rows),
    "rope": functools.partial(_folded, {"x", "positions"}),
    "sample": _sample,
    "moe": functools.partial(_folded, {"x", "weights", "ids"}),
    "moe_route": functools.partial(_folded, {"logits"}),
    "attention": _attention,
    "take": _take,
}
