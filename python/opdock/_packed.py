"""Weights in a format that a plugin owns."""

from typing import Any, NoReturn, Self

_SHAPE, _FORMAT, _DEVICE, _ORIGIN = range(4)  # the fields of a layout, as packed.c writes them


def _field(layout: str, position: int) -> str:
    return layout.split("; ")[position]


def origin_of(layout: str) -> str:
    """The call that packs the weight, as a case writes it."""
    return _field(layout, _ORIGIN)


class Packed:
    """A weight that `pack` has laid out for `linear`, on one device of one Context.

    `data` is the array that holds its bytes, and `layout` is a text that says how to read them.
    Neither may be changed.
    """

    __module__ = "opdock"

    def __init__(self, data: Any, layout: str) -> None:
        self.data = data
        self.layout = layout

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the weight."""
        return tuple([int(n) for n in _field(self.layout, _SHAPE)[1:-1].split(",") if n])

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        count: int = self.data.shape[0]
        return count

    @property
    def format(self) -> str:
        """The format's plugin and name, such as "reference/plain"."""
        return _field(self.layout, _FORMAT)

    @property
    def device(self) -> str:
        """The device's name, such as "cuda:0"."""
        return _field(self.layout, _DEVICE)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a packed weight cannot be pickled, since its format depends on the machine; "
            "store what it was packed from"
        )

    def __repr__(self) -> str:
        return f"<opdock.Packed {origin_of(self.layout)} as {self.format} on {self.device}>"
