//! The urgent uploads' submissions, numbered from 1, and the DMA engines that they take.
//!
//! An engine rests for some microseconds between regions and between submissions. Where there is a
//! second one, that keeps the link busy meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ash::vk;

use super::Transfers;
use super::spin::Spinner;
use crate::error::Result;
use crate::gpu::{
    Buffer, CommandPool, Gpu, GpuWork, Point, Queue, Recorder, Submission, TransferQueue,
};
use crate::order::{QueueTimer, Scheduler, TimedWork};
use crate::ram::Lease;

const MOST_IN_FLIGHT: usize = 64;
/// From this many bytes on, a submission is shared between the engines.
const LEAST_SHARED: u64 = 2 << 20;

/// What a call's submissions wait for, and its last one signals.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ordering<'a> {
    /// Points that are reached, so that the queue never blocks for long.
    pub after: &'a [Point],
    /// The number of a submission that must be done first, as must all before it.
    pub follows: u64,
    /// Is signalled once all submissions so far are done.
    pub signal: Option<Point>,
}

/// One region of a copy command.
#[derive(Clone, Copy)]
pub(super) struct BufferCopy {
    pub from: vk::Buffer,
    pub to: vk::Buffer,
    pub range: vk::BufferCopy,
}

/// What a submission needs until it is done.
#[derive(Clone, Default)]
pub(super) struct Held {
    /// Pinned memory, and other buffers that the host may give up.
    pub buffers: Vec<Buffer>,
    pub _leases: Vec<Lease>,
    /// Once the submission is done, all staging chunks with lower numbers are free.
    pub chunks_end: u64,
}

struct Engine {
    queue: Queue,
    timer: QueueTimer,
    /// On its own timeline: the last point that was submitted, and the last that was retired.
    last: Point,
    retired: Point,
}

/// One engine's share of a submission.
struct Part {
    engine: usize,
    done: Point,
    command_buffer: usize,
    timed: Option<TimedWork>,
}

struct InFlight {
    parts: Vec<Part>,
    held: Held,
}

pub(super) struct UrgentQueue {
    scheduler: Arc<Scheduler>,
    gpu: Arc<Gpu>,
    /// One, or two of one family.
    engines: Vec<Engine>,
    commands: CommandPool,
    spinner: Spinner,
    in_flight: VecDeque<InFlight>,
    /// The last [`Ordering::signal`] that was submitted.
    pub last_signal: Point,
    /// The number of the last submission that has been retired.
    pub finished: u64,
    pub chunks_freed: u64,
}

/// # Safety
/// The ranges must be inside their buffers and not empty, and the buffers must outlive the work.
unsafe fn record_copies(recorder: &mut Recorder<'_>, copies: &[BufferCopy]) {
    for alike in copies.chunk_by(|a, b| (a.from, a.to) == (b.from, b.to)) {
        let ranges: Vec<_> = alike.iter().map(|copy| copy.range).collect();
        // SAFETY: the caller's contract.
        unsafe { recorder.copy(alike[0].from, alike[0].to, &ranges) };
    }
}

fn size_of_all(copies: &[BufferCopy]) -> u64 {
    copies.iter().map(|copy| copy.range.size).sum()
}

/// Takes away the copies beyond the first `bytes`, and gives them.
fn split_off(copies: &mut Vec<BufferCopy>, mut bytes: u64) -> Vec<BufferCopy> {
    let mut whole = 0;
    while copies.get(whole).is_some_and(|copy| copy.range.size <= bytes) {
        bytes -= copies[whole].range.size;
        whole += 1;
    }
    let mut rest = copies.split_off(whole);
    // A cut inside one of the source's pages would slow both halves.
    let head = bytes / 4096 * 4096;
    if let Some(BufferCopy { from, to, range }) = rest.first_mut().filter(|_| head > 0) {
        copies.push(BufferCopy { from: *from, to: *to, range: range.size(head) });
        (range.src_offset, range.dst_offset) = (range.src_offset + head, range.dst_offset + head);
        range.size -= head;
    }
    rest
}

