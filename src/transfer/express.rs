//! The short path: copies that the calling thread records and submits itself, with no hand-off.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ash::vk;

use super::Mover;
use super::plan::Region;
use super::spin::Spinner;
use super::stagers::{CHUNK, Stagers};
use crate::error::Result;
use crate::gpu::{Buffer, CommandPool, Gpu, GpuWork, Point, Queue, Recorder, Submission};
use crate::order::{Lap, Timing};

const MOST_IN_FLIGHT: usize = 64;
const LARGEST_STAGING: u64 = 64 << 20;
/// Staged bytes go at once while fewer submissions than this keep the link busy. Otherwise they gather.
const ENOUGH_IN_FLIGHT: usize = 2;

/// What a call's first submission waits for, and its last one signals.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ordering<'a> {
    /// Points that are reached, or on [`Express::submitted`]'s timeline: the queue must never block.
    pub after: &'a [Point],
    pub signal: Option<Point>,
}

/// One region of a copy command, which for a staged one can go once its chunk is there.
struct Span {
    from: vk::Buffer,
    to: vk::Buffer,
    range: vk::BufferCopy,
    chunk: Option<u64>,
}

struct Flight {
    command_buffer: usize,
    lap: Option<Lap>,
    /// All staged chunks before this one are free once it is done.
    chunks_end: u64,
    _buffers: Vec<Buffer>,
}

pub(crate) struct Express {
    mover: Arc<Mover>,
    gpu: Arc<Gpu>,
    queue: Queue,
    commands: CommandPool,
    timing: Timing,
    spinner: Spinner,
    /// Started when the first source is found not to be pinned.
    stagers: Option<Stagers>,
    flights: VecDeque<Flight>,
    submitted: Point,
    chunks_submitted: u64,
    chunks_freed: u64,
    /// What the call in progress uses, and the host may give up: pinned memory, and the words' buffer.
    buffers: Vec<Buffer>,
}

impl Express {
    /// It keeps to the transfer queue that is in force now.
    pub fn new(mover: &Arc<Mover>) -> Result<Self> {
        let gpu = mover.scheduler.gpu.clone();
        let (kind, queue) = gpu.queues[mover.lane()].clone();
        Ok(Self {
            commands: CommandPool::new(&gpu, queue.id.family)?,
            timing: Timing::new(kind, queue.id, MOST_IN_FLIGHT as u32 + 1),
            spinner: Spinner::new(&gpu),
            submitted: mover.scheduler.bypasses.take_timeline(&gpu)?,
            mover: mover.clone(),
            stagers: None,
            flights: VecDeque::new(),
            chunks_submitted: 0,
            chunks_freed: 0,
            buffers: Vec::new(),
            gpu,
            queue,
        })
    }

    /// Takes the staging memory and threads now, so that a lack of them is the caller's error.
    pub fn prepare_staging(&mut self) -> Result<()> {
        self.stagers().map(drop)
    }

