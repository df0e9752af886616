"""Host memory that the GPU copies directly."""

import mmap

from ._convert import instance, struct, text, unsigned
from ._device import Device
from ._errors import OutOfMemoryError
from ._handle import Handle, Resource, using
from ._memory import Memory, export, span
from ._native import lib


class Pinned(Resource):
    """Pins the whole pages of `memory` until it is closed. Transfers recognise them by address."""

    def __init__(self, device: Device, memory: Memory) -> None:
        self._device = instance("device", device, Device)
        self._handle = Handle("pinned", device._handle, holds=export("memory", memory).view)
        self._handle.create(self, lib.sluice_pinned_register, *span(self._handle.holds))

    @classmethod
    def allocate(cls, device: Device, size: int) -> "Pinned":
        """Pins `size` new bytes, which are zero and start at a page."""
        # Not `sluice_pinned_create`: its memory goes with the device, even under a live array.
        size = unsigned("size", size, 63)
        try:
            pages = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE)
        except OSError as error:
            raise OutOfMemoryError(f"cannot allocate {size} bytes: {error.strerror}") from None
        return cls(device, memoryview(pages)[:size])

    @property
    def memory(self) -> memoryview:
        """The memory. A view stays valid after any close, as ordinary memory."""
        return using([self._handle], lambda: memoryview(self._handle.holds))

    @property
    def refusal(self) -> str | None:
        """Why the memory could not be pinned and goes through staging, or None."""

        def ask() -> str | None:
            info = self._handle.query(lib.sluice_pinned_get_info, struct("sluice_pinned_info"))
            return text(info.refusal) if info.refusal else None

        return using([self._handle], ask)
