//! The short path: copies that the calling thread records and submits itself, with no hand-off.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ash::vk;

use super::Mover;
use super::flights::{BufferCopy, Flights, Held, Ordering};
use super::plan::Region;
use super::spin::Spinner;
use super::stagers::{CHUNK, Stagers};
use super::unposted::{Unposted, Way};
use crate::error::Result;
use crate::file::{Arrival, Read, Urgency};
use crate::gpu::{Buffer, Point, Queue, Recorder};
use crate::ram::{Lease, Reuse};

const LARGEST_STAGING: u64 = 64 << 20;
/// Staged chunks go in small groups while fewer submissions than this keep the link busy. Otherwise
/// they gather.
const ENOUGH_IN_FLIGHT: usize = 2;
const SMALLEST_GROUP: usize = 6;
/// A disk is faster with fewer and larger reads.
const CHUNKS_IN_READ: u64 = 8;
/// How long a wait for one read keeps the thread from starting others.
const READ_WAIT: Duration = Duration::from_micros(500);

/// A copy that can be submitted once its chunk is staged and its read has ended, if it has those.
struct Posted {
    copy: BufferCopy,
    chunk: Option<u64>,
    read: Option<Arc<Arrival>>,
    lease: Option<Lease>,
}

/// The fields are dropped in this order, so that staging outlives the copies from it.
pub(crate) struct Express {
    flights: Flights,
    /// Started when the first source is found not to be pinned.
    stagers: Option<Stagers>,
    mover: Arc<Mover>,
    spinner: Spinner,
    posted: VecDeque<Posted>,
    /// How many of those [`Self::send_ahead`] has promised for the next submission, and what they follow.
    ahead: (usize, u64),
    /// What the posted copies need.
    held: Held,
    /// How the uploads count in the RAM cache.
    pub reuse: Reuse,
    /// The points that a failed read makes void: those of the call that is under way.
    at_stake: Vec<Point>,
    /// Is set once a copy has been submitted whose read had failed.
    has_failed_read: Arc<AtomicBool>,
}

impl Express {
    pub fn new(mover: &Arc<Mover>, has_failed_read: Arc<AtomicBool>) -> Result<Self> {
        let ((stagers, posted, ahead, held, at_stake), reuse) = (Default::default(), Reuse::InTurn);
        let (flights, spinner) = (Flights::new(mover)?, Spinner::new(&mover.scheduler.gpu));
        Ok(Self {
            flights,
            stagers,
            mover: mover.clone(),
            spinner,
            posted,
            ahead,
            held,
            reuse,
            at_stake,
            has_failed_read,
        })
    }

    /// Takes the staging memory and threads now, so that a lack of them is the caller's error.
    pub fn prepare_staging(&mut self) -> Result<()> {
        self.stagers().map(drop)
    }

    fn stagers(&mut self) -> Result<&mut Stagers> {
        if self.stagers.is_none() {
            let (mover, size) = (&self.mover, self.mover.staging_size().min(LARGEST_STAGING));
            let (gpu, copiers) = (&mover.scheduler.gpu, mover.worker_count());
            self.stagers = Some(Stagers::start(gpu, size, mover.copy_kernel(), copiers)?);
        }
        Ok(self.stagers.as_mut().expect("they have just been started"))
    }

    pub fn queue(&self) -> &Queue {
        self.flights.queue()
    }

    /// The number of the last submission.
    pub fn submitted(&self) -> u64 {
        self.finished() + self.in_flight() as u64
    }

    /// The number of the last one that [`Self::advance`] has seen done, with all before it.
    pub fn finished(&self) -> u64 {
        self.flights.finished
    }

    /// The points at which all that has been submitted is done.
    pub fn last_points(&self) -> Vec<Point> {
        self.flights.points_up_to(self.submitted())
    }

    /// What to wait for before there is more to retire.
    pub fn next_arrival(&self) -> Option<Point> {
        self.flights.next_arrival()
    }

    pub fn in_flight(&self) -> usize {
        self.flights.count()
    }

    /// Whether copies that were sent ahead have yet to be submitted.
    pub fn is_staging(&self) -> bool {
        self.ahead.0 > 0
    }

    /// Retires what has finished, and submits what was sent ahead if that has been staged.
    pub fn advance(&mut self) -> Result<()> {
        self.flights.retire()?;
        if self.is_staging() && self.ready() == self.posted.len() {
            // SAFETY: the contract of `send_ahead`.
            return unsafe { self.submit(self.posted.len(), None, Ordering::default()) };
        }
        // A chunk would keep this thread from the next router for too long, so others copy if they can.
        self.stagers.iter().filter(|it| it.is_alone()).for_each(|it| _ = it.help());
        Ok(())
    }

