//! A trace file in the Trace Event Format: a JSON array, which is whole after every write.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString};
use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once};
use std::time::Duration;

use super::destination::{self, OPENING};
use super::{Sample, Sink, Span, SpanKind};
use crate::error::{Error, Result, error};
use crate::locks::{locked, locked_within};
use crate::os;

/// The buffer is written with the first event that finds it this large or this old.
const MOST_BUFFERED: usize = 64 << 10;
const LONGEST_BUFFERED_NS: u64 = 1_000_000_000;
const CLOSING: &str = "\n]\n";
/// Queues appear as threads, with numbers above any that Linux gives.
const FIRST_QUEUE_THREAD: u32 = 1 << 23;

pub(super) struct FileSink {
    path: PathBuf,
    process: u32,
    writer: Mutex<Writer>,
}

struct Writer {
    file: File,
    /// Where the closing bracket is, which the next write replaces.
    end: u64,
    buffer: String,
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

struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self.0).map_err(|_| fmt::Error)?)
    }
}

/// Nanoseconds, written as microseconds without a float's rounding.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

fn refusal(path: &Path, cause: &io::Error) -> Error {
    error!(Io, "cannot write a trace to {}: {cause}", path.display())
}

impl FileSink {
    pub fn check(path: &Path) -> Result<()> {
        destination::check(path).map_err(|cause| refusal(path, &cause))
    }

    pub fn create(path: &Path) -> Result<Self> {
        let (path, file) = destination::open(path).map_err(|cause| refusal(path, &cause))?;
        let process = std::process::id();
        let program = std::env::current_exe().unwrap_or_default();
        let program = program.file_name().unwrap_or_default().to_string_lossy();
        let writer = Writer {
            file,
            end: 0,
            buffer: format!("{}{process}{}{}}}}}", OPENING[0], OPENING[1], Quoted(&program)),
            written_at_ns: 0,
            failure: None,
            named_threads: HashSet::new(),
            queues: HashMap::new(),
            regions: HashMap::new(),
            runs: HashMap::new(),
        };
        static AT_EXIT: Once = Once::new();
        extern "C" fn flush_at_exit() {
            _ = crate::panics::catch(super::sinks::flush_at_exit);
        }
        AT_EXIT.call_once(|| os::at_exit(flush_at_exit));
        let sink = Self { path, process, writer: Mutex::new(writer) };
        sink.flush().map(|()| sink)
    }

    fn add(&self, writer: &mut Writer, phase: char, name: &str, fields: fmt::Arguments<'_>) {
        let (process, name) = (self.process, Quoted(name));
        _ = write!(
            writer.buffer,
            ",\n{{\"ph\":\"{phase}\",\"pid\":{process},\"name\":{name},{fields}}}"
        );
    }

    fn add_run(&self, writer: &mut Writer, id: u64, run: &Run, end_ns: u64) {
        let thread = run.thread;
        // Regions may overlap, which slices of one thread may not.
        for (phase, time) in [('b', Micros(run.begin_ns)), ('e', Micros(end_ns))] {
            let fields = format_args!(
                r#""cat":"region","tid":{thread},"id2":{{"local":"{id:#x}"}},"ts":{time},"args":{{"thread":{thread}}}"#
            );
            self.add(writer, phase, &run.region, fields);
        }
    }

    /// Writes all that is left. A run that is still under way is shown as far as it has come.
    fn finish(&self, writer: &mut Writer) {
        let end_ns = os::now_ns();
        for (id, run) in writer.runs.drain().collect::<Vec<_>>() {
            self.add_run(writer, id, &run, end_ns);
        }
        writer.write();
    }

    fn name_thread(&self, writer: &mut Writer, thread: u32, name: &str) {
        let fields = format_args!(r#""tid":{thread},"args":{{"name":{}}}"#, Quoted(name));
        self.add(writer, 'M', "thread_name", fields);
    }

    fn queue_thread(&self, writer: &mut Writer, queue: &CStr) -> u32 {
        writer.queues.get(queue).copied().unwrap_or_else(|| {
            let thread = FIRST_QUEUE_THREAD + writer.queues.len() as u32;
            writer.queues.insert(queue.to_owned(), thread);
            self.name_thread(writer, thread, &queue.to_string_lossy());
            thread
        })
    }
}

impl Writer {
    fn write_if_due(&mut self, now_ns: u64) {
        if self.buffer.len() >= MOST_BUFFERED || now_ns > self.written_at_ns + LONGEST_BUFFERED_NS {
            self.write();
        }
    }

    fn write(&mut self) {
        let added = self.buffer.len() as u64;
        if added > 0 && self.failure.is_none() {
            self.buffer.push_str(CLOSING);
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

fn write_at(mut file: &File, offset: u64, text: &str) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(text.as_bytes())
}

impl Drop for FileSink {
    fn drop(&mut self) {
        let mut writer = locked(self.writer.lock());
        self.finish(&mut writer);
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
        let thread = span.queue.map_or(span.thread, |queue| self.queue_thread(writer, queue));
        if span.kind == SpanKind::Region {
            if let Some(run) = writer.runs.remove(&id) {
                self.add_run(writer, id, &Run { begin_ns, ..run }, end_ns);
            }
        } else {
            if span.queue.is_none() && writer.named_threads.insert(thread) {
                self.name_thread(writer, thread, &os::thread_name());
            }
            let category = match span.kind {
                SpanKind::Gpu => "gpu",
                SpanKind::Staging => "staging",
                SpanKind::Wait | SpanKind::Region => "wait",
            };
            let (time, length) = (Micros(begin_ns), Micros(end_ns.saturating_sub(begin_ns)));
            let fields = format_args!(
                r#""cat":"{category}","tid":{thread},"ts":{time},"dur":{length},"args":{{"bytes":{bytes}}}"#
            );
            self.add(writer, 'X', &name, fields);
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
            let (time, series) = (Micros(time), Quoted(&series));
            self.add(
                writer,
                'C',
                &region,
                format_args!(r#""ts":{time},"args":{{{series}:{rate}}}"#),
            );
        }
        writer.write_if_due(end_ns);
    }

    fn flush_within(&self, patience: Duration) {
        locked_within(patience, || self.writer.try_lock())
            .iter_mut()
            .for_each(|writer| self.finish(writer));
    }

    fn flush(&self) -> Result<()> {
        let mut writer = locked(self.writer.lock());
        writer.write();
        writer.failure.as_ref().map_or(Ok(()), |cause| {
            Err(error!(Io, "the trace in {} is cut short: {cause}", self.path.display()))
        })
    }
}
