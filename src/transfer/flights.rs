//! The express path's submissions, which finish in order on one timeline.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ash::vk;

use super::Mover;
use super::spin::Spinner;
use crate::error::Result;
use crate::gpu::{
    Buffer, CommandPool, Gpu, GpuWork, Point, Queue, Recorder, Submission, TransferQueue,
};
use crate::order::{Lap, Scheduler, Timing};

const MOST_IN_FLIGHT: usize = 64;
/// A DMA engine rests for some microseconds between regions, which a second one fills. From this many
/// bytes on, that gains more than the wait for the second costs.
const LEAST_SHARED: u64 = 2 << 20;

/// What a call's submissions wait for, and its last one signals.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ordering<'a> {
    /// Points that are reached, or on the express path's own timeline: the queue must never block.
    pub after: &'a [Point],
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
    /// The staged chunks before this one.
    pub chunks_end: u64,
}

struct Flight {
    command_buffers: Vec<usize>,
    lap: Option<Lap>,
    held: Held,
}

pub(super) struct Flights {
    scheduler: Arc<Scheduler>,
    gpu: Arc<Gpu>,
    pub queue: Queue,
    /// Another DMA engine of the same family, and the last point of its own timeline.
    second: Option<(Queue, Point)>,
    commands: CommandPool,
    timing: Timing,
    spinner: Spinner,
    flights: VecDeque<Flight>,
    pub submitted: Point,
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

/// Takes away the copies beyond the first `bytes`, and gives them.
fn split_off(copies: &mut Vec<BufferCopy>, mut bytes: u64) -> Vec<BufferCopy> {
    let mut whole = 0;
    while copies.get(whole).is_some_and(|copy| copy.range.size <= bytes) {
        bytes -= copies[whole].range.size;
        whole += 1;
    }
    let mut rest = copies.split_off(whole);
    // A cut off the source's pages would slow both halves.
    let head = bytes / 4096 * 4096;
    if let Some(BufferCopy { from, to, range }) = rest.first_mut().filter(|_| head > 0) {
        copies.push(BufferCopy { from: *from, to: *to, range: range.size(head) });
        (range.src_offset, range.dst_offset) = (range.src_offset + head, range.dst_offset + head);
        range.size -= head;
    }
    rest
}

impl Flights {
    /// They keep to the transfer queue that is in force now.
    pub fn new(mover: &Mover) -> Result<Self> {
        let (scheduler, gpu) = (mover.scheduler.clone(), mover.scheduler.gpu.clone());
        let (kind, queue) = gpu.queues[mover.lane()].clone();
        let second =
            gpu.second_dedicated_queue.clone().filter(|_| kind == TransferQueue::Dedicated);
        let with_timeline = |queue| Ok((queue, scheduler.bypasses.take_timeline(&gpu)?));
        Ok(Self {
            commands: CommandPool::new(&gpu, queue.id.family)?,
            timing: Timing::new(kind, queue.id, MOST_IN_FLIGHT as u32 + 1),
            spinner: Spinner::new(&gpu),
            second: second.map(with_timeline).transpose()?,
            submitted: scheduler.bypasses.take_timeline(&gpu)?,
            flights: VecDeque::new(),
            chunks_freed: 0,
            scheduler,
            gpu,
            queue,
        })
    }

    pub fn count(&self) -> usize {
        self.flights.len()
    }

    /// Lets go of what the finished submissions held.
    pub fn retire(&mut self) -> Result<()> {
        if self.flights.is_empty() {
            return Ok(());
        }
        let left = self.submitted.value().saturating_sub(self.gpu.counter(self.submitted)?);
        for flight in self.flights.drain(..self.flights.len().saturating_sub(left as usize)) {
            flight.lap.into_iter().for_each(|lap| self.timing.publish(lap));
            self.chunks_freed = flight.held.chunks_end;
            // SAFETY: its submission is done.
            unsafe { self.commands.recycle(flight.command_buffers.into_iter()) };
        }
        Ok(())
    }

    /// Returns once no more than `count` submissions are in flight.
    pub fn wait_until_left(&mut self, count: usize) -> Result<()> {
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
        ordering: Ordering<'_>,
    ) -> Result<()> {
        self.wait_until_left(MOST_IN_FLIGHT - 1)?;
        let bytes: u64 = copies.iter().map(|copy| copy.range.size).sum();
        let is_shared = self.second.is_some() && bytes >= LEAST_SHARED;
        let others = if is_shared { split_off(&mut copies, bytes / 2) } else { Vec::new() };
        let (work, mut lap) = ((bytes > 0).then_some((GpuWork::Transfer(c"upload"), bytes)), None);
        let (commands, number) = self.commands.record(|recorder| {
            let body = |recorder: &mut Recorder<'_>| {
                // SAFETY: the caller's contract.
                unsafe { record_copies(recorder, &copies) };
                record(recorder);
                Ok(())
            };
            self.timing.record(&self.gpu, recorder, work, body).map(|timed| lap = timed)
        })?;
        let (device, done, mut command_buffers) =
            (&self.gpu.device, self.submitted.next(), vec![number]);
        let signals: Vec<_> = ordering.signal.into_iter().chain([done]).collect();
        let waits = self.waits_for(ordering.after);
        // SAFETY: the caller's contract. `done` follows the second queue's part too.
        unsafe {
            if let Some((second, progress)) = self.second.as_mut().filter(|_| is_shared) {
                let (other_commands, number) = self.commands.record(|recorder| {
                    record_copies(recorder, &others);
                    Ok(())
                })?;
                command_buffers.push(number);
                let (half, none) = ([progress.next()], vk::CommandBuffer::null());
                second.submit(
                    device,
                    &[Submission { waits: &waits, commands: other_commands, signals: &half }],
                )?;
                *progress = half[0];
                let own = Submission { waits: &waits, commands, signals: &[] };
                self.queue.submit(
                    device,
                    &[own, Submission { waits: &half, commands: none, signals: &signals }],
                )
            } else {
                self.queue
                    .submit(device, &[Submission { waits: &waits, commands, signals: &signals }])
            }
        }
        .inspect_err(|_| self.outwait_second())?;
        self.submitted = done;
        self.flights.push_back(Flight { command_buffers, lap, held });
        Ok(())
    }

    /// What has finished is ordered already, by the CPU. But synchronization validation can miss that,
    /// and would report hazards to the host; a wait for it never blocks.
    fn waits_for(&self, after: &[Point]) -> Vec<Point> {
        let (own, mut waits): (Vec<_>, _) =
            after.iter().partition(|it| it.raw() == self.submitted.raw());
        let finished = self.submitted.earlier_by(self.flights.len() as u64);
        waits.extend(own.into_iter().chain([finished]).max_by_key(|point| point.value()));
        waits.retain(|point| point.value() > 0);
        waits
    }

    /// For a half whose other half was refused, so that no flight covers it.
    fn outwait_second(&self) {
        if let Some((_, progress)) = &self.second {
            while self.gpu.wait_for_all(&[*progress], Duration::from_secs(1)) == Ok(false) {}
        }
    }
}

impl Drop for Flights {
    fn drop(&mut self) {
        // A lost GPU touches nothing.
        _ = self.wait_until_left(0);
        _ = self.queue.outwait_driver(&self.gpu);
        let timelines = self.second.iter().map(|&(_, progress)| progress).chain([self.submitted]);
        for last in timelines.filter(|_| self.flights.is_empty()) {
            self.scheduler.bypasses.give_back_timeline(last);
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