    fn stagers(&mut self) -> Result<&mut Stagers> {
        if self.stagers.is_none() {
            let (mover, size) = (&self.mover, self.mover.staging_size().min(LARGEST_STAGING));
            let started =
                Stagers::start(&self.gpu, size, mover.copy_kernel(), mover.worker_count());
            self.stagers = Some(started?);
        }
        Ok(self.stagers.as_mut().expect("they have just been started"))
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The point at which all that has been submitted is done.
    pub fn submitted(&self) -> Point {
        self.submitted
    }

    /// The last of those points that [`Self::retire`] has seen reached.
    pub fn finished(&self) -> Point {
        self.submitted.earlier_by(self.flights.len() as u64)
    }

    pub fn in_flight(&self) -> usize {
        self.flights.len()
    }

    /// Lets go of what the finished submissions held.
    pub fn retire(&mut self) -> Result<()> {
        if self.flights.is_empty() {
            return Ok(());
        }
        let count = self.gpu.counter(self.submitted)?.saturating_sub(self.finished().value());
        for flight in self.flights.drain(..self.flights.len().min(count as usize)) {
            flight.lap.into_iter().for_each(|lap| self.timing.publish(lap));
            self.chunks_freed = flight.chunks_end;
            // SAFETY: its submission is done.
            unsafe { self.commands.recycle([flight.command_buffer].into_iter()) };
        }
        Ok(())
    }

    /// Returns once no more than `count` submissions are in flight.
    pub fn wait_until_in_flight(&mut self, count: usize) -> Result<()> {
        self.spinner.restart();
        while self.flights.len() > count {
            if !self.spinner.spin() {
                let point = self.submitted.earlier_by(count as u64);
                self.gpu.wait_for_all(&[point], Duration::from_secs(1))?;
            }
            self.retire()?;
        }
        Ok(())
    }

    /// Copies a small range of a buffer to host memory, and waits for it.
    ///
    /// # Safety
    /// The range must be inside both buffers and not be empty.
    pub unsafe fn download(
        &mut self,
        (from, to): (&Buffer, &Buffer),
        range: vk::BufferCopy,
        after: &[Point],
    ) -> Result<()> {
        self.submit(Ordering { after, signal: None }, 0, |recorder| {
            // SAFETY: the caller's contract, and the buffers outlive the wait.
            unsafe { recorder.copy(from.raw(), to.raw(), &[range]) };
            recorder.publish_to_host();
        })?;
        self.wait_until_in_flight(0)
    }

    /// Returns once the uploads are all submitted, and with them `words` for a buffer's offset.
    ///
    /// # Safety
    /// The ranges must be valid and not empty, and stay so until [`Self::submitted`] is reached.
    /// The offset of the words must be a multiple of 4.
    pub unsafe fn send(
        &mut self,
        uploads: &[Region<'_>],
        mut words: Option<(&Buffer, u64, &[u32])>,
        Ordering { mut after, signal }: Ordering<'_>,
    ) -> Result<()> {
        let (mut unposted, mut posted) = (uploads.iter().copied().collect(), VecDeque::new());
        self.buffers.extend(words.map(|(buffer, ..)| buffer.clone()));
        loop {
            self.retire()?;
            // SAFETY: the caller's contract.
            unsafe { self.post(&mut unposted, &mut posted) }?;
            let stagers = self.stagers.as_ref();
            let is_there = |span: &&Span| {
                span.chunk.zip(stagers).is_none_or(|(chunk, stagers)| stagers.is_staged(chunk))
            };
            let ready = posted.iter().take_while(is_there).count();
            let is_last = ready == posted.len() && unposted.is_empty();
            let is_worth_sending = ready > 0
                && (self.flights.len() < ENOUGH_IN_FLIGHT
                    || stagers.is_some_and(|all| ready as u64 >= all.capacity() / 4)
                    || ready == posted.len());
            if is_last || is_worth_sending {
                let spans: Vec<_> = posted.drain(..ready).collect();
                let signal = signal.filter(|_| is_last);
                let ordering = Ordering { after: std::mem::take(&mut after), signal };
                // SAFETY: the caller's contract.
                unsafe { self.submit_spans(spans, words.take(), ordering) }?;
                if is_last {
                    self.buffers.clear();
                    return Ok(());
                }
            } else if posted.is_empty() {
                self.wait_until_in_flight(self.flights.len().saturating_sub(1))?;
            } else if !stagers.is_some_and(Stagers::help) && !self.spinner.spin() {
                std::thread::yield_now();
            }
        }
    }

    /// Turns uploads into spans, as far as there is staging memory for them.
    ///
    /// # Safety
    /// As for `send`.
    unsafe fn post(
        &mut self,
        unposted: &mut VecDeque<Region<'_>>,
        posted: &mut VecDeque<Span>,
    ) -> Result<()> {
        let mut has_staged = false;
        while let Some(upload) = unposted.front_mut() {
            let stretch = self.mover.pinned.first_stretch(upload.host as usize, upload.size);
            let (from, offset, size, chunk) = if let Some((buffer, offset)) = stretch.pinned {
                let raw = buffer.raw();
                if !self.buffers.iter().any(|known| known.raw() == raw) {
                    self.buffers.push(buffer);
                }
                (raw, offset, stretch.size, None)
            } else {
                let freed = self.chunks_freed;
                let (stagers, size) = (self.stagers()?, stretch.size.min(CHUNK));
                if stagers.posted() - freed == stagers.capacity() {
                    break;
                }
                // SAFETY: the caller's contract, and the cell is free.
                let chunk = unsafe { stagers.post(upload.host as usize, size) };
                let (buffer, offset) = stagers.place_of(chunk);
                has_staged = true;
                (buffer.raw(), offset, size, Some(chunk))
            };
            let range = vk::BufferCopy { src_offset: offset, dst_offset: upload.offset, size };
            posted.push_back(Span { from, to: upload.buffer.raw(), range, chunk });
            upload.host = upload.host.wrapping_add(size as usize);
            (upload.offset, upload.size) = (upload.offset + size, upload.size - size);
            unposted.pop_front_if(|upload| upload.size == 0);
        }
        self.stagers.iter().filter(|_| has_staged).for_each(Stagers::wake);
        self.spinner.restart();
        Ok(())
    }

    /// # Safety
    /// As for `send`, and the spans' chunks must be staged.
    unsafe fn submit_spans(
        &mut self,
        mut spans: Vec<Span>,
        words: Option<(&Buffer, u64, &[u32])>,
        ordering: Ordering<'_>,
    ) -> Result<()> {
        let (mut direct, mut staged) = (0, 0);
        for Span { range, chunk, .. } in &spans {
            *if chunk.is_some() { &mut staged } else { &mut direct } += range.size;
            self.chunks_submitted = chunk.map_or(self.chunks_submitted, |chunk| chunk + 1);
        }
        // Each region costs the link some microseconds.
        spans.dedup_by(|next, Span { from, to, range, .. }| {
            let ends = (range.src_offset + range.size, range.dst_offset + range.size);
            let follows = (next.from, next.to) == (*from, *to)
                && (next.range.src_offset, next.range.dst_offset) == ends;
            range.size += if follows { next.range.size } else { 0 };
            follows
        });
        self.mover.count_uploads(direct, staged);
        // SAFETY: the caller's contract. The flight holds the pinned memory, and staging is ours.
        self.submit(ordering, direct + staged, |recorder| unsafe {
            words.iter().for_each(|&(buffer, at, words)| recorder.write(buffer.raw(), at, words));
            for alike in spans.chunk_by(|a, b| (a.from, a.to) == (b.from, b.to)) {
                let ranges: Vec<_> = alike.iter().map(|span| span.range).collect();
                recorder.copy(alike[0].from, alike[0].to, &ranges);
            }
        })
    }

    fn submit(
        &mut self,
        ordering: Ordering<'_>,
        bytes: u64,
        record: impl FnOnce(&mut Recorder<'_>),
    ) -> Result<()> {
        self.wait_until_in_flight(MOST_IN_FLIGHT - 1)?;
        let (work, mut lap) = ((bytes > 0).then_some((GpuWork::Transfer(c"upload"), bytes)), None);
        let (commands, command_buffer) = self.commands.record(|recorder| {
            let body = |recorder: &mut Recorder<'_>| {
                record(recorder);
                Ok(())
            };
            self.timing.record(&self.gpu, recorder, work, body).map(|timed| lap = timed)
        })?;
        let done = self.submitted.next();
        let signals: Vec<_> = ordering.signal.into_iter().chain([done]).collect();
        let waits: Vec<_> = ordering.after.iter().copied().filter(|it| it.value() > 0).collect();
        let submission = Submission { waits: &waits, commands, signals: &signals };
        // SAFETY: the flight holds what the commands read, and the callers answer for the rest.
        unsafe { self.queue.submit(&self.gpu.device, &submission) }?;
        self.submitted = done;
        let (chunks_end, _buffers) = (self.chunks_submitted, self.buffers.clone());
        self.flights.push_back(Flight { command_buffer, lap, chunks_end, _buffers });
        Ok(())
    }

    /// Returns once neither the GPU nor a thread touches the copies' memory, also after a failure.
    pub fn drain(&mut self) {
        self.stagers.iter().for_each(Stagers::drain);
        // A lost GPU touches nothing.
        _ = self.wait_until_in_flight(0);
    }
}

impl Drop for Express {
    fn drop(&mut self) {
        self.drain();
        _ = self.queue.outwait_driver(&self.gpu);
        if self.flights.is_empty() {
            self.mover.scheduler.bypasses.give_back_timeline(self.submitted);
        }
    }
}
