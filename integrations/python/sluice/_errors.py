"""An exception class for each status."""

import builtins

from ._native import ffi, lib


class Error(Exception):
    """The base of Sluice's exceptions. Its text names the cause."""


class InvalidArgumentError(Error, ValueError):
    """An argument or setting is wrong. Nothing was changed."""


class InvalidStateError(Error):
    """The object is closed, or the call is out of turn. Nothing was changed."""


class NotEnabledError(Error, LookupError):
    """The counter was never asked for."""


class UnavailableError(Error):
    """The counter was asked for, and this machine cannot count it."""


class TimeoutError(Error, builtins.TimeoutError):
    """The time ran out. The work goes on."""


class OutOfMemoryError(Error, MemoryError):
    """GPU or host memory ran out. The device stays usable."""


class NoDeviceError(Error):
    """There is no Vulkan driver, or no device that Sluice can use."""


class UnsupportedError(Error):
    """The device, or this release of Sluice, cannot do what was asked."""


class DeviceFailedError(Error):
    """The device has failed for good. Its unfinished work is void."""


class InternalError(Error):
    """A fault in Sluice."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class CancelledError(Error):
    """A function of the host's asked to stop. Python raises what that function raised instead."""


CLASSES: dict[int, type[Error]] = {
    lib.SLUICE_ERROR_INVALID_ARGUMENT: InvalidArgumentError,
    lib.SLUICE_ERROR_INVALID_STATE: InvalidStateError,
    lib.SLUICE_ERROR_NOT_ENABLED: NotEnabledError,
    lib.SLUICE_ERROR_UNAVAILABLE: UnavailableError,
    lib.SLUICE_ERROR_TIMEOUT: TimeoutError,
    lib.SLUICE_ERROR_OUT_OF_MEMORY: OutOfMemoryError,
    lib.SLUICE_ERROR_NO_DEVICE: NoDeviceError,
    lib.SLUICE_ERROR_UNSUPPORTED: UnsupportedError,
    lib.SLUICE_ERROR_DEVICE_FAILED: DeviceFailedError,
    lib.SLUICE_ERROR_INTERNAL: InternalError,
    lib.SLUICE_ERROR_IO: FileError,
    lib.SLUICE_ERROR_CANCELLED: CancelledError,
}


def check(status: int) -> None:
    if status != lib.SLUICE_OK:
        text = ffi.string(lib.sluice_last_error()).decode(errors="replace")
        raise CLASSES.get(status, Error)(text)