impl UrgentQueue {
    /// It keeps to the transfer queue that is current now.
    pub fn new(transfers: &Transfers) -> Result<Self> {
        let (scheduler, gpu) = (transfers.scheduler.clone(), transfers.scheduler.gpu.clone());
        let (kind, queue) = gpu.queues[transfers.queue.current()].clone();
        let second =
            gpu.second_dedicated_queue.clone().filter(|_| kind == TransferQueue::Dedicated);
        let commands = CommandPool::new(&gpu, queue.id.family)?;
        let engine = |queue: Queue| {
            let timer = QueueTimer::new(kind, queue.id, MOST_IN_FLIGHT as u32 + 1);
            let last = scheduler.bypasses.take_timeline(&gpu)?;
            Ok(Engine { queue, timer, last, retired: last })
        };
        let engines = [queue].into_iter().chain(second).map(engine).collect::<Result<_>>()?;
        let (spinner, (in_flight, last_signal, finished, chunks_freed)) =
            (Spinner::new(&gpu), Default::default());
        Ok(Self {
            scheduler,
            gpu,
            engines,
            commands,
            spinner,
            in_flight,
            last_signal,
            finished,
            chunks_freed,
        })
    }

    pub fn queue(&self) -> &Queue {
        &self.engines[0].queue
    }

    pub fn count(&self) -> usize {
        self.in_flight.len()
    }

    /// The points at which a submission and all before it are done, at most one for each engine.
    ///
    /// Those that have been retired are among them. They are ordered already, by the CPU, but
    /// synchronization validation can miss that, and would report hazards to the host.
    pub fn points_up_to(&self, number: u64) -> Vec<Point> {
        let mut points: Vec<_> = self.engines.iter().map(|engine| engine.retired).collect();
        let in_flight = self.in_flight.iter().take(number.saturating_sub(self.finished) as usize);
        in_flight
            .flat_map(|submission| &submission.parts)
            .for_each(|part| points[part.engine] = part.done);
        points.retain(|point| point.value() > 0);
        points
    }

    /// A point of the oldest submission: one that is not reached, if there is such.
    pub fn next_completion(&self) -> Option<Point> {
        let mut points = self.in_flight.front()?.parts.iter().map(|part| part.done);
        points.clone().find(|&point| self.gpu.is_reached(point) != Ok(true)).or(points.next())
    }

    /// Lets go of what the finished submissions held, in their order.
    pub fn retire(&mut self) -> Result<()> {
        while let Some(submission) = self.in_flight.front_mut() {
            for part in &submission.parts {
                if !self.gpu.is_reached(part.done)? {
                    return Ok(());
                }
            }
            for Part { engine, done, command_buffer, timed } in submission.parts.drain(..) {
                self.engines[engine].retired = done;
                timed.into_iter().for_each(|timed| self.engines[engine].timer.publish(timed));
                // SAFETY: its submission is done.
                unsafe { self.commands.recycle([command_buffer].into_iter()) };
            }
            self.chunks_freed = submission.held.chunks_end;
            self.finished += 1;
            self.in_flight.pop_front();
        }
        Ok(())
    }

    /// Returns once no more than `count` submissions are in flight.
    pub fn wait_until_left(&mut self, count: usize) -> Result<()> {
        self.spinner.restart();
        while self.in_flight.len() > count {
            if let Some(point) = self.next_completion().filter(|_| !self.spinner.spin()) {
                self.gpu.wait_for_all(&[point], Duration::from_secs(1))?;
            }
            self.retire()?;
        }
        Ok(())
    }

