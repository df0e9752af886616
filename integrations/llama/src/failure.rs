//! Errors inside the plug-in, which never reach llama.cpp.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

/// Turns a panic into an error. `step` must call nothing of ggml's that throws.
pub fn guarded<T>(step: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(step)).map_err(|_| "Sluice has a bug")?
}

/// The library says that its device has failed. To llama.cpp's users a device is their GPU, which
/// still works, so they are given the cause alone.
pub fn root_cause(error: &dyn Error) -> String {
    error.source().unwrap_or(error).to_string()
}

/// Whether a weight could not be read from its file. Such a batch is not left to llama.cpp, whose own
/// read from the mapping would be a SIGBUS.
pub fn is_failed_read(cause: &(dyn Error + 'static)) -> bool {
    cause.downcast_ref().map(sluice::Error::kind) == Some(sluice::ErrorKind::Io)
}

/// What the user is told of a batch that has no results.
pub fn lost_batch(cause: &str) -> String {
    format!("a batch is lost, since a transfer failed: {cause}")
}
