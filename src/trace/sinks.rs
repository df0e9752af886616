//! The process's sinks, and the calls that reach them.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, RwLock};
use std::time::Duration;

use super::{Sample, Span, SpanKind};
use crate::error::Result;
use crate::locks::{locked, locked_within};
use crate::os::{self, Process};

/// Takes spans and samples. Any thread may call it, several at once. It must not call Sluice.
pub trait Sink: Send + Sync {
    /// Called on a span's thread as it begins.
    fn begin(&self, _span: &Span<'_>) {}
    /// Called once a span has ended.
    fn end(&self, _span: &Span<'_>) {}
    /// Called for each sample, or once a run for a counter that is not sampled.
    fn sample(&self, _sample: &Sample<'_>) {}
    /// Writes out what is buffered. It fails if that, or an earlier write, has failed.
    fn flush(&self) -> Result<()> {
        Ok(())
    }
    /// Called at exit, perhaps from a signal handler that has interrupted one of the other calls.
    fn flush_within(&self, _patience: Duration) {}
}

/// A sink that gets all of the process's spans and samples until this is dropped.
pub struct Trace {
    sinks: &'static Sinks,
    sink: Arc<dyn Sink>,
}

pub(super) struct Sinks {
    process: Process,
    has_any: AtomicBool,
    /// Each with the first span that it sees, so that it gets no end without the begin.
    list: RwLock<Vec<(u64, Arc<dyn Sink>)>>,
    /// The sinks that the environment asked for, once they have started.
    pub from_environment: Mutex<Option<Vec<Trace>>>,
    /// A forked child cannot free its parent's. This keeps a leak checker from reporting them.
    _inherited: AtomicPtr<Sinks>,
}

static SINKS: AtomicPtr<Sinks> = AtomicPtr::new(std::ptr::null_mut());

impl Sinks {
    /// A forked child starts with none, since the parent's may be locked by threads that it lacks.
    #[inline]
    fn existing() -> Option<&'static Self> {
        // SAFETY: what is stored there is never freed.
        unsafe { SINKS.load(Ordering::Acquire).as_ref() }.filter(|sinks| sinks.process.is_current())
    }

    pub fn get() -> &'static Self {
        loop {
            let earlier = SINKS.load(Ordering::Acquire);
            if let Some(sinks) = Self::existing() {
                return sinks;
            }
            let new = Box::into_raw(Box::new(Self {
                process: Process::current(),
                has_any: AtomicBool::new(false),
                list: RwLock::default(),
                from_environment: Mutex::default(),
                _inherited: AtomicPtr::new(earlier),
            }));
            if SINKS.compare_exchange(earlier, new, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}

impl Trace {
    /// Sends everything to `sink`.
    pub fn to_sink(sink: Arc<dyn Sink>) -> Self {
        let sinks = Sinks::get();
        let mut list = locked(sinks.list.write());
        list.push((next_id(), sink.clone()));
        sinks.has_any.store(true, Ordering::Relaxed);
        Self { sinks, sink }
    }

    /// Writes out what is buffered. It fails if that, or an earlier write, has failed.
    pub fn flush(&self) -> Result<()> {
        self.sinks.process.check()?;
        self.sink.flush()
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        if self.sinks.process.is_current() {
            let mut list = locked(self.sinks.list.write());
            list.retain(|(_, sink)| !Arc::ptr_eq(sink, &self.sink));
            self.sinks.has_any.store(!list.is_empty(), Ordering::Relaxed);
            drop(list);
            _ = self.sink.flush();
        }
    }
}

#[inline]
pub(crate) fn is_on() -> bool {
    Sinks::existing().is_some_and(|sinks| sinks.has_any.load(Ordering::Relaxed))
}

pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn tell_each(id: u64, tell: impl Fn(&dyn Sink)) {
    if let Some(sinks) = Sinks::existing() {
        let list = locked(sinks.list.read());
        list.iter().filter(|(first, _)| *first <= id).for_each(|(_, sink)| tell(&**sink));
    }
}

/// Begins a span on this thread, if anything listens.
#[inline]
pub(crate) fn begin(kind: SpanKind, name: &CStr, bytes: u64) -> Option<Span<'_>> {
    if is_on() { Some(announce(kind, name, bytes)) } else { None }
}

#[inline(never)]
fn announce(kind: SpanKind, name: &CStr, bytes: u64) -> Span<'_> {
    let (id, thread, begin_ns) = (next_id(), os::thread_number(), os::now_ns());
    let span = Span { id, kind, name, queue: None, thread, begin_ns, end_ns: 0, bytes };
    tell_each(id, |sink| sink.begin(&span));
    span
}

pub(crate) fn end(span: &Span<'_>) {
    tell_each(span.id, |sink| sink.end(span));
}

pub(crate) fn sample(sample: &Sample<'_>) {
    tell_each(u64::MAX, |sink| sink.sample(sample));
}

pub(crate) fn flush_all() {
    tell_each(u64::MAX, |sink| _ = sink.flush());
}

pub(super) fn flush_at_exit() {
    const PATIENCE: Duration = Duration::from_millis(200);
    if let Some(list) =
        Sinks::existing().and_then(|sinks| locked_within(PATIENCE, || sinks.list.try_read()))
    {
        list.iter().for_each(|(_, sink)| sink.flush_within(PATIENCE));
    }
}

/// A span that ends when this is dropped.
pub(crate) struct Activity(Option<Span<'static>>);

impl Activity {
    pub fn begin(kind: SpanKind, name: &'static CStr, bytes: u64) -> Self {
        Self(begin(kind, name, bytes))
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        if let Some(span) = self.0 {
            end(&Span { end_ns: os::now_ns(), ..span });
        }
    }
}
