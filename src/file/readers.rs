//! The threads that read from files. Each waits in one read, so together they keep a disk's queue deep.
//!
//! Threads, and not io_uring: they also copy from the page cache side by side, work in every
//! container, and have a counterpart on other systems.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{PendingRead, WeightFile};
use crate::error::{Error, Result, error};
use crate::os::{self, DIRECT_ALIGNMENT, PagedIn};
use crate::panics;
use crate::trace::{Activity, SpanKind};

const MOST_THREADS: usize = 16;
/// Leaves threads, and room in the disk's queue, for reads that are waited for.
const MOST_PREFETCHING: usize = 12;
/// The most that one thread reads at once.
const PIECE: u64 = 1 << 20;

/// In the order in which reads are served.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    Demand,
    Prefetch,
    /// Nothing has asked for the bytes yet.
    Background,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    /// From the page cache, which is thought to have most of the bytes.
    Cached,
    /// From the disk, through the page cache.
    Buffered,
    /// Pieces that the page cache mostly lacks are read past it, by way of the thread's own aligned memory.
    Direct,
    /// The same, straight to the destination. That is ordinary memory, lies in its page as the bytes
    /// do in theirs, and owns the rest of its first and last page.
    DirectInPlace,
}

impl Access {
    /// For a destination that starts a page, and may take direct reads: the way to read, and how far
    /// into that page the bytes from this offset of the file then begin.
    pub fn into_pages(self, takes_direct_reads: bool, offset: u64) -> (Self, u64) {
        match self {
            Self::Direct if takes_direct_reads => (Self::DirectInPlace, offset % DIRECT_ALIGNMENT),
            other => (other, 0),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Read {
    pub file: WeightFile,
    /// One of the file's addresses.
    pub from: usize,
    pub to: usize,
    pub size: u64,
    pub access: Access,
}

#[derive(Default)]
pub(crate) struct Readers {
    state: Mutex<State>,
    has_reads: Condvar,
}

#[derive(Default)]
struct State {
    /// Both are by urgency.
    waiting: [VecDeque<(Read, Arc<PendingRead>)>; 3],
    running: [usize; 3],
    /// Background reads take cores from the host, so they get few.
    most_in_background: usize,
    /// How many reads for transfers are using the disk, and when the last such read has ended.
    using_disk: usize,
    last_disk_use: Option<Instant>,
    threads: Vec<JoinHandle<()>>,
    is_closed: bool,
}

impl State {
    /// How many reads of each urgency may begin.
    fn startable(&self) -> [usize; 3] {
        let limits = [MOST_THREADS, MOST_PREFETCHING, self.most_in_background];
        [0, 1, 2].map(|at| self.waiting[at].len().min(limits[at] - self.running[at]))
    }
}

impl Read {
    /// Cut at aligned offsets of the file, so that no two pieces share a page.
    fn pieces(&self) -> impl Iterator<Item = Self> {
        let lead = self.file.offset_of(self.from) % DIRECT_ALIGNMENT;
        (0..lead + self.size).step_by(PIECE as usize).map(move |at| {
            let (start, end) = (at.max(lead) - lead, (at + PIECE - lead).min(self.size));
            let (from, to) = (self.from + start as usize, self.to + start as usize);
            Self { from, to, size: end - start, ..self.clone() }
        })
    }

    /// # Safety
    /// As for [`Readers::start`], and the read must be one piece.
    unsafe fn run(&self, aligned: &mut Option<MmapMut>) -> Result<()> {
        let Self { ref file, from, to, size, access } = *self;
        let (offset, _span) =
            (file.offset_of(from), Activity::begin(SpanKind::Staging, c"read", size));
        // SAFETY: the caller's contract, which for a read in place covers the whole pages.
        let memory = |at: usize, size| unsafe { std::slice::from_raw_parts_mut(at as _, size) };
        if matches!(access, Access::Cached | Access::Buffered)
            || file.file().paged_in(from..from + size as usize) >= Some(PagedIn::Most)
        {
            return file.check_read(
                offset,
                size,
                file.file().read(memory(to, size as usize), offset),
            );
        }
        let lead = offset % DIRECT_ALIGNMENT;
        let whole = (lead + size).next_multiple_of(DIRECT_ALIGNMENT) as usize;
        let read = |pages: &mut [u8]| {
            file.check_read(
                offset - lead,
                lead + size,
                file.file().read_direct(pages, offset - lead),
            )
        };
        if access == Access::DirectInPlace {
            return read(memory(to - lead as usize, whole));
        }
        let no_memory = |cause| error!(OutOfMemory, "there is no memory to read into: {cause}");
        let pages = match aligned {
            Some(pages) => pages,
            none => none.insert(MmapMut::map_anon(PIECE as usize).map_err(no_memory)?),
        };
        read(&mut pages[..whole])?;
        memory(to, size as usize).copy_from_slice(&pages[lead as usize..][..size as usize]);
        Ok(())
    }
}

impl Readers {
    /// Starts threads as they are needed.
    ///
    /// # Safety
    /// The read must not be empty. Its destination must be valid, and otherwise unused, until it ends.
    pub unsafe fn start(self: &Arc<Self>, read: &Read, urgency: Urgency) -> Arc<PendingRead> {
        let pending_read = PendingRead::of_pieces(read.pieces().count());
        let mut state = self.state.lock();
        let refuse = |cause: Error| {
            read.pieces().for_each(|_| pending_read.end_piece(Err(cause.clone())));
            pending_read.clone()
        };
        if state.is_closed {
            return refuse(error!(InvalidState, "the device has been destroyed"));
        } else if state.threads.is_empty() {
            state.most_in_background = (os::usable_cpus() / 4).clamp(2, 4);
        }
        state.waiting[urgency as usize].extend(read.pieces().map(|it| (it, pending_read.clone())));
        let busy = state.startable().iter().chain(&state.running).sum::<usize>();
        while state.threads.len() < busy.min(MOST_THREADS) {
            let readers = self.clone();
            match os::spawn("sluice-read", move || readers.work()) {
                Ok(thread) => state.threads.push(thread),
                // With no thread, no earlier read has been left waiting.
                Err(cause) if state.threads.is_empty() => {
                    state.waiting[urgency as usize].clear();
                    return refuse(cause);
                }
                Err(_) => break,
            }
        }
        read.pieces().for_each(|_| _ = self.has_reads.notify_one());
        pending_read
    }

    fn work(&self) {
        let (mut state, mut aligned) = (self.state.lock(), None);
        loop {
            let Some(urgency) = state.startable().iter().position(|&count| count > 0) else {
                if state.is_closed {
                    return;
                }
                self.has_reads.wait(&mut state);
                continue;
            };
            let (read, pending_read) = state.waiting[urgency].pop_front().expect("one can start");
            let uses_disk =
                urgency != Urgency::Background as usize && read.access != Access::Cached;
            state.running[urgency] += 1;
            state.using_disk += usize::from(uses_disk);
            MutexGuard::unlocked(&mut state, || {
                // SAFETY: the contract of `start`.
                let outcome = panics::catch(|| unsafe { read.run(&mut aligned) }).flatten();
                drop(read);
                _ = panics::catch(move || pending_read.end_piece(outcome));
            });
            state.running[urgency] -= 1;
            if uses_disk {
                state.using_disk -= 1;
                state.last_disk_use = Some(Instant::now());
            }
            // This thread may turn to a more urgent read, and leave one that it had held up.
            if state.startable().iter().sum::<usize>() > 1 {
                self.has_reads.notify_one();
            }
        }
    }

    /// Whether only background reads have used the disk for this long.
    pub fn has_disk_rested_for(&self, time: Duration) -> bool {
        let state = self.state.lock();
        state.using_disk == 0 && state.last_disk_use.is_none_or(|last| last.elapsed() >= time)
    }

    /// Finishes the reads, and ends the threads.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let threads = std::mem::take(&mut state.threads);
        drop(state);
        self.has_reads.notify_all();
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn a_read_that_starts_during_a_close_is_refused_and_leaves_the_others() {
        let file = WeightFile::open(std::env::current_exe().unwrap()).unwrap();
        let (readers, mut bytes) = (Arc::new(Readers::default()), [0u8; 4]);
        let (from, to) = (file.data() as usize, bytes.as_mut_ptr() as usize);
        let (read, earlier) =
            (Read { file, from, to, size: 4, access: Access::Buffered }, PendingRead::of_pieces(1));
        readers.state.lock().waiting[0].push_back((read.clone(), earlier.clone()));
        readers.close();
        // SAFETY: the bytes outlive both reads, and only this thread runs them.
        let late = unsafe { readers.start(&read, Urgency::Demand) };
        // This stands for a thread that the close is still waiting for.
        readers.work();
        assert!(earlier.has_ended() && late.has_ended());
        assert_eq!(late.failure().map(Error::kind), Some(ErrorKind::InvalidState));
        assert_eq!((earlier.failure(), &bytes), (None, b"\x7fELF"));
    }
}
