"""GPU memory, and transfers to and from it."""

from collections.abc import Callable

from ._convert import Memory, export, instance, span, unsigned
from ._device import Device
from ._handle import Handle, Resource
from ._ledger import Work
from ._native import lib
from ._point import Point, start


class Buffer(Resource):
    """`size` bytes of GPU memory, with undefined contents."""

    def __init__(self, device: Device, size: int) -> None:
        self._device = instance("device", device, Device)
        self._size = unsigned("size", size)
        self._handle = Handle("buffer", device._handle)
        self._handle.create(self, lib.sluice_buffer_create, self._size)

    @property
    def size(self) -> int:
        """The size in bytes."""
        return self._size

    def upload(self, source: Memory, *, offset: int = 0, after: Point | None = None) -> Point:
        """Starts to copy all of `source` to `offset`. Do not write to it until that is done."""
        offset = unsigned("offset", offset)
        return self._transfer(
            lib.sluice_upload, Work(holds=export("source", source)), offset, after
        )

    def download(self, target: Memory, *, offset: int = 0, after: Point | None = None) -> Point:
        """Starts to fill all of `target` from `offset`. Do not use it until that is done."""
        offset = unsigned("offset", offset)
        work = Work(holds=export("target", target, writable=True), is_download=True)
        return self._transfer(lib.sluice_download, work, offset, after)

    def _transfer(
        self, function: Callable[..., int], work: Work, offset: int, after: Point | None
    ) -> Point:
        arguments = (self._handle.pointer, offset, *span(work.holds))
        try:
            return start(self._device, work, [self._handle], after, function, *arguments)
        finally:
            if not work.point.semaphore:
                work.holds = None
