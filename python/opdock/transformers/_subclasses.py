"""Changes a module's behaviour by changing its class, as torch.nn.utils.parametrize does. Unlike a
replaced method, that makes no reference cycle, so `del model` still frees the weights at once."""

from functools import cache
from typing import Any


class Mixin:
    """Comes before a module's own class. The subclass of the two has that class's name."""

    _classes: tuple[type, type]  # the mixin, and the original

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _instance_of, self._classes, self.__getstate__()


@cache
def _subclass(mixin: type, original: type) -> Any:
    names = {"__module__": original.__module__, "__doc__": original.__doc__}
    return type(original.__name__, (mixin, original), {**names, "_classes": (mixin, original)})


def _instance_of(mixin: type, original: type) -> Any:
    return object.__new__(_subclass(mixin, original))


def original_class(module: Any) -> type:
    kind = type(module)
    return kind._classes[1] if "_classes" in vars(kind) else kind


def mix_in(module: Any, mixin: type | None) -> None:
    """Replaces any earlier mixin."""
    original = original_class(module)
    module.__class__ = _subclass(mixin, original) if mixin else original
