"""Borrows a tensor through DLPack, which PyTorch offers in place of the buffer protocol."""

import ctypes
import math
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from typing import Any, Protocol

from ._errors import InvalidArgumentError, UnsupportedError
from ._native import ffi

_MAJOR_VERSION = 1
_READ_ONLY, _COPIED = 1, 2
# Ordinary memory, and what CUDA or ROCm has pinned.
_HOST_DEVICES = (1, 3, 11)
_TYPE_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", c_uint64),
        ("dl_tensor", _DLTensor),
    )


# Prototypes of our own, since other packages change those on `ctypes.pythonapi`.
_is_named = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Borrowed:
    """A tensor in host memory, which stays valid while this lives.

    Its capsule is never marked as used, so the producer's own destructor ends the loan.
    """

    def __init__(self, name: str, producer: SupportsDLPack) -> None:
        self._name = name
        self._capsule = _capsule_of(name, producer)
        tensor, flags = _unpack(name, self._capsule)
        if tensor.device_type not in _HOST_DEVICES:
            raise InvalidArgumentError(f"{name} is not in host memory; move it to the CPU")
        self._item_size, odd_bits = divmod(tensor.bits * tensor.lanes, 8)
        if odd_bits:
            raise UnsupportedError(f"{name} has elements that are not whole bytes")
        self._address = tensor.data + tensor.byte_offset
        self.shape: tuple[int, ...] = tuple(tensor.shape[: tensor.ndim])
        self._dense_strides = [math.prod(self.shape[at + 1 :]) for at in range(tensor.ndim)]
        self._strides = tensor.strides[: tensor.ndim] if tensor.strides else self._dense_strides
        # What is written to a copy would never reach the producer.
        self._is_writable = not flags & (_READ_ONLY | _COPIED)
        self.type_name = _type_name(tensor)

    def view(self) -> memoryview:
        """Its bytes. The view keeps the loan going."""
        size = math.prod(self.shape) * self._item_size
        steps = zip(self.shape, self._strides, self._dense_strides, strict=True)
        if size and any(length > 1 and stride != dense for length, stride, dense in steps):
            raise InvalidArgumentError(f"{self._name} is not C-contiguous; pass a contiguous copy")
        address = ffi.gc(ffi.cast("char *", self._address), lambda _: self)
        view = memoryview(ffi.buffer(address, size))
        return view if self._is_writable else view.toreadonly()

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Gives NumPy the elements as plain bytes, in any layout. Its own import lacks bfloat16."""
        return {
            "version": 3,
            "data": (self._address, True),
            "typestr": f"|V{self._item_size}",
            "shape": self.shape,
            "strides": tuple(stride * self._item_size for stride in self._strides),
        }


def _capsule_of(name: str, producer: Any) -> Any:
    if hasattr(producer, "detach"):
        # PyTorch lends no parameter as it is. This also keeps the memory when `module.to` swaps it.
        producer = producer.detach()
    if hasattr(producer, "is_neg") and producer.is_neg():
        raise InvalidArgumentError(f"{name} is yet to be negated; pass its resolve_neg()")
    try:
        try:
            return producer.__dlpack__(max_version=(_MAJOR_VERSION, 0))
        except TypeError:
            # The protocol's way to find a producer from before DLPack 1.0.
            return producer.__dlpack__()
    except (BufferError, RuntimeError) as error:
        raise InvalidArgumentError(f"{name} cannot be lent through DLPack: {error}") from None


def _unpack(name: str, capsule: Any) -> tuple[_DLTensor, int]:
    """The tensor, and its flags."""
    if _is_named(capsule, b"dltensor"):
        return _DLTensor.from_address(_address_in(capsule, b"dltensor")), 0
    if not _is_named(capsule, b"dltensor_versioned"):
        raise InvalidArgumentError(f"{name} gave no unused DLPack capsule")
    managed = _DLManagedTensorVersioned.from_address(_address_in(capsule, b"dltensor_versioned"))
    if managed.major != _MAJOR_VERSION:
        raise UnsupportedError(f"{name} uses DLPack {managed.major}, not {_MAJOR_VERSION}")
    return managed.dl_tensor, managed.flags


def _type_name(tensor: _DLTensor) -> str:
    """As NumPy and PyTorch call it."""
    family = _TYPE_FAMILIES.get(tensor.code)
    if family is None or tensor.lanes != 1:
        return f"DLPack's type {tensor.code} of {tensor.bits * tensor.lanes} bits"
    return family if family == "bool" else f"{family}{tensor.bits}"
