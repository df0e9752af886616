//! Uploads that the GPU is waiting for. The calling thread records and submits them itself, since a
//! hand-off to another thread would take as long as the copy.
//!
//! An upload is first *posted*: turned into copy commands, with its staging or its read under way.
//! Posted copies are submitted in order as they become ready.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ash::vk;

use super::Transfers;
use super::pending_uploads::{CopySource, PendingUploads};
use super::region::Region;
use super::spin::Spinner;
use super::urgent_queue::{BufferCopy, Held, Ordering, UrgentQueue};
use super::urgent_staging::{CHUNK, UrgentStaging};
use crate::error::Result;
use crate::file::{Access, PendingRead, Read, Urgency, WeightFile};
use crate::gpu::{Buffer, Point, Queue, Recorder};
use crate::ram::{Lease, Reuse};

const LARGEST_STAGING: u64 = 64 << 20;
/// With fewer submissions in flight, the link may run dry, so a small group of staged chunks is
/// submitted at once. With this many, chunks are collected into larger submissions.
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
    read: Option<Arc<PendingRead>>,
    lease: Option<Lease>,
}

/// The copy of these `bytes` of an upload, which are found at an offset in a buffer.
fn copy_of(upload: &Region<'_>, bytes: Range<u64>, (from, offset): (&Buffer, u64)) -> BufferCopy {
    let (dst_offset, size) = (upload.offset + bytes.start, bytes.end - bytes.start);
    let range = vk::BufferCopy { src_offset: offset, dst_offset, size };
    BufferCopy { from: from.raw(), to: upload.buffer.raw(), range }
}

/// The fields are dropped in this order, so that staging outlives the copies from it.
pub(crate) struct UrgentUploads {
    queue: UrgentQueue,
    /// Started when the first source is found not to be pinned.
    staging: Option<UrgentStaging>,
    transfers: Arc<Transfers>,
    spinner: Spinner,
    posted: VecDeque<Posted>,
    /// First, how many posted copies are from [`Self::send_ahead`]. They must be the next submission,
    /// since its caller already has that number. Second, the submission that they must follow.
    ahead: (usize, u64),
    /// What must stay alive for the posted copies.
    held: Held,
    /// How the uploads count in the RAM cache.
    pub reuse: Reuse,
    /// The points that a failed read makes void: those of the call that is under way.
    dependent_points: Vec<Point>,
    /// Is set once a copy has been submitted whose read had failed.
    has_failed_read: Arc<AtomicBool>,
}

impl UrgentUploads {
    pub fn new(transfers: &Arc<Transfers>, has_failed_read: Arc<AtomicBool>) -> Result<Self> {
        let ((staging, posted, ahead, held, dependent_points), reuse) =
            (Default::default(), Reuse::InTurn);
        let (queue, spinner) =
            (UrgentQueue::new(transfers)?, Spinner::new(&transfers.scheduler.gpu));
        Ok(Self {
            queue,
            staging,
            transfers: transfers.clone(),
            spinner,
            posted,
            ahead,
            held,
            reuse,
            dependent_points,
            has_failed_read,
        })
    }

    /// Takes the staging memory and threads now, so that a lack of them is the caller's error.
    pub fn prepare_staging(&mut self) -> Result<()> {
        self.staging().map(drop)
    }

    fn staging(&mut self) -> Result<&mut UrgentStaging> {
        if self.staging.is_none() {
            let (transfers, size) =
                (&self.transfers, self.transfers.workers.staging_size().min(LARGEST_STAGING));
            let (gpu, copiers) = (&transfers.scheduler.gpu, transfers.workers.count());
            self.staging =
                Some(UrgentStaging::start(gpu, size, transfers.workers.kernel, copiers)?);
        }
        Ok(self.staging.as_mut().expect("they have just been started"))
    }

    pub fn queue(&self) -> &Queue {
        self.queue.queue()
    }

    /// The number of the last submission.
    pub fn submitted(&self) -> u64 {
        self.finished() + self.in_flight() as u64
    }

    /// The number of the last one that [`Self::advance`] has seen done, with all before it.
    pub fn finished(&self) -> u64 {
        self.queue.finished
    }

    /// The last [`Ordering::signal`] that was submitted.
    pub fn last_signal(&self) -> Point {
        self.queue.last_signal
    }

    /// The points at which all that has been submitted is done.
    pub fn last_points(&self) -> Vec<Point> {
        self.queue.points_up_to(self.submitted())
    }

    /// What to wait for before there is more to retire.
    pub fn next_completion(&self) -> Option<Point> {
        self.queue.next_completion()
    }

