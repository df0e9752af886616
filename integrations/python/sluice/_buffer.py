"""GPU memory, and transfers to and from it."""

from collections.abc import Callable, Collection

from ._convert import instance, unsigned
from ._device import Device
from ._elements import Contents, can_receive
from ._errors import InvalidArgumentError
from ._handle import Handle, Resource
from ._ledger import Work
from ._memory import Memory, export, span
from ._model import Source, export_source
from ._native import lib
from ._point import Point, start


class Buffer(Resource):
    """`size` bytes of GPU memory, with undefined contents.

    It remembers the type of what each range was given, and refuses to read that as another.
    """

    def __init__(self, device: Device, size: int) -> None:
        self._device = instance("device", device, Device)
        self._size = unsigned("size", size)
        self._contents = Contents()
        self._handle = Handle("buffer", device._handle)
        self._handle.create(self, lib.sluice_buffer_create, self._size)

    @property
    def size(self) -> int:
        """The size in bytes."""
        return self._size

    def upload(self, source: Source, *, offset: int = 0, after: Point | None = None) -> Point:
        """Starts to copy all of `source` to `offset`. Do not write to it until that is done."""
        offset = unsigned("offset", offset)
        work = Work()
        work.holds, kind, _ = export_source("source", source)
        size = work.holds.nbytes
        point = self._transfer(lib.sluice_upload, work, offset, after)
        self._contents.record(offset, size, kind)
        return point

    def download(self, target: Memory, *, offset: int = 0, after: Point | None = None) -> Point:
        """Starts to fill all of `target` from `offset`. Do not use it until that is done."""
        offset = unsigned("offset", offset)
        work = Work(is_download=True)
        work.holds, kind, _ = export("target", target, writable=True)
        try:
            if kind:
                self._check_target(kind, offset, work.holds.nbytes)
        except BaseException:
            # Or the traceback would keep the target from being resized.
            work.holds = None
            raise
        return self._transfer(lib.sluice_download, work, offset, after)

    def _check_target(self, kind: str, offset: int, size: int) -> None:
        for stored in self._types(offset, size):
            if not can_receive(kind, stored):
                raise InvalidArgumentError(
                    f"target holds {kind}, but that part of the buffer holds {stored}; "
                    f"pass an array of {stored}, or one of uint8 for the bytes"
                )

    def _check_operand(self, name: str, wanted: str, offset: int, count: int) -> None:
        """A kernel is to read `count` values of `wanted`, which has 4 bytes, from `offset` on."""
        for kind in self._types(offset, 4 * count):
            if kind != wanted:
                raise InvalidArgumentError(
                    f"{name} holds {kind}, but must hold {wanted}; convert it before the upload"
                )

    def _types(self, offset: int, size: int) -> Collection[str]:
        # In a forked child, a thread that is gone may hold the lock of the contents.
        self._handle.check_open()
        return self._contents.types(offset, size)

    def _transfer(
        self, function: Callable[..., int], work: Work, offset: int, after: Point | None
    ) -> Point:
        arguments = (self._handle.pointer, offset, *span(work.holds))
        try:
            return start(self._device, work, [self._handle], after, function, *arguments)
        finally:
            if not work.point.semaphore:
                work.holds = None
