//! A trace file in the Trace Event Format: a JSON array, which is whole after every write.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use super::destination;
use super::trace_event::{Args, LocalId, Micros, Phase, TraceEvent};
use super::{Sample, Sink, Span, SpanKind, Trace};
use crate::error::{Error, Result, error};
use crate::locks::{locked, locked_within};
use crate::os;

/// The buffer is written with the first event that finds it this large or this old.
const MOST_BUFFERED: usize = 64 << 10;
const LONGEST_BUFFERED_NS: u64 = 1_000_000_000;
const CLOSING: &[u8] = b"\n]\n";
/// Queues appear as threads, with numbers above any that Linux gives.
const FIRST_QUEUE_THREAD: u32 = 1 << 23;

struct FileSink {
    path: PathBuf,
    writer: Mutex<Writer>,
}

struct Writer {
    file: File,
    process: u32,
    /// Where the closing bracket is, which the next write replaces.
    end: u64,
    buffer: Vec<u8>,
    written_at_ns: u64,
    failure: Option<io::Error>,
    named_threads: HashSet<u32>,
    queues: HashMap<CString, u32>,
    /// For each region's name, the first thread that had it.
    regions: HashMap<CString, u32>,
    /// The runs under way, by their spans' ids.
    runs: HashMap<u64, Run>,
}

struct Run {
    region: String,
    thread: u32,
    begin_ns: u64,
}

fn refusal(path: &Path, cause: &io::Error) -> Error {
    error!(Io, "cannot write a trace to {}: {cause}", path.display())
}

impl Trace {
    /// Writes a file that Perfetto opens. It replaces an earlier trace or an empty file, and refuses
    /// any other. While another trace has that file, the process's number is added.
    pub fn to_file(path: &Path) -> Result<Self> {
        Ok(Self::to_sink(Arc::new(FileSink::create(path)?)))
    }

    /// Refuses what [`Trace::to_file`] would, and changes no file. For a trace that starts much later.
    pub fn check_file(path: &Path) -> Result<()> {
        destination::check(path).map_err(|cause| refusal(path, &cause))
    }
}

impl FileSink {
    fn create(path: &Path) -> Result<Self> {
        let (path, file) = destination::open(path).map_err(|cause| refusal(path, &cause))?;
        let program = std::env::current_exe().unwrap_or_default();
        let program = program.file_name().unwrap_or_default().to_string_lossy();
        let mut writer = Writer {
            file,
            process: std::process::id(),
            end: 0,
            buffer: Vec::new(),
            written_at_ns: 0,
            failure: None,
            named_threads: HashSet::new(),
            queues: HashMap::new(),
            regions: HashMap::new(),
            runs: HashMap::new(),
        };
        writer.add("process_name", Phase::Metadata { tid: None, args: Args::Name(&program) });
        static AT_EXIT: Once = Once::new();
        extern "C" fn flush_at_exit() {
            _ = crate::panics::catch(super::sinks::flush_at_exit);
        }
        AT_EXIT.call_once(|| os::at_exit(flush_at_exit));
        let sink = Self { path, writer: Mutex::new(writer) };
        sink.flush().map(|()| sink)
    }
}

impl Writer {
    fn add(&mut self, name: &str, phase: Phase<'_>) {
        let is_first = self.end == 0 && self.buffer.is_empty();
        self.buffer.extend(if is_first { "[" } else { ",\n" }.as_bytes());
        let event = TraceEvent { ph: phase.letter(), pid: self.process, name, phase };
        serde_json::to_writer(&mut self.buffer, &event).expect("all keys are strings");
    }

    /// Regions may overlap, which the slices of one thread may not. So a run is an async event.
    fn add_run(&mut self, id: u64, run: &Run, end_ns: u64) {
        for (is_end, time) in [(false, run.begin_ns), (true, end_ns)] {
            let (tid, id2, ts) = (run.thread, LocalId::new(id), Micros(time));
            let phase =
                Phase::Async { is_end, cat: "region", tid, id2, ts, args: Args::Thread(tid) };
            self.add(&run.region, phase);
        }
    }

    /// Writes all that is left. A run that is still under way is shown as far as it has come.
    fn finish(&mut self) {
        let end_ns = os::now_ns();
        for (id, run) in std::mem::take(&mut self.runs) {
            self.add_run(id, &run, end_ns);
        }
        self.write();
    }

    fn name_thread(&mut self, thread: u32, name: &str) {
        self.add("thread_name", Phase::Metadata { tid: Some(thread), args: Args::Name(name) });
    }

