"""The device."""

import contextlib
from dataclasses import dataclass

from ._convert import c_string, read, setting, struct, text, unsigned
from ._errors import FileError, InvalidStateError
from ._handle import Handle, Resource, using
from ._ledger import WAIT_SLICE_NS, Ledger
from ._native import ffi, lib


@dataclass(frozen=True, kw_only=True)
class DeviceStats:
    """Bytes of the transfers that have started, by direction and then by route.

    Uploads from files are also counted by where their bytes were found. A hit is one tensor of an
    expert, or a piece of a weight.
    """

    uploaded_bytes: int
    downloaded_bytes: int
    direct_bytes: int
    staged_bytes: int
    in_place_bytes: int
    ram_cache_hits: int
    ram_cache_bytes: int
    page_cache_hits: int
    page_cache_bytes: int
    disk_hits: int
    disk_bytes: int


@dataclass(frozen=True, kw_only=True)
class RamInfo:
    """The RAM cache, which fills in the background.

    Streams and experts send `wanted_bytes` of files again and again. It holds `cached_bytes` of
    them, in the `pinned_bytes` that it has taken.
    """

    pinned_bytes: int
    wanted_bytes: int
    cached_bytes: int
    is_filling: bool


class Device(Resource):
    """A GPU. `adapter` is an index or a part of a name; the default is the best one.

    `ram_size` is the most pinned memory for weights from files, or 0 for none.
    Settings that are left out come from the environment, as in C.
    """

    def __init__(
        self,
        adapter: int | str | None = None,
        *,
        workers: int | None = None,
        staging_size: int | None = None,
        ram_size: int | None = None,
    ) -> None:
        name = ffi.NULL if adapter is None else c_string("adapter", str(adapter))
        desc = struct(
            "sluice_device_desc",
            adapter=name,
            workers=setting("workers", workers, 32),
            staging_size=setting("staging_size", staging_size),
        )
        if ram_size is not None:
            desc.ram_size = unsigned("ram_size", ram_size)
            # C takes 0 for the default.
            desc.disabled_features = 0 if desc.ram_size else lib.SLUICE_FEATURE_RAM_CACHE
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

    def ram_info(self) -> RamInfo:
        """What the RAM cache has taken and holds."""
        info = self._handle.query(lib.sluice_device_get_ram_info, struct("sluice_ram_info"))
        return read(RamInfo, info, is_filling=bool(info.is_filling))

    def close(self) -> None:
        """Waits for pending downloads, cancels other work, and closes all that is on the device."""
        try:
            with contextlib.suppress(InvalidStateError):
                self._finish_downloads()
        finally:
            self._handle.close()

    def _finish_downloads(self) -> None:
        failure = None
        for work in self._ledger.pending.copy():
            try:
                while work.is_download and work.point.semaphore:
                    if self._ledger.wait(work, WAIT_SLICE_NS):
                        break
            except FileError as error:
                # The device goes on, so the other downloads can still arrive.
                failure = error
        if failure:
            raise failure

    def __exit__(self, *exception: object) -> None:
        # After an exception, such as Ctrl-C, nobody wants the downloads.
        if exception[0] is None:
            self.close()
        else:
            self._handle.close()
