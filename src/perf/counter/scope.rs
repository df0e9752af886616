//! Whose work a handle counts.

pub(super) const OTHER_THREAD: &str = "it counts the thread that created the handle; start and stop there, or count the whole process";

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
