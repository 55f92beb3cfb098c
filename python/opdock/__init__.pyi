from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol, TypeVar, overload, type_check_only

from . import torch as torch
from ._array import Array as Array
from ._comm import Comm as Comm
from ._context import Context as Context
from ._errors import Error as Error
from ._errors import SettingError as SettingError

__version__: str

@type_check_only
class _Shaped(Protocol):
    @property
    def shape(self) -> Any: ...

_A = TypeVar("_A", bound=_Shaped)

# A result has the type of `out`, or else of the first array.
@type_check_only
class _Comparison(Protocol):
    @overload
    def __call__(
        self, a: _Shaped | float, b: _Shaped | float, *, out: _A, impl: str | None = None
    ) -> _A: ...
    @overload
    def __call__(
        self, a: _A, b: _Shaped | float, *, out: None = None, impl: str | None = None
    ) -> _A: ...
    @overload
    def __call__(self, a: float, b: _A, *, out: None = None, impl: str | None = None) -> _A: ...

lt: _Comparison
"""a < b, element by element, as bool. Promotion and broadcasting are NumPy 2's."""
le: _Comparison
"""a <= b, element by element."""
gt: _Comparison
"""a > b, element by element."""
ge: _Comparison
"""a >= b, element by element."""
eq: _Comparison
"""a == b, element by element."""
ne: _Comparison
"""a != b, element by element."""

@overload
def lerp(
    start: _Shaped, end: _Shaped, weight: _Shaped | float, *, out: _A, impl: str | None = None
) -> _A:
    """start + weight * (end - start), exact at both ends. `out` may be an input."""

@overload
def lerp(
    start: _A, end: _Shaped, weight: _Shaped | float, *, out: None = None, impl: str | None = None
) -> _A: ...
@overload
def copy(src: _Shaped, out: _A, dtype: Any = None, *, impl: str | None = None) -> _A:
    """Writes one view into another, or into a new contiguous array, and casts as it goes."""

@overload
def copy(src: _A, out: None = None, dtype: Any = None, *, impl: str | None = None) -> _A: ...
def topk(
    x: _A,
    k: int,
    axis: int = -1,
    largest: bool = True,
    sorted: bool = True,
    index_dtype: object = "i64",
    *,
    out: tuple[_A | None, _A | None] | None = None,
    impl: str | None = None,
) -> tuple[_A, _A]:
    """The first k of the stable sort along the axis, and their indices. NaN is the greatest."""

def partition(
    x: _A, kth: int, axis: int = -1, *, out: _A | None = None, impl: str | None = None
) -> _A:
    """The kth element in its sorted place, with none greater before it and none less after."""

def argpartition(
    x: _A,
    kth: int,
    axis: int = -1,
    index_dtype: object = "i64",
    *,
    out: _A | None = None,
    impl: str | None = None,
) -> _A:
    """The indices that partition x."""

def sort(
    x: _A,
    axis: int = -1,
    descending: bool = False,
    *,
    out: _A | None = None,
    impl: str | None = None,
) -> _A:
    """A stable sort, in which NaN is the greatest and -0 equals 0."""

def argsort(
    x: _A,
    axis: int = -1,
    descending: bool = False,
    index_dtype: object = "i64",
    *,
    out: _A | None = None,
    impl: str | None = None,
) -> _A:
    """The indices that sort x. Equals keep their order, in both directions."""

def moe_route(
    logits: _A,
    k: int,
    scoring: Literal["softmax", "sigmoid"] = "softmax",
    bias: _Shaped | None = None,
    groups: int = 1,
    top_groups: int = 1,
    renormalize: bool = True,
    scale: float = 1.0,
    *,
    out: tuple[_A | None, _A | None] | None = None,
    impl: str | None = None,
) -> tuple[_A, _A]:
    """The f32 weights and the i32 ids of each token's k best experts."""

def attention(
    q: _A,
    k: _Shaped,
    v: _Shaped,
    mask: _Shaped | None = None,
    causal: bool | Literal["top_left", "bottom_right"] = False,
    scale: float | None = None,
    kv_len: _Shaped | None = None,
    *,
    out: _A | None = None,
    impl: str | None = None,
) -> _A:
    """softmax(scale * q k' + mask) v, for arrays of [batch, heads, length, features]."""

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
