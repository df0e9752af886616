"""A device's unfinished work, and the host memory that is held for it."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from ._errors import DeviceFailedError, FileError, InvalidArgumentError, InvalidStateError, check
from ._handle import Handle, using
from ._native import ffi, lib

# The longest stay in C, and so the delay before Ctrl-C or a close on another thread is seen.
WAIT_SLICE_NS = 50_000_000
# More than one, so that the sweeps go round faster than calls add work.
UNFINISHED_PER_SWEEP = 2
# What a wait raises for work that has ended badly. An id that names no expert is an argument.
_FAILURES = (DeviceFailedError, FileError, InvalidArgumentError)


class Work:
    """One asynchronous call."""

    def __init__(
        self, *, holds: Any = None, source: Handle | None = None, is_download: bool = False
    ) -> None:
        self.holds = holds
        # The stream or experts whose weights it reads.
        self.source = source
        self.is_download = is_download
        self.after: Sequence[Work] = ()
        self.point = ffi.new("sluice_point *")
        self.reached = False


class Ledger:
    def __init__(self, device: Handle) -> None:
        self.device = device
        self.pending: set[Work] = set()
        # Only the order of sweeping: `pending` is what keeps memory alive.
        self._turns: deque[Work] = deque()
        device.on_destroyed = self._release_all

    def submit(self, work: Work, handles: Sequence[Handle], call: Callable[[Any], int]) -> None:
        """Runs `call`, which starts the work and writes its point."""
        try:
            self.pending.add(work)
            if work.source:
                work.source.works.add(work)
            using([self.device, *handles], lambda: check(call(work.point)))
        finally:
            # An exception does not prove that the work was refused, but a blank point does.
            if work.point.semaphore:
                self._turns.append(work)
            else:
                self._release(work)
        self.sweep()

    def wait(self, work: Work, nanoseconds: int) -> bool:
        def ask() -> bool:
            status = lib.sluice_wait(self.device.pointer, work.point, nanoseconds)
            if status != lib.SLUICE_ERROR_TIMEOUT:
                check(status)
            return bool(status == lib.SLUICE_OK)

        try:
            if not work.reached and using([self.device], ask):
                self._reach(work)
        except _FAILURES:
            self._release(work)
            raise
        except InvalidStateError:
            # The thread that closed the device may have seen it reached meanwhile.
            if not work.reached:
                raise
        return work.reached

    def has_ended(self, work: Work) -> bool:
        """Errors are left for whoever waits for the work."""
        try:
            return work not in self.pending or self.wait(work, 0)
        except (*_FAILURES, InvalidStateError):
            return True

    def sweep(self) -> None:
        """Lets go of finished work that nobody waits for, in constant amortised time."""
        unfinished = 0
        while unfinished < UNFINISHED_PER_SWEEP:
            try:
                work = self._turns.popleft()
            except IndexError:
                return
            if not self.has_ended(work):
                self._turns.append(work)
                unfinished += 1

    def _reach(self, last: Work) -> None:
        """A point implies all that it came after."""
        stack = [last]
        while stack:
            work = stack.pop()
            stack.extend(work.after)
            self._release(work)
            work.reached = True

    def _release(self, work: Work) -> None:
        work.holds, work.after = None, ()
        if source := work.source:
            source.works.discard(work)
            source.destroy_if_due()
        work.source = None
        self.pending.discard(work)

    def _release_all(self) -> None:
        for work in self.pending.copy():
            self._release(work)
        self._turns.clear()
