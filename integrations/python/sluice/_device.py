"""The device."""

import contextlib
from dataclasses import dataclass

from ._convert import c_string, read, setting, struct, text
from ._errors import InvalidStateError
from ._handle import Handle, Resource, using
from ._ledger import WAIT_SLICE_NS, Ledger
from ._native import ffi, lib


@dataclass(frozen=True, kw_only=True)
class DeviceStats:
    """Bytes of the transfers that have started, by direction and then by route."""

    uploaded_bytes: int
    downloaded_bytes: int
    direct_bytes: int
    staged_bytes: int
    in_place_bytes: int


class Device(Resource):
    """A GPU. `adapter` is an index or a part of a name; the default is the best one.

    Settings that are left out come from the environment, as in C.
    """

    def __init__(
        self,
        adapter: int | str | None = None,
        *,
        workers: int | None = None,
        staging_size: int | None = None,
    ) -> None:
        name = ffi.NULL if adapter is None else c_string("adapter", str(adapter))
        desc = struct(
            "sluice_device_desc",
            adapter=name,
            workers=setting("workers", workers, 32),
            staging_size=setting("staging_size", staging_size),
        )
        self._handle = Handle("device")
        self._ledger = Ledger(self._handle)
        self._handle.create(self, lib.sluice_device_create, desc)

    @property
    def name(self) -> str:
        """The adapter's name."""
        handle, info = self._handle, struct("sluice_adapter_info")
        return using([handle], lambda: text(handle.query(lib.sluice_device_get_adapter, info).name))

    @property
    def max_buffer_size(self) -> int:
        """The size limit of one buffer."""
        info = self._handle.query(lib.sluice_device_get_info, struct("sluice_device_info"))
        return int(info.max_buffer_size)

    def stats(self) -> DeviceStats:
        """The bytes moved so far."""
        stats = self._handle.query(lib.sluice_device_get_stats, struct("sluice_device_stats"))
        return read(DeviceStats, stats)

    def close(self) -> None:
        """Waits for pending downloads, cancels other work, and closes all that is on the device."""
        try:
            with contextlib.suppress(InvalidStateError):
                for work in self._ledger.pending.copy():
                    while work.is_download and work.point.semaphore:
                        if self._ledger.wait(work, WAIT_SLICE_NS):
                            break
        finally:
            self._handle.close()

    def __exit__(self, *exception: object) -> None:
        # After an exception, such as Ctrl-C, nobody wants the downloads.
        if exception[0] is None:
            self.close()
        else:
            self._handle.close()
