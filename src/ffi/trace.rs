//! Traces: to a file, to VTune, or to the host's callbacks.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use super::pointers::{self, Versioned, borrow, destroy, read_versioned};
use super::status::{guard, sluice_status};
use crate::error::ensure;
use crate::{Sample, Sink, Span, SpanKind, Trace};

/// One run of a `sluice_perf`. Runs of different handles may overlap without nesting.
pub const SLUICE_SPAN_REGION: u32 = 1;
/// A worker's copy into or out of staging memory.
pub const SLUICE_SPAN_STAGING: u32 = 2;
/// A thread's time in `sluice_wait` or `sluice_flush`.
pub const SLUICE_SPAN_WAIT: u32 = 3;
/// One submission on a GPU queue. It has an `end` call only, some time after the fact.
pub const SLUICE_SPAN_GPU: u32 = 4;

/// The run ended with this sample.
pub const SLUICE_SAMPLE_LAST: u32 = 1;

/// A sink that gets the spans and samples of all handles and devices in the process.
pub struct sluice_trace(Trace);

/// A stretch of time on a thread or a GPU queue. Times are on `CLOCK_MONOTONIC`.
#[repr(C)]
pub struct sluice_trace_span {
    pub struct_size: u32,
    /// One of `SLUICE_SPAN_...`. Later releases may add kinds.
    pub kind: u32,
    /// The same at its begin and its end, and unique in the process.
    pub id: u64,
    /// A region's name, or a word such as "upload".
    pub name: *const c_char,
    /// The queue's name for a GPU span, and otherwise NULL.
    pub queue: *const c_char,
    /// The kernel's number for the thread that began it, or 0 for a GPU span.
    pub thread: u64,
    pub begin_ns: u64,
    /// 0 in a `begin` call.
    pub end_ns: u64,
    /// The bytes that it moved.
    pub bytes: u64,
}

/// How much a counter rose in a stretch of a run: all of the run, unless the handle samples.
#[repr(C)]
pub struct sluice_trace_sample {
    pub struct_size: u32,
    /// `SLUICE_SAMPLE_LAST`, or 0.
    pub flags: u32,
    pub region: *const c_char,
    pub counter: *const c_char,
    /// The kernel's number for the thread that created the region's handle.
    pub thread: u64,
    pub begin_ns: u64,
    pub end_ns: u64,
    pub value: f64,
}

/// A profiler's callbacks, each of which may be NULL. Any thread may call them, several at once.
/// They must not call Sluice. What they are given is valid during the call.
#[repr(C)]
pub struct sluice_trace_desc {
    pub struct_size: u32,
    pub reserved: u32,
    /// Passed to each.
    pub user: *mut c_void,
    /// Called on a span's thread as it begins.
    pub begin: Option<unsafe extern "C" fn(user: *mut c_void, span: *const sluice_trace_span)>,
    /// Called once a span has ended. Only a GPU span may have begun before the trace did.
    pub end: Option<unsafe extern "C" fn(user: *mut c_void, span: *const sluice_trace_span)>,
    pub sample: Option<unsafe extern "C" fn(user: *mut c_void, sample: *const sluice_trace_sample)>,
}

// SAFETY: pointers and optional functions, after the size.
unsafe impl Versioned for sluice_trace_desc {}

struct Callbacks(sluice_trace_desc);

// SAFETY: the header asks that any thread may call them.
unsafe impl Send for Callbacks {}
// SAFETY: and several at once.
unsafe impl Sync for Callbacks {}

impl Callbacks {
    fn call<T>(&self, callback: Option<unsafe extern "C" fn(*mut c_void, *const T)>, event: T) {
        if let Some(callback) = callback {
            // SAFETY: the host keeps its callbacks valid until it has destroyed the trace.
            unsafe { callback(self.0.user, &raw const event) };
        }
    }
}

fn span_in_c(span: &Span<'_>) -> sluice_trace_span {
    sluice_trace_span {
        struct_size: size_of::<sluice_trace_span>() as u32,
        kind: match span.kind {
            SpanKind::Region => SLUICE_SPAN_REGION,
            SpanKind::Staging => SLUICE_SPAN_STAGING,
            SpanKind::Wait => SLUICE_SPAN_WAIT,
            SpanKind::Gpu => SLUICE_SPAN_GPU,
        },
        id: span.id,
        name: span.name.as_ptr(),
        queue: span.queue.map_or(std::ptr::null(), CStr::as_ptr),
        thread: span.thread.into(),
        begin_ns: span.begin_ns,
        end_ns: span.end_ns,
        bytes: span.bytes,
    }
}

impl Sink for Callbacks {
    fn begin(&self, span: &Span<'_>) {
        self.call(self.0.begin, span_in_c(span));
    }

    fn end(&self, span: &Span<'_>) {
        self.call(self.0.end, span_in_c(span));
    }

    fn sample(&self, sample: &Sample<'_>) {
        let in_c = sluice_trace_sample {
            struct_size: size_of::<sluice_trace_sample>() as u32,
            flags: if sample.is_last { SLUICE_SAMPLE_LAST } else { 0 },
            region: sample.region.as_ptr(),
            counter: sample.counter.as_ptr(),
            thread: sample.thread.into(),
            begin_ns: sample.begin_ns,
            end_ns: sample.end_ns,
            value: sample.value,
        };
        self.call(self.0.sample, in_c);
    }
}

/// Starts to call a profiler's callbacks. `desc->user` must stay valid until the trace is destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_trace_create(
    desc: *const sluice_trace_desc,
    out: *mut *mut sluice_trace,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (desc, out) = (read_versioned(desc, "desc")?, pointers::out(out, "out")?);
        ensure!(desc.reserved == 0, InvalidArgument, "`desc->reserved` is not zero");
        out.set_handle(sluice_trace(Trace::to_sink(Arc::new(Callbacks(desc)))))
    })
}

/// Starts to write a file that Perfetto opens, as `SLUICE_TRACE` does. It replaces an earlier
/// trace or an empty file at `path`, and refuses any other with `SLUICE_ERROR_IO`. While another
/// trace is writing there, the process's number goes before the extension.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_trace_create_file(
    path: *const c_char,
    out: *mut *mut sluice_trace,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (path, out) = (pointers::c_text(path, "path")?, pointers::out(out, "out")?);
        out.set_handle(sluice_trace(Trace::to_file(Path::new(OsStr::from_bytes(path.to_bytes())))?))
    })
}

/// Writes out what is buffered. It fails with `SLUICE_ERROR_IO` if any of the trace has been lost.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_trace_flush(trace: *mut sluice_trace) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { borrow(trace, "trace") }?.0.flush())
}

/// Flushes and ends the trace. No callback runs once this has returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_trace_destroy(trace: *mut sluice_trace) {
    // SAFETY: the header's contract.
    unsafe { destroy(trace, |_| {}) }
}
