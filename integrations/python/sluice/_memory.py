"""The host's memory, from the buffer protocol or from DLPack."""

import re
from typing import Any, NamedTuple, Protocol, TypeAlias

from ._dlpack import Borrowed, SupportsDLPack
from ._elements import ElementType, element_type
from ._errors import InvalidArgumentError
from ._native import ffi


class SupportsBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


# NumPy's types declare `__buffer__` only from Python 3.12 on.
class SupportsArray(Protocol):
    @property
    def __array_interface__(self) -> dict[str, Any]: ...


Memory: TypeAlias = SupportsBuffer | SupportsArray | SupportsDLPack


class Exported(NamedTuple):
    """Bytes that stay valid while `view` lives, and what they hold."""

    view: memoryview
    kind: ElementType
    shape: tuple[int, ...]


def export(name: str, memory: Any, *, writable: bool = False) -> Exported:
    """Borrows `memory`. Only DLPack cannot keep its owner from resizing it."""
    if getattr(getattr(memory, "dtype", None), "hasobject", False):
        raise InvalidArgumentError(f"{name} holds Python objects, not plain bytes")
    try:
        view = memoryview(memory)
    except TypeError:
        if hasattr(memory, "__dlpack__"):
            return _export_dlpack(name, memory, writable)
        raise TypeError(f"{name} must be a buffer or array, not {type(memory).__name__}") from None
    except ValueError as error:
        if not hasattr(memory, "dtype"):
            raise InvalidArgumentError(f"{name}: {error}") from None
        # Types such as bfloat16 have no buffer format, but plain bytes of that size do.
        view = memoryview(memory.view(f"V{memory.itemsize}"))
    _check(name, view, writable)
    return Exported(view, element_type(memory, view), view.shape or ())


def _export_dlpack(name: str, producer: SupportsDLPack, writable: bool) -> Exported:
    tensor = Borrowed(name, producer)
    _check(name, view := tensor.view(), writable)
    return Exported(view, None if tensor.type_name == "uint8" else tensor.type_name, tensor.shape)


def _check(name: str, view: memoryview, writable: bool) -> None:
    try:
        if "O" in re.sub(":[^:]*:", "", view.format):
            raise InvalidArgumentError(f"{name} holds Python objects, not plain bytes")
        # A silent copy would be made before `after`, and would hide a download's bytes.
        if not view.c_contiguous:
            raise InvalidArgumentError(f"{name} is not C-contiguous; pass a contiguous copy")
        if writable and view.readonly:
            raise InvalidArgumentError(f"{name} is read-only")
    except InvalidArgumentError:
        view.release()
        raise


def span(view: memoryview) -> tuple[Any, int]:
    """The address and size. They hold nothing, so a traceback with them blocks no resize."""
    return ffi.cast("void *", ffi.from_buffer(view)), view.nbytes