    pub fn in_flight(&self) -> usize {
        self.queue.count()
    }

    /// Whether copies that were sent ahead have yet to be submitted.
    pub fn is_staging(&self) -> bool {
        self.ahead.0 > 0
    }

    /// Retires what has finished, and submits what was sent ahead if that has been staged.
    pub fn advance(&mut self) -> Result<()> {
        self.queue.retire()?;
        if self.is_staging() && self.ready() == self.posted.len() {
            // SAFETY: the contract of `send_ahead`.
            return unsafe { self.submit(self.posted.len(), None, Ordering::default()) };
        }
        // Copying a chunk would delay this thread's answer to the next fetch, so it only copies where
        // there is no other thread to.
        self.staging.iter().filter(|it| it.is_alone()).for_each(|it| _ = it.help());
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
            self.queue.submit(
                Vec::new(),
                record,
                self.held.clone(),
                Ordering { after, follows: self.submitted(), signal: None },
            )
        }?;
        self.queue.wait_until_left(0)
    }

    /// Returns once the uploads are all submitted. `words` is a buffer, an offset and values to write
    /// there along with them, such as slot numbers.
    /// A read that fails, also for what was sent ahead, makes the points `dependent_points` void.
    ///
    /// # Safety
    /// The ranges must be valid and not empty, and stay so until their submissions are done.
    /// The offset of the words must be a multiple of 4.
    pub unsafe fn send(
        &mut self,
        uploads: &[Region<'_>],
        words: Option<(&Buffer, u64, &[u32])>,
        ordering: Ordering<'_>,
        dependent_points: &[Point],
    ) -> Result<()> {
        self.dependent_points.extend(dependent_points);
        // SAFETY: the caller's contract.
        let sent = unsafe { self.send_rest(PendingUploads::new(uploads), words, ordering) };
        self.dependent_points.clear();
        sent
    }

    /// Starts uploads without waiting for their staging, and gives the number of their submission.
    /// Only one such call may be staging at a time.
    ///
    /// # Safety
    /// The ranges must be valid and not empty, and stay so until that is done.
    pub unsafe fn send_ahead(&mut self, uploads: &[Region<'_>], follows: u64) -> Result<u64> {
        let mut pending = PendingUploads::new(uploads);
        // SAFETY: the caller's contract.
        unsafe {
            self.post(&mut pending)?;
            if pending.is_empty() && self.ready() < self.posted.len() {
                self.ahead = (self.posted.len(), follows);
                return Ok(self.submitted() + 1);
            }
            self.send_rest(pending, None, Ordering { follows, ..Ordering::default() })?;
        }
        Ok(self.submitted())
    }

    /// # Safety
    /// As for `send`.
    unsafe fn send_rest(
        &mut self,
        mut pending: PendingUploads<'_>,
        mut words: Option<(&Buffer, u64, &[u32])>,
        ordering: Ordering<'_>,
    ) -> Result<()> {
        loop {
            self.queue.retire()?;
            // SAFETY: the caller's contract.
            unsafe { self.post(&mut pending) }?;
            let (ready, promised) = (self.ready(), self.ahead.0);
            let is_all_ready = ready == self.posted.len();
            let least = match &self.staging {
                Some(staging) if self.in_flight() >= ENOUGH_IN_FLIGHT => {
                    staging.capacity() as usize / 4
                }
                _ => SMALLEST_GROUP,
            };
            // SAFETY: the caller's contract.
            unsafe {
                if promised > 0 && ready >= promised {
                    // They go alone, since the rest may have to follow them.
                    self.submit(promised, None, Ordering::default())?;
                } else if promised == 0 && is_all_ready && pending.is_empty() {
                    return self.submit(ready, words, ordering);
                } else if promised == 0 && ready > 0 && (is_all_ready || ready >= least) {
                    self.submit(ready, words.take(), Ordering { signal: None, ..ordering })?;
                } else if self.posted.is_empty() {
                    // All staging memory is in flight, so wait for a submission to free some.
                    self.queue.wait_until_left(self.in_flight().saturating_sub(1))?;
                } else if !self.staging.as_ref().is_some_and(UrgentStaging::help)
                    && !self.spinner.spin()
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
            it.chunk.zip(self.staging.as_ref()).is_none_or(|(chunk, all)| all.is_staged(chunk))
                && it.read.as_ref().is_none_or(|read| read.has_ended())
        };
        self.posted.iter().take_while(is_there).count()
    }

    fn reads(&self) -> impl Iterator<Item = &Arc<PendingRead>> {
        self.posted.iter().flat_map(|posted| &posted.read)
    }

    /// Returns once no thread writes for a posted copy any more.
    fn finish_posted(&self) {
        self.staging.iter().for_each(UrgentStaging::drain);
        self.reads().for_each(|read| read.wait());
    }

    /// Turns uploads into copies, as far as there is staging memory for them.
    ///
    /// # Safety
    /// As for `send`.
    unsafe fn post(&mut self, pending: &mut PendingUploads<'_>) -> Result<()> {
        let staged_before = self.staging.as_ref().map(UrgentStaging::posted);
        while let Some((upload, source)) = pending.first(&self.transfers, self.reuse) {
            let size = match source {
                CopySource::Pinned(buffer, offset) => {
                    if !self.held.buffers.iter().any(|known| known.raw() == buffer.raw()) {
                        self.held.buffers.push(buffer.clone());
                    }
                    let copy = copy_of(&upload, 0..upload.size, (buffer, *offset));
                    self.posted.push_back(Posted { copy, chunk: None, read: None, lease: None });
                    upload.size
                }
                CopySource::Cell(lease) => {
                    let copy = copy_of(&upload, 0..upload.size, (lease.buffer(), lease.offset));
                    let (read, lease) = (Some(lease.pending_read.clone()), Some(lease.clone()));
                    self.posted.push_back(Posted { copy, chunk: None, read, lease });
                    upload.size
                }
                // SAFETY: the caller's contract.
                CopySource::Staged(file) => match unsafe { self.stage(&upload, file.clone()) }? {
                    0 => break,
                    size => size,
                },
            };
            pending.advance(size);
        }
        if let Some(staging) = self.staging.as_ref().filter(|it| Some(it.posted()) != staged_before)
        {
            staging.wake();
            self.spinner.restart();
        }
        Ok(())
    }

    /// Posts the start of an upload through staging memory: by a read of `file`, or else by a copy.
    /// Gives the number of bytes, which is 0 while staging is full.
    ///
    /// # Safety
    /// As for `send`.
    unsafe fn stage(
        &mut self,
        upload: &Region<'_>,
        file: Option<(WeightFile, Access)>,
    ) -> Result<u64> {
        let (freed, from) = (self.queue.chunks_freed, upload.host as usize);
        let staging = self.staging()?;
        let reading = file.map(|(file, access)| {
            (access.into_pages(staging.takes_direct_reads(), file.offset_of(from)), file)
        });
        // The bytes begin `lead` into their first chunk.
        let (lead, most_chunks) = match reading {
            Some(((_, lead), _)) => (lead, staging.side_by_side().min(CHUNKS_IN_READ)),
            None => (0, 1),
        };
        let size = upload.size.min(most_chunks * CHUNK - lead);
        let count = (lead + size).div_ceil(CHUNK);
        if staging.posted() + count - freed > staging.capacity() {
            return Ok(0);
        }
        // SAFETY: the caller's contract. These staging slots are free and are whole pages, and
        // `finish_posted` waits for the read before they are dropped.
        let (first, read) = unsafe {
            match reading {
                None => (staging.post(from, size), None),
                Some(((access, _), file)) => {
                    let (first, start) = staging.reserve(count);
                    let read = Read { file, from, to: start + lead as usize, size, access };
                    let readers = self.transfers.sources.ram.readers();
                    (first, Some(readers.start(&read, Urgency::Demand)))
                }
            }
        };
        for (chunk, at) in (first..).zip((0..lead + size).step_by(CHUNK as usize)) {
            let (buffer, offset) = self.staging()?.place_of(chunk);
            let (start, end) = (at.max(lead), (at + CHUNK).min(lead + size));
            let copy = copy_of(upload, start - lead..end - lead, (buffer, offset + start - at));
            let (chunk, read) = (Some(chunk), read.clone());
            self.posted.push_back(Posted { copy, chunk, read, lease: None });
        }
        Ok(size)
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
                self.transfers
                    .scheduler
                    .void_all(&std::mem::take(&mut self.dependent_points), cause.clone());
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
        self.transfers.stats.lock().count_uploads(direct, staged);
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
            self.queue.submit(copies, write, held, Ordering { follows, ..ordering })
        }
    }

    /// Returns once neither the GPU nor a thread touches the copies' memory, also after a failure.
    pub fn drain(&mut self) -> Result<()> {
        self.finish_posted();
        let submitted = self.finish_staging();
        self.queue.wait_until_left(0).and(submitted)
    }
}

impl Drop for UrgentUploads {
    fn drop(&mut self) {
        self.finish_posted();
    }
}
