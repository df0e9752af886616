//! Status codes, the last error, and the guard around every call.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use super::pointers::c_string;
use crate::error::{Error, ErrorKind, Result};
use crate::panics;

/// `SLUICE_OK`, or one of `SLUICE_ERROR_...`. Later releases may add errors.
pub type sluice_status = i32;

/// The call succeeded.
pub const SLUICE_OK: sluice_status = 0;
/// An argument or setting is wrong. Nothing was changed.
pub const SLUICE_ERROR_INVALID_ARGUMENT: sluice_status = 1;
/// The call does not fit the handle's state. Nothing was changed.
pub const SLUICE_ERROR_INVALID_STATE: sluice_status = 2;
/// The counter was never asked for.
pub const SLUICE_ERROR_NOT_ENABLED: sluice_status = 3;
/// The counter was asked for, and this machine cannot count it.
pub const SLUICE_ERROR_UNAVAILABLE: sluice_status = 4;
/// The time ran out. The work goes on.
pub const SLUICE_ERROR_TIMEOUT: sluice_status = 5;
/// GPU or host memory ran out. The device stays usable.
pub const SLUICE_ERROR_OUT_OF_MEMORY: sluice_status = 6;
/// There is no Vulkan driver, or no device that Sluice can use.
pub const SLUICE_ERROR_NO_DEVICE: sluice_status = 7;
/// The device, or this release of Sluice, cannot do what was asked.
pub const SLUICE_ERROR_UNSUPPORTED: sluice_status = 8;
/// The device has failed for good. Its unfinished work is void, and it can only be destroyed.
/// For a point after a `sluice_copy`, it may be the copy's other device.
pub const SLUICE_ERROR_DEVICE_FAILED: sluice_status = 9;
/// A fault in Sluice.
pub const SLUICE_ERROR_INTERNAL: sluice_status = 10;
/// A file could not be read or written.
pub const SLUICE_ERROR_IO: sluice_status = 11;
/// A function of the host's asked to stop.
pub const SLUICE_ERROR_CANCELLED: sluice_status = 12;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// This thread's last failure: its cause and, where there is one, its cure. Never NULL.
///
/// The text is Sluice's, and is valid until this thread's next failing call.
#[unsafe(no_mangle)]
pub extern "C" fn sluice_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs the body of a C function. No panic gets past it.
#[inline(always)]
pub(super) fn guard(body: impl FnOnce() -> Result<()>) -> sluice_status {
    panics::catch(|| body().map_or_else(keep_failure, |()| SLUICE_OK)).unwrap_or_else(keep_failure)
}

#[cold]
fn keep_failure(failure: Error) -> sluice_status {
    // A call from one of the host's exit handlers may find the variable gone.
    _ = LAST_ERROR.try_with(|last| last.replace(c_string(&failure.to_string())));
    match failure.kind() {
        ErrorKind::InvalidArgument => SLUICE_ERROR_INVALID_ARGUMENT,
        ErrorKind::InvalidState => SLUICE_ERROR_INVALID_STATE,
        ErrorKind::NotEnabled => SLUICE_ERROR_NOT_ENABLED,
        ErrorKind::Unavailable => SLUICE_ERROR_UNAVAILABLE,
        ErrorKind::Timeout => SLUICE_ERROR_TIMEOUT,
        ErrorKind::OutOfMemory => SLUICE_ERROR_OUT_OF_MEMORY,
        ErrorKind::NoDevice => SLUICE_ERROR_NO_DEVICE,
        ErrorKind::Unsupported => SLUICE_ERROR_UNSUPPORTED,
        ErrorKind::DeviceFailed => SLUICE_ERROR_DEVICE_FAILED,
        ErrorKind::Internal => SLUICE_ERROR_INTERNAL,
        ErrorKind::Io => SLUICE_ERROR_IO,
        ErrorKind::Cancelled => SLUICE_ERROR_CANCELLED,
    }
}
