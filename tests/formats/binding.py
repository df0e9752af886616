"""The part of sluice.h that the format check needs."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import Structure, byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from numpy.typing import NDArray

MATMUL_FULL_PRECISION = 1
MATMUL_X_PER_EXPERT = 2
# A hang must end the check too.
TIMEOUT_NS = 120 * 10**9


def fields(kind: type, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Sized(Structure):
    _fields_ = fields(c_uint32, "struct_size")

    def __init__(self, **values: object) -> None:
        unknown = [name for name in values if not hasattr(type(self), name)]
        assert not unknown, f"{type(self).__name__} has no field {unknown}"
        super().__init__(struct_size=ctypes.sizeof(type(self)), **values)


class Point(Structure):
    _fields_ = fields(c_uint64, "semaphore value")


class Weight(Structure):
    _fields_ = fields(c_void_p, "data") + fields(c_uint64, "size")


class AdapterInfo(Sized):
    _fields_ = (
        fields(c_uint32, "index kind api_version")
        + fields(c_uint64, "memory_size")
        + fields(c_char_p, "name driver unusable")
    )


class DeviceInfo(Sized):
    _fields_ = (
        fields(c_uint32, "features compute_family compute_index transfer_family transfer_index")
        + fields(c_uint32, "transfer_queue workers")
        + fields(c_char_p, "transfer_reason")
        + fields(c_uint64, "staging_size max_buffer_size cooperative_types")
    )


class StreamDesc(Sized):
    _fields_ = (
        fields(c_uint32, "flags")
        + fields(c_void_p, "weights")
        + fields(c_size_t, "weight_count")
        + fields(c_uint64, "budget ring_size alignment")
        + fields(c_void_p, "ring_buffers")
        + fields(c_size_t, "ring_buffer_count")
        + fields(c_void_p, "on_demand")
        + fields(c_size_t, "on_demand_count")
        + fields(c_void_p, "row_sizes")
    )


class StreamInfo(Sized):
    _fields_ = fields(c_uint32, "reserved") + fields(
        c_uint64, "budget ring_bytes resident_bytes bytes_per_pass"
    )


OPERANDS = (
    fields(c_void_p, "x")
    + fields(c_uint64, "x_offset")
    + fields(c_void_p, "y")
    + fields(c_uint64, "y_offset")
)


class MatmulDesc(Sized):
    _fields_ = (
        fields(c_uint32, "flags weight_type reserved")
        + fields(c_uint64, "rows columns batch")
        + fields(c_void_p, "stream")
        + fields(c_size_t, "weight_index")
        + fields(c_void_p, "weights")
        + fields(c_uint64, "weights_offset")
        + OPERANDS
    )


class ExpertTensor(Structure):
    _fields_ = fields(c_void_p, "data") + fields(c_uint64, "size expert_count")


class ExpertsDesc(Sized):
    _fields_ = (
        fields(c_uint32, "flags")
        + fields(c_void_p, "tensors")
        + fields(c_size_t, "tensor_count")
        + fields(c_uint64, "budget")
    )


class ExpertsStats(Sized):
    _fields_ = fields(c_uint32, "reserved") + fields(
        c_uint64, "gpu_bytes hits misses copies sent_bytes saved_bytes"
    )


class ExpertMatmulDesc(Sized):
    _fields_ = (
        fields(c_uint32, "flags weight_type experts_per_token")
        + fields(c_uint64, "rows columns batch")
        + fields(c_void_p, "experts")
        + fields(c_size_t, "tensor_index")
        + fields(c_void_p, "ids")
        + OPERANDS
    )


class SluiceError(Exception):
    pass


class Device:
    """A device on which every call is waited for."""

    def __init__(self, library_path: str) -> None:
        self.lib = ctypes.CDLL(library_path)
        self.lib.sluice_last_error.restype = c_char_p
        self.handle = c_void_p()
        self.call("device_create", None, byref(self.handle))
        adapter, info = AdapterInfo(), DeviceInfo()
        self.call("device_get_adapter", self.handle, byref(adapter))
        self.call("device_get_info", self.handle, byref(info))
        self.name: str = adapter.name.decode()
        self.cooperative_types: int = info.cooperative_types

    def is_cooperative(self, sluice_type: int) -> bool:
        return bool(self.cooperative_types >> sluice_type & 1)

    def close(self) -> None:
        self.lib.sluice_device_destroy(self.handle)

    def call(self, name: str, *arguments: object) -> None:
        if getattr(self.lib, f"sluice_{name}")(*arguments) != 0:
            raise SluiceError(f"sluice_{name}: {self.lib.sluice_last_error().decode()}")

    def finish(self, name: str, *arguments: object) -> None:
        done = Point()
        self.call(name, *arguments, None, byref(done))
        self.call("wait", self.handle, byref(done), c_uint64(TIMEOUT_NS))

    def row_size(self, sluice_type: int, columns: int) -> int:
        size = c_uint64()
        self.call("row_size", c_uint32(sluice_type), c_uint64(columns), byref(size))
        return size.value

    @contextmanager
    def create(self, kind: str, argument: object) -> Iterator[c_void_p]:
        handle = c_void_p()
        self.call(f"{kind}_create", self.handle, argument, byref(handle))
        try:
            yield handle
        finally:
            getattr(self.lib, f"sluice_{kind}_destroy")(handle)

    @contextmanager
    def buffer(self, contents: NDArray[Any]) -> Iterator[c_void_p]:
        with self.create("buffer", c_uint64(contents.nbytes)) as buffer:
            self.transfer("upload", buffer, contents)
            yield buffer

    def transfer(self, direction: str, buffer: c_void_p, host: NDArray[Any]) -> None:
        assert host.flags.c_contiguous
        self.finish(
            direction, buffer, c_uint64(0), c_void_p(host.ctypes.data), c_uint64(host.nbytes)
        )
