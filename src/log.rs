//! Messages for the host. Sluice itself never prints.

use std::sync::Arc;

/// How much a message matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogLevel {
    /// The device has failed.
    Error,
    /// Something works, but slower than was asked for.
    Warning,
    /// A choice that Sluice made.
    Info,
}

type Callback = dyn Fn(LogLevel, &str) + Send + Sync;

/// Where a device's messages go. The default drops them.
#[derive(Clone, Default)]
pub struct Log(Option<Arc<Callback>>);

impl Log {
    /// Sends messages to `callback`, from any thread. It must not call Sluice.
    pub fn new(callback: impl Fn(LogLevel, &str) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(callback)))
    }

    pub(crate) fn write(&self, level: LogLevel, message: &str) {
        if let Some(callback) = &self.0 {
            callback(level, message);
        }
    }
}
