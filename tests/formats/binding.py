"""libsluice.so for the checks here. Every struct, constant and prototype comes from sluice.h."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_uint64, c_void_p
from typing import Any

from header import Header
from numpy.typing import NDArray

HEADER = Header()
# A hang must end the check too.
TIMEOUT_NS = 120 * 10**9


def __getattr__(name: str) -> Any:
    """`MatmulDesc` is the header's `sluice_matmul_desc`, and `TYPE_F16` its `SLUICE_TYPE_F16`."""
    type_name = "sluice" + re.sub("[A-Z]", r"_\g<0>", name).lower()
    found = HEADER.constants.get(f"SLUICE_{name}", HEADER.types.get(type_name))
    if found is None:
        raise AttributeError(f"sluice.h has neither SLUICE_{name} nor {type_name}")
    return found


class SluiceError(Exception):
    pass


class Device:
    """A device on which every call is waited for."""

    def __init__(self, library_path: str) -> None:
        self.lib = HEADER.load(library_path)
        self.handle = c_void_p()
        self.call("device_create", None, byref(self.handle))
        adapter, info = (HEADER.types[f"sluice_{it}_info"]() for it in ("adapter", "device"))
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
        done = HEADER.types["sluice_point"]()
        self.call(name, *arguments, None, byref(done))
        self.call("wait", self.handle, byref(done), TIMEOUT_NS)

    def row_size(self, sluice_type: int, columns: int) -> int:
        size = c_uint64()
        self.call("row_size", sluice_type, columns, byref(size))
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
        with self.create("buffer", contents.nbytes) as buffer:
            self.transfer("upload", buffer, contents)
            yield buffer

    def transfer(self, direction: str, buffer: c_void_p, host: NDArray[Any]) -> None:
        assert host.flags.c_contiguous
        self.finish(direction, buffer, 0, host.ctypes.data, host.nbytes)
