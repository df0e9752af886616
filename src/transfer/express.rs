//! The short path: copies that the calling thread records and submits itself, with no hand-off.

use std::collections::VecDeque;
use std::sync::Arc;

use ash::vk;

use super::Mover;
use super::flights::{BufferCopy, Flights, Held, Ordering};
use super::plan::Region;
use super::spin::Spinner;
use super::stagers::{CHUNK, Stagers};
use crate::error::Result;
use crate::gpu::{Buffer, Point, Queue, Recorder};

const LARGEST_STAGING: u64 = 64 << 20;
/// Staged chunks go in small groups while fewer submissions than this keep the link busy. Otherwise
/// they gather.
const ENOUGH_IN_FLIGHT: usize = 2;
const SMALLEST_GROUP: usize = 6;

/// A copy that can be submitted once its chunk, if it has one, is staged.
struct Posted {
    copy: BufferCopy,
    chunk: Option<u64>,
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
}

impl Express {
    pub fn new(mover: &Arc<Mover>) -> Result<Self> {
        let (stagers, posted, ahead, held) = Default::default();
        let (flights, spinner) = (Flights::new(mover)?, Spinner::new(&mover.scheduler.gpu));
        Ok(Self { flights, stagers, mover: mover.clone(), spinner, posted, ahead, held })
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
        self.stagers.iter().filter(|_| self.is_staging()).for_each(Stagers::drain);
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
    ///
    /// # Safety
    /// The ranges must be valid and not empty, and stay so until their submissions are done.
    /// The offset of the words must be a multiple of 4.
    pub unsafe fn send(
        &mut self,
        uploads: &[Region<'_>],
        words: Option<(&Buffer, u64, &[u32])>,
        ordering: Ordering<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.send_rest(uploads.iter().copied().collect(), words, ordering) }
    }

    /// Starts uploads without waiting for their staging, and gives the number of their submission.
    /// Only one such call may be staging at a time.
    ///
    /// # Safety
    /// The ranges must be valid and not empty, and stay so until that is done.
    pub unsafe fn send_ahead(&mut self, uploads: &[Region<'_>], follows: u64) -> Result<u64> {
        let mut unposted = uploads.iter().copied().collect();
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
        mut unposted: VecDeque<Region<'_>>,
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
                    std::thread::yield_now();
                }
            }
        }
    }

    /// How many of the posted copies, from the first on, could be submitted.
    fn ready(&self) -> usize {
        let is_there = |it: &&Posted| {
            it.chunk.zip(self.stagers.as_ref()).is_none_or(|(chunk, all)| all.is_staged(chunk))
        };
        self.posted.iter().take_while(is_there).count()
    }

    /// Turns uploads into copies, as far as there is staging memory for them.
    ///
    /// # Safety
    /// As for `send`.
    unsafe fn post(&mut self, unposted: &mut VecDeque<Region<'_>>) -> Result<()> {
        let mut has_staged = false;
        while let Some(upload) = unposted.front_mut() {
            let stretch = self.mover.pinned.first_stretch(upload.host as usize, upload.size);
            let (from, offset, size, chunk) = if let Some((buffer, offset)) = stretch.pinned {
                let raw = buffer.raw();
                if !self.held.buffers.iter().any(|known| known.raw() == raw) {
                    self.held.buffers.push(buffer);
                }
                (raw, offset, stretch.size, None)
            } else {
                let freed = self.flights.chunks_freed;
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
            let copy = BufferCopy { from, to: upload.buffer.raw(), range };
            self.posted.push_back(Posted { copy, chunk });
            upload.host = upload.host.wrapping_add(size as usize);
            (upload.offset, upload.size) = (upload.offset + size, upload.size - size);
            unposted.pop_front_if(|upload| upload.size == 0);
        }
        if let Some(stagers) = self.stagers.as_ref().filter(|_| has_staged) {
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
        for Posted { copy, chunk } in self.posted.drain(..count) {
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
        let mut held = self.held.clone();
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
        self.stagers.iter().for_each(Stagers::drain);
        let submitted = self.finish_staging();
        self.flights.wait_until_left(0).and(submitted)
    }
}

impl Drop for Express {
    fn drop(&mut self) {
        self.stagers.iter().for_each(Stagers::drain);
    }
}