    /// Returns once what was sent ahead has been submitted.
    pub fn finish_staging(&mut self) -> Result<()> {
        if self.is_staging() {
            self.finish_posted();
        }
        self.advance()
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
        self.finish_staging()?;
        let record = |recorder: &mut Recorder<'_>| {
            // SAFETY: the caller's contract, and the buffers outlive the wait.
            unsafe { recorder.copy(from.raw(), to.raw(), &[range]) };
            recorder.publish_to_host();
        };
        // SAFETY: as above.
        unsafe {
            self.flights.submit(
                Vec::new(),
                record,
                self.held.clone(),
                Ordering { after, follows: self.submitted(), signal: None },
            )
        }?;
        self.flights.wait_until_left(0)
    }

    /// Returns once the uploads are all submitted, and with them `words` for a buffer's offset.
    /// A read that fails, also for what was sent ahead, makes the points `at_stake` void.
    ///
    /// # Safety
    /// The ranges must be valid and not empty, and stay so until their submissions are done.
    /// The offset of the words must be a multiple of 4.
    pub unsafe fn send(
        &mut self,
        uploads: &[Region<'_>],
        words: Option<(&Buffer, u64, &[u32])>,
        ordering: Ordering<'_>,
        at_stake: &[Point],
    ) -> Result<()> {
        self.at_stake.extend(at_stake);
        // SAFETY: the caller's contract.
        let sent = unsafe { self.send_rest(Unposted::new(uploads), words, ordering) };
        self.at_stake.clear();
        sent
    }

    /// Starts uploads without waiting for their staging, and gives the number of their submission.
    /// Only one such call may be staging at a time.
    ///
    /// # Safety
    /// The ranges must be valid and not empty, and stay so until that is done.
    pub unsafe fn send_ahead(&mut self, uploads: &[Region<'_>], follows: u64) -> Result<u64> {
        let mut unposted = Unposted::new(uploads);
        // SAFETY: the caller's contract.
        unsafe {
            self.post(&mut unposted)?;
            if unposted.is_empty() && self.ready() < self.posted.len() {
                self.ahead = (self.posted.len(), follows);
                return Ok(self.submitted() + 1);
            }
            self.send_rest(unposted, None, Ordering { follows, ..Ordering::default() })?;
        }
        Ok(self.submitted())
    }

    /// # Safety
    /// As for `send`.
    unsafe fn send_rest(
        &mut self,
        mut unposted: Unposted<'_>,
        mut words: Option<(&Buffer, u64, &[u32])>,
        ordering: Ordering<'_>,
    ) -> Result<()> {
        loop {
            self.flights.retire()?;
            // SAFETY: the caller's contract.
            unsafe { self.post(&mut unposted) }?;
            let (ready, promised) = (self.ready(), self.ahead.0);
            let is_all_ready = ready == self.posted.len();
            let least = match &self.stagers {
                Some(stagers) if self.in_flight() >= ENOUGH_IN_FLIGHT => {
                    stagers.capacity() as usize / 4
                }
                _ => SMALLEST_GROUP,
            };
            // SAFETY: the caller's contract.
            unsafe {
                if promised > 0 && ready >= promised {
                    // They go alone, since the rest may have to follow them.
                    self.submit(promised, None, Ordering::default())?;
                } else if promised == 0 && is_all_ready && unposted.is_empty() {
                    return self.submit(ready, words, ordering);
                } else if promised == 0 && ready > 0 && (is_all_ready || ready >= least) {
                    self.submit(ready, words.take(), Ordering { signal: None, ..ordering })?;
                } else if self.posted.is_empty() {
                    self.flights.wait_until_left(self.in_flight().saturating_sub(1))?;
                } else if !self.stagers.as_ref().is_some_and(Stagers::help) && !self.spinner.spin()
                {
                    match self.reads().find(|read| !read.has_ended()) {
                        Some(read) => read.wait_for(READ_WAIT),
                        None => std::thread::yield_now(),
                    }
                }
            }
        }
    }

    /// How many of the posted copies, from the first on, could be submitted.
    fn ready(&self) -> usize {
        let is_there = |it: &&Posted| {
            it.chunk.zip(self.stagers.as_ref()).is_none_or(|(chunk, all)| all.is_staged(chunk))
                && it.read.as_ref().is_none_or(|read| read.has_ended())
        };
        self.posted.iter().take_while(is_there).count()
    }

    fn reads(&self) -> impl Iterator<Item = &Arc<Arrival>> {
        self.posted.iter().flat_map(|posted| &posted.read)
    }

    /// Returns once no thread writes for a posted copy any more.
    fn finish_posted(&self) {
        self.stagers.iter().for_each(Stagers::drain);
        self.reads().for_each(|read| read.wait());
    }

    /// Turns uploads into copies, as far as there is staging memory for them.
    ///
    /// # Safety
    /// As for `send`.
    unsafe fn post(&mut self, unposted: &mut Unposted<'_>) -> Result<()> {
        let staged_before = self.stagers.as_ref().map(Stagers::posted);
        while let Some((upload, way)) = unposted.first(&self.mover, self.reuse) {
            let copy = |from: &Buffer, src_offset, at, size| BufferCopy {
                from: from.raw(),
                to: upload.buffer.raw(),
                range: vk::BufferCopy { src_offset, dst_offset: upload.offset + at, size },
            };
            let (freed, (chunk, read, lease)) = (self.flights.chunks_freed, Default::default());
            let size = match way {
                Way::Pinned(buffer, offset) => {
                    let copy = copy(buffer, *offset, 0, upload.size);
                    if !self.held.buffers.iter().any(|known| known.raw() == copy.from) {
                        self.held.buffers.push(buffer.clone());
                    }
                    self.posted.push_back(Posted { copy, chunk, read, lease });
                    upload.size
                }
                Way::Cell(lease) => {
                    let copy = copy(lease.buffer(), lease.offset, 0, upload.size);
                    let (read, lease) = (Some(lease.arrival.clone()), Some(lease.clone()));
                    self.posted.push_back(Posted { copy, chunk, read, lease });
                    upload.size
                }
                Way::Staged(source) => {
                    let stagers = self.stagers()?;
                    let most =
                        source.as_ref().map_or(1, |_| stagers.side_by_side().min(CHUNKS_IN_READ));
                    let (size, from) = (upload.size.min(most * CHUNK), upload.host as usize);
                    let count = size.div_ceil(CHUNK);
                    if stagers.posted() + count - freed > stagers.capacity() {
                        break;
                    }
                    // SAFETY: the caller's contract. The cells are free, and `drain` outwaits the read.
                    let (first, read) = unsafe {
                        match source.clone() {
                            None => (stagers.post(from, size), None),
                            Some((file, access)) => {
                                let (first, to) = stagers.reserve(count);
                                let read = Read { file, from, to, size, access };
                                (
                                    first,
                                    Some(self.mover.ram.readers().start(&read, Urgency::Demand)),
                                )
                            }
                        }
                    };
                    for (chunk, at) in (first..).zip((0..size).step_by(CHUNK as usize)) {
                        let (buffer, offset) = self.stagers()?.place_of(chunk);
                        let copy = copy(buffer, offset, at, CHUNK.min(size - at));
                        let (chunk, read) = (Some(chunk), read.clone());
                        self.posted.push_back(Posted { copy, chunk, read, lease: None });
                    }
                    size
                }
            };
            unposted.advance(size);
        }
        if let Some(stagers) = self.stagers.as_ref().filter(|it| Some(it.posted()) != staged_before)
        {
            stagers.wake();
            self.spinner.restart();
        }
        Ok(())
    }

    /// Submits the first `count` of the posted copies.
    ///
    /// # Safety
    /// As for `send`, and they must be ready.
    unsafe fn submit(
        &mut self,
        count: usize,
        words: Option<(&Buffer, u64, &[u32])>,
        ordering: Ordering<'_>,
    ) -> Result<()> {
        let (mut copies, mut direct, mut staged) = (Vec::new(), 0, 0);
        let mut leases = Vec::new();
        for Posted { copy, chunk, read, lease } in self.posted.drain(..count) {
            if let Some(cause) = read.as_ref().and_then(|read| read.failure()) {
                self.has_failed_read.store(true, SeqCst);
                self.mover.scheduler.void_all(&std::mem::take(&mut self.at_stake), cause.clone());
            }
            leases.extend(lease);
            *if chunk.is_some() { &mut staged } else { &mut direct } += copy.range.size;
            self.held.chunks_end = chunk.map_or(self.held.chunks_end, |chunk| chunk + 1);
            copies.push(copy);
        }
        // Each region costs the link some microseconds.
        copies.dedup_by(|next, BufferCopy { from, to, range }| {
            let ends = (range.src_offset + range.size, range.dst_offset + range.size);
            let follows = (next.from, next.to) == (*from, *to)
                && (next.range.src_offset, next.range.dst_offset) == ends;
            range.size += if follows { next.range.size } else { 0 };
            follows
        });
        self.mover.count_uploads(direct, staged);
        let mut held = Held { _leases: leases, ..self.held.clone() };
        held.buffers.extend(words.map(|(buffer, ..)| buffer.clone()));
        self.held.buffers.retain(|_| !self.posted.is_empty());
        let follows = ordering.follows.max(std::mem::take(&mut self.ahead).1);
        // SAFETY: the caller's contract. The flight holds the pinned memory, and staging is ours.
        unsafe {
            let write = |recorder: &mut Recorder<'_>| {
                words
                    .iter()
                    .for_each(|&(buffer, at, words)| recorder.write(buffer.raw(), at, words));
            };
            self.flights.submit(copies, write, held, Ordering { follows, ..ordering })
        }
    }

    /// Returns once neither the GPU nor a thread touches the copies' memory, also after a failure.
    pub fn drain(&mut self) -> Result<()> {
        self.finish_posted();
        let submitted = self.finish_staging();
        self.flights.wait_until_left(0).and(submitted)
    }
}

impl Drop for Express {
    fn drop(&mut self) {
        self.finish_posted();
    }
}