    /// The number of the thread as which a GPU queue appears.
    fn queue_thread(&mut self, queue: &CStr) -> u32 {
        self.queues.get(queue).copied().unwrap_or_else(|| {
            let thread = FIRST_QUEUE_THREAD + self.queues.len() as u32;
            self.queues.insert(queue.to_owned(), thread);
            self.name_thread(thread, &queue.to_string_lossy());
            thread
        })
    }

    fn write_if_due(&mut self, now_ns: u64) {
        if self.buffer.len() >= MOST_BUFFERED || now_ns > self.written_at_ns + LONGEST_BUFFERED_NS {
            self.write();
        }
    }

    fn write(&mut self) {
        let added = self.buffer.len() as u64;
        if added > 0 && self.failure.is_none() {
            self.buffer.extend(CLOSING);
            match write_at(&self.file, self.end, &self.buffer) {
                Ok(()) => self.end += added,
                Err(cause) => {
                    // On a full disk, what was written before stays readable.
                    _ = self.file.set_len(self.end);
                    if self.end > 0 {
                        _ = write_at(&self.file, self.end, CLOSING);
                    }
                    self.failure = Some(cause);
                }
            }
        }
        self.buffer.clear();
        self.written_at_ns = os::now_ns();
    }
}

fn write_at(mut file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)
}

impl Drop for FileSink {
    fn drop(&mut self) {
        locked(self.writer.lock()).finish();
    }
}

impl Sink for FileSink {
    fn begin(&self, span: &Span<'_>) {
        if let Span { kind: SpanKind::Region, id, name, thread, begin_ns, .. } = *span {
            let run = Run { region: name.to_string_lossy().into_owned(), thread, begin_ns };
            locked(self.writer.lock()).runs.insert(id, run);
        }
    }

    fn end(&self, span: &Span<'_>) {
        let Span { id, bytes, begin_ns, end_ns, .. } = *span;
        let (name, writer) = (span.name.to_string_lossy(), &mut *locked(self.writer.lock()));
        let thread = span.queue.map_or(span.thread, |queue| writer.queue_thread(queue));
        if span.kind == SpanKind::Region {
            if let Some(run) = writer.runs.remove(&id) {
                writer.add_run(id, &Run { begin_ns, ..run }, end_ns);
            }
        } else {
            if span.queue.is_none() && writer.named_threads.insert(thread) {
                writer.name_thread(thread, &os::thread_name());
            }
            let cat = match span.kind {
                SpanKind::Gpu => "gpu",
                SpanKind::Staging => "staging",
                SpanKind::Wait | SpanKind::Region => "wait",
            };
            let (ts, dur) = (Micros(begin_ns), Micros(end_ns.saturating_sub(begin_ns)));
            writer.add(
                &name,
                Phase::Complete { cat, tid: thread, ts, dur, args: Args::Bytes(bytes) },
            );
        }
        writer.write_if_due(end_ns);
    }

    /// As a rate, since a late sample covers a longer time.
    fn sample(&self, sample: &Sample<'_>) {
        let Sample { begin_ns, end_ns, value, .. } = *sample;
        let (mut region, writer) =
            (sample.region.to_string_lossy(), &mut *locked(self.writer.lock()));
        // Handles of one name on several threads would take turns to overwrite one track.
        if *writer.regions.entry(sample.region.to_owned()).or_insert(sample.thread) != sample.thread
        {
            region = format!("{region} (thread {})", sample.thread).into();
        }
        let series = format!("{}/s", sample.counter.to_string_lossy());
        let rate = value * 1e9 / end_ns.saturating_sub(begin_ns).max(1) as f64;
        let steps = [Some((begin_ns, rate)), sample.is_last.then_some((end_ns, 0.0))];
        for (time, rate) in steps.into_iter().flatten().filter(|(_, rate)| rate.is_finite()) {
            writer
                .add(&region, Phase::Counter { ts: Micros(time), args: [(&*series, rate)].into() });
        }
        writer.write_if_due(end_ns);
    }

    fn flush_within(&self, patience: Duration) {
        locked_within(patience, || self.writer.try_lock())
            .iter_mut()
            .for_each(|writer| writer.finish());
    }

    fn flush(&self) -> Result<()> {
        let mut writer = locked(self.writer.lock());
        writer.write();
        writer.failure.as_ref().map_or(Ok(()), |cause| {
            Err(error!(Io, "the trace in {} is cut short: {cause}", self.path.display()))
        })
    }
}
