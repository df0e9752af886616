//! Whose work a handle counts.

/// Which threads are counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// The thread that makes the handle.
    #[default]
    Thread,
    /// Every thread of the process, those made later too.
    Process,
}
