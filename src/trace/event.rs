//! What a sink is told. Times are nanoseconds on `CLOCK_MONOTONIC`.

use std::ffi::CStr;

/// What a span's time went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SpanKind {
    /// One run of a [`crate::Perf`]. Runs of different handles may overlap without nesting.
    Region,
    /// A worker's copy into or out of staging memory.
    Staging,
    /// A thread's wait for a point.
    Wait,
    /// One submission on a GPU queue. It is only told once it has ended.
    Gpu,
}

/// A stretch of time on a thread or a GPU queue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Span<'a> {
    /// The same at its begin and its end, and unique in the process.
    pub id: u64,
    /// Its kind.
    pub kind: SpanKind,
    /// A region's name, or a word such as `upload`.
    pub name: &'a CStr,
    /// For a GPU span, the queue's name.
    pub queue: Option<&'a CStr>,
    /// The kernel's number for the thread that began it, or 0 for a GPU span.
    pub thread: u32,
    /// When it began.
    pub begin_ns: u64,
    /// When it ended, or 0 while it goes on.
    pub end_ns: u64,
    /// The bytes that it moved.
    pub bytes: u64,
}

/// How much a counter rose in a stretch of a region's run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sample<'a> {
    /// The region's name.
    pub region: &'a CStr,
    /// The kernel's number for the thread that made the region's handle.
    pub thread: u32,
    /// The counter's name.
    pub counter: &'a CStr,
    /// When the stretch began.
    pub begin_ns: u64,
    /// When it ended.
    pub end_ns: u64,
    /// The rise.
    pub value: f64,
    /// Whether the run ended with it.
    pub is_last: bool,
}
