//! The one error type: a kind to branch on, and a message that names the cause.

/// What went wrong, as far as a program needs to tell cases apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or setting is wrong. Nothing was changed.
    InvalidArgument,
    /// The call does not fit the handle's state. Nothing was changed.
    InvalidState,
    /// A counter was never asked for.
    NotEnabled,
    /// A counter was asked for, and this machine cannot count it.
    Unavailable,
    /// The time ran out. The work goes on.
    Timeout,
    /// GPU or host memory ran out.
    OutOfMemory,
    /// There is no Vulkan driver, or no device that Sluice can use.
    NoDevice,
    /// The device, or this release of Sluice, cannot do what was asked.
    Unsupported,
    /// The device has failed for good, and can only be destroyed.
    DeviceFailed,
    /// A fault in Sluice.
    Internal,
    /// A file could not be read or written.
    Io,
    /// A function of the host's asked to stop.
    Cancelled,
}

/// A failure, with its cause and, where there is one, its cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// For a failed device, the failure that began it.
    #[source]
    cause: Option<Box<Error>>,
}

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, message, cause: None }
    }

    /// What every call answers once `cause` has failed the device.
    pub(crate) fn device_failed(cause: Self) -> Self {
        let message = format!("the device has failed and can only be destroyed: {cause}");
        Self { kind: ErrorKind::DeviceFailed, message, cause: Some(Box::new(cause)) }
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says where the failure happened, in front of the cause.
    pub(crate) fn within(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

/// An [`Error`] of the named kind, with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] of the named kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($kind, $($message)+));
        }
    };
}

pub(crate) use {ensure, error};
