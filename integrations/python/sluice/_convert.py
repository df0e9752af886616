"""Checks Python's values, and turns them into C's."""

import operator
from typing import Any, TypeVar

from ._errors import InvalidArgumentError
from ._native import ffi

T = TypeVar("T")


def instance(name: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
    return value


def unsigned(name: str, value: int, bits: int = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not 0 <= number < 1 << bits:
        raise InvalidArgumentError(f"{name} is {number}; it must be from 0 to 2**{bits} - 1")
    return number


def position(what: str, index: int, count: int) -> int:
    """Where `index`, which may count from the end, is among `count` items."""
    if not -count <= operator.index(index) < count:
        raise IndexError(f"there is no {what} {index} among {count}")
    return operator.index(index) % count


def setting(name: str, value: int | None, bits: int = 64) -> int:
    """C takes 0 for the default, so a budget that works out at 0 must not get through."""
    if value is None:
        return 0
    if (number := unsigned(name, value, bits)) == 0:
        raise InvalidArgumentError(f"{name} is 0; leave it out for the default")
    return number


def c_string(name: str, value: str | bytes) -> Any:
    data = value if isinstance(value, bytes) else instance(name, value, str).encode()
    if b"\0" in data:
        raise InvalidArgumentError(f"{name} has a NUL character")
    return ffi.new("char[]", data)


def text(pointer: Any) -> str:
    return str(ffi.string(pointer), errors="replace")


def struct(kind: str, **fields: object) -> Any:
    """The struct does not keep alive what its fields point to."""
    return ffi.new(f"{kind} *", {"struct_size": ffi.sizeof(kind), **fields})


def read(kind: type[T], source: Any, **others: object) -> T:
    """Fills the dataclass `kind` from the struct's fields of the same names."""
    names = kind.__annotations__.keys() - others.keys()
    return kind(**{name: getattr(source, name) for name in names}, **others)