    /// Submits the copies, and what `record` adds after them.
    ///
    /// # Safety
    /// The ranges must be inside their buffers and not empty. All that the commands use must be
    /// `held`, or outlive the work.
    pub unsafe fn submit(
        &mut self,
        mut copies: Vec<BufferCopy>,
        record: impl FnOnce(&mut Recorder<'_>),
        held: Held,
        Ordering { after, follows, signal }: Ordering<'_>,
    ) -> Result<()> {
        self.wait_until_left(MOST_IN_FLIGHT - 1)?;
        let mut waits = self.points_up_to(follows);
        waits.extend(after.iter().filter(|point| point.value() > 0));
        let backlog =
            |&at: &usize| self.engines[at].last.value() - self.engines[at].retired.value();
        let idlest = (0..self.engines.len()).min_by_key(backlog).unwrap_or(0);
        let (bytes, other) = (size_of_all(&copies), (idlest + 1) % self.engines.len());
        // It is on record from here on, so that a half that was submitted is waited for.
        self.in_flight.push_back(InFlight { parts: Vec::new(), held });
        // SAFETY: the caller's contract.
        unsafe {
            if other == idlest || bytes < LEAST_SHARED {
                return self.submit_part(idlest, &copies, record, &waits, signal);
            }
            let rest = split_off(&mut copies, bytes / 2);
            self.submit_part(idlest, &rest, |_| {}, &waits, None)?;
            self.submit_part(other, &copies, record, &waits, signal)
        }
    }

    /// Adds to the last submission.
    ///
    /// # Safety
    /// As for `submit`.
    unsafe fn submit_part(
        &mut self,
        at: usize,
        copies: &[BufferCopy],
        record: impl FnOnce(&mut Recorder<'_>),
        waits: &[Point],
        signal: Option<Point>,
    ) -> Result<()> {
        let (engine, bytes, mut timed) = (&self.engines[at], size_of_all(copies), None);
        let work = (bytes > 0).then_some((GpuWork::Transfer(c"upload"), bytes));
        let (commands, command_buffer) = self.commands.record(|recorder| {
            let body = |recorder: &mut Recorder<'_>| {
                // SAFETY: the caller's contract.
                unsafe { record_copies(recorder, copies) };
                record(recorder);
                Ok(())
            };
            engine.timer.record(&self.gpu, recorder, work, body).map(|it| timed = it)
        })?;
        let (done, none) = (engine.last.next(), vk::CommandBuffer::null());
        let signals: Vec<_> = signal.into_iter().chain([done]).collect();
        let other = &self.engines[(at + 1) % self.engines.len()];
        let mut before_signal = Vec::new();
        if signal.is_some() && self.engines.len() > 1 && other.last.value() > 0 {
            before_signal.push(other.last);
            // One batch's signals come in any order, so the other engine's point does not imply this.
            if !self.gpu.is_reached(self.last_signal)? {
                before_signal.push(self.last_signal);
            }
        }
        let batches: &[_] = match &before_signal[..] {
            [] => &[Submission { waits, commands, signals: &signals }],
            earlier => &[
                Submission { waits, commands, signals: &[] },
                Submission { waits: earlier, commands: none, signals: &signals },
            ],
        };
        // SAFETY: the caller's contract.
        unsafe { engine.queue.submit(&self.gpu.device, batches) }?;
        self.engines[at].last = done;
        self.last_signal = signal.unwrap_or(self.last_signal);
        let submission = self.in_flight.back_mut().expect("the caller has added it");
        submission.parts.push(Part { engine: at, done, command_buffer, timed });
        Ok(())
    }
}

impl Drop for UrgentQueue {
    fn drop(&mut self) {
        // A lost GPU touches nothing.
        let is_done = self.wait_until_left(0).is_ok();
        for engine in &self.engines {
            _ = self.gpu.wait_for_driver(&engine.queue);
            if is_done {
                self.scheduler.bypasses.give_back_timeline(engine.last);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_halves_of_a_split_cover_each_byte_once() {
        let halves = |sizes: &[u64], bytes| {
            let (from, to) = Default::default();
            let copy = |&size| BufferCopy {
                from,
                to,
                range: vk::BufferCopy { src_offset: 1, dst_offset: 2, size },
            };
            let mut first: Vec<_> = sizes.iter().map(copy).collect();
            let second = split_off(&mut first, bytes);
            let numbers =
                |copy: &BufferCopy| [copy.range.src_offset, copy.range.dst_offset, copy.range.size];
            [first, second].map(|half| half.iter().map(numbers).collect::<Vec<_>>())
        };
        assert_eq!(
            halves(&[10, 9000], 5000),
            [vec![[1, 2, 10], [1, 2, 4096]], vec![[4097, 4098, 4904]]]
        );
        assert_eq!(halves(&[10, 9000], 100), [[[1, 2, 10]], [[1, 2, 9000]]]);
    }
}
