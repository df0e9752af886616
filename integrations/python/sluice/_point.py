"""Points, which order work."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from ._convert import instance
from ._device import Device
from ._errors import InvalidArgumentError, TimeoutError
from ._handle import Handle
from ._ledger import WAIT_SLICE_NS, Work
from ._native import ffi, lib


class Point:
    """The end of a transfer or a matmul. Pass it as `after` to order another. It may be dropped."""

    def __init__(self, device: Device, work: Work) -> None:
        self._device = device
        self._work = work

    def done(self) -> bool:
        """Whether it is reached. Raises as `wait` does if it never will be."""
        return self._device._ledger.wait(self._work, 0)

    def wait(self, timeout: float | None = None) -> None:
        """Blocks until it is reached, or for `timeout` seconds, without holding the GIL."""
        if timeout is not None and not timeout >= 0:
            raise InvalidArgumentError(f"timeout is {timeout}; it must be 0 or more, or None")
        ledger = self._device._ledger
        left = math.inf if timeout is None else float(timeout)
        deadline = time.monotonic() + left
        while not ledger.wait(self._work, int(min(left * 1e9, WAIT_SLICE_NS))):
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError(f"the point was not reached within {timeout} s")
        ledger.sweep()


def join(first: Point, /, *others: Point) -> Point:
    """A point that is reached once all of these are."""
    device, work = instance("a point", first, Point)._device, Work()
    work.after = [_work_of("a point", point, device) for point in (first, *others)]
    points = ffi.new("sluice_point[]", [earlier.point[0] for earlier in work.after])
    pointer = device._handle.pointer
    device._ledger.submit(
        work, [], lambda done: lib.sluice_join(pointer, points, len(points), done)
    )
    return Point(device, work)


def start(
    device: Device,
    work: Work,
    handles: Sequence[Handle],
    after: Point | None,
    function: Callable[..., int],
    *arguments: Any,
) -> Point:
    """Calls a C function whose last parameters are `after` and `done`."""
    if any(handle.parent is not device._handle for handle in handles):
        raise InvalidArgumentError("the operands belong to different devices")
    before = ffi.NULL
    if after is not None:
        work.after = [_work_of("after", after, device)]
        before = after._work.point
    device._ledger.submit(work, handles, lambda done: function(*arguments, before, done))
    return Point(device, work)


def _work_of(name: str, point: Point, device: Device) -> Work:
    # C would take the point of a destroyed device for a live semaphore.
    if instance(name, point, Point)._device is not device:
        raise InvalidArgumentError(f"{name} belongs to another device")
    return point._work
