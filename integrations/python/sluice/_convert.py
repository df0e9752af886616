"""Checks Python's values, and turns them into C's."""

import operator
import re
from typing import Any, Protocol, TypeAlias, TypeVar

from ._errors import InvalidArgumentError
from ._native import ffi

T = TypeVar("T")


class SupportsBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


# NumPy's types declare `__buffer__` only from Python 3.12 on.
class SupportsArray(Protocol):
    @property
    def __array_interface__(self) -> dict[str, Any]: ...


Memory: TypeAlias = SupportsBuffer | SupportsArray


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


def export(name: str, memory: Any, *, writable: bool = False) -> memoryview:
    """The bytes of `memory`, which cannot be freed or resized while the result lives."""
    has_objects = f"{name} holds Python objects, not plain bytes"
    if getattr(getattr(memory, "dtype", None), "hasobject", False):
        raise InvalidArgumentError(has_objects)
    try:
        view = memoryview(memory)
    except TypeError:
        raise TypeError(f"{name} must be a buffer or array, not {type(memory).__name__}") from None
    except ValueError as error:
        if not hasattr(memory, "dtype"):
            raise InvalidArgumentError(f"{name}: {error}") from None
        # Types such as bfloat16 have no buffer format, but plain bytes of that size do.
        view = memoryview(memory.view(f"V{memory.itemsize}"))
    try:
        if "O" in re.sub(":[^:]*:", "", view.format):
            raise InvalidArgumentError(has_objects)
        # A silent copy would be made before `after`, and would hide a download's bytes.
        if not view.c_contiguous:
            raise InvalidArgumentError(f"{name} is not C-contiguous; pass a contiguous copy")
        if writable and view.readonly:
            raise InvalidArgumentError(f"{name} is read-only")
    except InvalidArgumentError:
        view.release()
        raise
    return view


def span(view: memoryview) -> tuple[Any, int]:
    """The address and size. They hold nothing, so a traceback with them blocks no resize."""
    return ffi.cast("void *", ffi.from_buffer(view)), view.nbytes


def read(kind: type[T], source: Any, **others: object) -> T:
    """Fills the dataclass `kind` from the struct's fields of the same names."""
    names = kind.__annotations__.keys() - others.keys()
    return kind(**{name: getattr(source, name) for name in names}, **others)
