//! Turns a call into a job, and keeps the settings and counts that all transfers share.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ash::vk;
use parking_lot::Mutex;

use super::CopyKernel;
use super::between::GpuCopy;
use super::origin::{self, Origin};
use super::piece::{Piece, Transfer};
use super::pinned::PinnedRanges;
use super::plan::{self, Direction, Plan, Region, Route, Spans};
use super::staging::{self, Staging};
use super::stats::TransferStats;
use super::workers::Workers;
use crate::error::{Result, ensure, error};
use crate::gpu::{Buffer, Placement, Point, TransferQueue};
use crate::log::LogLevel;
use crate::order::{After, LaneId, Need, Priority, Scheduler, Ticket, Work};
use crate::os;
use crate::ram::{RamCache, Reuse, Tier};
use crate::settings::format_size;

/// Enough to fill a PCIe 5 link. More only take cores from the host.
const MOST_WORKERS_BY_DEFAULT: usize = 8;
const DEFAULT_STAGING: u64 = 256 << 20;
/// With unified memory, little passes through staging.
const DEFAULT_UNIFIED_STAGING: u64 = 32 << 20;

pub(crate) struct MoverOptions {
    pub staging_size: Option<u64>,
    pub kernel: Option<CopyKernel>,
    pub ram_size: Option<u64>,
    /// Another device's, to use in place of one of that size.
    pub ram_cache: Option<RamCache>,
}

/// One call's worth of copying.
pub(crate) struct Request<'a> {
    pub direction: Direction,
    pub priority: Priority,
    pub regions: &'a [Region<'a>],
    pub after: &'a [Point],
    pub reason: After,
    /// The host memory's owner, if that is Sluice.
    pub owner: Option<Arc<dyn Any + Send + Sync>>,
    /// Whether exclusive buffers are borrowed from their family. If not, the work runs on it.
    pub handovers: bool,
    /// Is set before the upload's point becomes void, if a file cannot be read.
    pub has_failed_read: Option<Arc<AtomicBool>>,
}

impl<'a> Request<'a> {
    pub fn new(direction: Direction, regions: &'a [Region<'a>], after: &'a [Point]) -> Self {
        let (priority, reason) = (Priority::Now, After::Results);
        let (owner, has_failed_read) = (None, None);
        Self {
            direction,
            priority,
            regions,
            after,
            reason,
            owner,
            handovers: true,
            has_failed_read,
        }
    }
}

pub(crate) struct Mover {
    pub scheduler: Arc<Scheduler>,
    pub(super) workers: Arc<Workers>,
    pub(super) pinned: PinnedRanges,
    pub ram: RamCache,
    owns_ram: bool,
    lane: AtomicUsize,
    pub(super) stats: Arc<Mutex<TransferStats>>,
}

impl Mover {
    /// Starts no thread. The caller sets the queue and the workers next, and must close it.
    pub fn new(scheduler: Arc<Scheduler>, options: MoverOptions) -> Result<Arc<Self>> {
        let unified = scheduler.gpu.has_unified_memory();
        let size = options.staging_size.unwrap_or(if unified {
            DEFAULT_UNIFIED_STAGING
        } else {
            DEFAULT_STAGING
        });
        ensure!(
            size >= staging::SMALLEST,
            InvalidArgument,
            "a staging size of {size} bytes is too small; the least is {}",
            format_size(staging::SMALLEST)
        );
        let available = CopyKernel::available();
        let kernel = options.kernel.unwrap_or(available[0]);
        ensure!(available.contains(&kernel), Unsupported, "this CPU cannot run the {kernel} copy");
        ensure!(
            options.ram_cache.as_ref().is_none_or(|it| it.is_on_the_device_of(&scheduler.gpu)),
            InvalidArgument,
            "the RAM cache belongs to another Vulkan device"
        );
        Ok(Arc::new(Self {
            owns_ram: options.ram_cache.is_none(),
            ram: options
                .ram_cache
                .unwrap_or_else(|| RamCache::new(&scheduler.gpu, options.ram_size)),
            workers: Workers::new(Staging::allocate(&scheduler.gpu, size)?, kernel),
            pinned: PinnedRanges::default(),
            lane: AtomicUsize::new(scheduler.compute_lane()),
            stats: Arc::default(),
            scheduler,
        }))
    }

    /// Cancels the jobs that have not started, waits for the rest, and ends every thread.
    pub fn close(&self) {
        self.scheduler.close();
        _ = self.workers.resize(&self.scheduler, 0);
        if self.owns_ram {
            self.ram.close();
        }
    }

    pub fn lane(&self) -> LaneId {
        self.lane.load(Ordering::Acquire)
    }

    /// Applies to the calls that follow.
    pub fn set_queue(&self, kind: TransferQueue) -> Result<()> {
        let gpu = &self.scheduler.gpu;
        let lane =
            gpu.queues.iter().position(|&(offered, _)| offered == kind).ok_or_else(|| {
                let offered: Vec<_> = gpu.queues.iter().map(|(kind, _)| kind.to_string()).collect();
                let is_left_out = kind == TransferQueue::OtherFamily
                    && gpu.queues[0].0 == TransferQueue::Dedicated;
                let hint = if is_left_out {
                    ", and makes a graphics queue only if that is asked for with the device"
                } else {
                    ""
                };
                error!(
                    Unsupported,
                    "{} has no {kind} transfer queue; it offers {}{hint}",
                    gpu.adapter.name,
                    offered.join(", ")
                )
            })?;
        self.scheduler.start_lane(lane)?;
        self.lane.store(lane, Ordering::Release);
        Ok(())
    }

    /// `None` leaves one CPU to the host. There are never more workers than usable CPUs.
    pub fn set_workers(&self, wanted: Option<usize>) -> Result<()> {
        self.scheduler.check_usable()?;
        let cpus = os::usable_cpus();
        let wanted = wanted.unwrap_or((cpus - 1).clamp(1, MOST_WORKERS_BY_DEFAULT));
        ensure!(wanted > 0, InvalidArgument, "the number of workers is 0; at least one is needed");
        if wanted > cpus {
            let message =
                format!("{wanted} workers were asked for, but only {cpus} CPUs are usable");
            self.scheduler.gpu.log.write(LogLevel::Warning, &message);
        }
        self.workers.resize(&self.scheduler, wanted.min(cpus))
    }

    pub fn worker_count(&self) -> usize {
        self.workers.count()
    }

    pub fn staging_size(&self) -> u64 {
        self.workers.staging.buffer.size()
    }

    pub fn copy_kernel(&self) -> CopyKernel {
        self.workers.kernel
    }

    pub fn stats(&self) -> TransferStats {
        *self.stats.lock()
    }

    /// Counts bytes that took the express path.
    pub(super) fn count_uploads(&self, direct: u64, staged: u64) {
        let mut stats = self.stats.lock();
        stats.uploaded_bytes += direct + staged;
        stats.direct_bytes += direct;
        stats.staged_bytes += staged;
    }

    /// See [`origin::first_stretch`].
    pub(super) fn first_stretch(
        &self,
        address: usize,
        size: u64,
        reuse: Option<Reuse>,
    ) -> (u64, Origin) {
        origin::first_stretch((&self.pinned, &self.ram), address, size, reuse)
    }

    /// Whether a host range could be sent without waiting for a disk.
    pub fn is_in_memory(&self, mut range: Range<usize>) -> bool {
        while !range.is_empty() {
            let (size, origin) = self.first_stretch(range.start, range.len() as u64, None);
            let end = range.start + size as usize;
            if matches!(origin, Origin::File(file) if !self.ram.is_in_page_cache(&file, range.start..end))
            {
                return false;
            }
            range.start = end;
        }
        true
    }

    /// The pinned buffers under a host range, each with the part of it that the range covers.
    pub fn pinned_parts(&self, data: *const u8, size: u64) -> Vec<(Buffer, Range<u64>)> {
        let (mut parts, mut done) = (Vec::new(), 0);
        while done < size {
            let stretch = self.pinned.first_stretch(data as usize + done as usize, size - done);
            parts.extend(stretch.pinned.map(|(buffer, at)| (buffer, at..at + stretch.size)));
            done += stretch.size;
        }
        parts
    }

    /// # Safety
    /// The regions' host memory must be valid, and free of conflicting accesses, until the point
    /// given back is reached: from `after` on, or from now for a prefetch.
    pub unsafe fn enqueue(&self, request: &Request<'_>) -> Result<Point> {
        let &Request { direction, priority, regions, after, reason, .. } = request;
        self.scheduler.check_usable()?;
        plan::check(self, direction, regions)?;
        self.check_lent(request)?;
        // Prefetches come in numbers, and so keep all workers busy without being split.
        let sharers = if priority == Priority::Now { self.worker_count().max(1) } else { 1 };
        let plan = Plan::new(self, direction, regions, sharers as u64);
        if plan.pieces.is_empty() {
            return self.scheduler.add(after, reason, Need::Submitted, None);
        }
        let (staged, in_place) = (plan.takes(Route::Staged), plan.takes(Route::InPlace));
        let (cpu_goes_first, ends_on_gpu) = match direction {
            // A prefetch's source never changes, so it may be staged ahead of `after`.
            Direction::Upload => (in_place || (staged && priority == Priority::Now), !in_place),
            Direction::Download => (false, !staged && !in_place),
        };
        let borrowed = regions.iter().filter(|_| request.handovers);
        let transfer = Transfer {
            direction,
            priority,
            lane: self.lane_for(request)?,
            workers: self.workers.clone(),
            handovers: borrowed
                .filter_map(|r| r.buffer.handover_to_owner(r.offset, r.size))
                .collect(),
            _buffers: plan.buffers,
            _owner: request.owner.clone(),
            ram: self.ram.clone(),
            stats: self.stats.clone(),
            has_failed_read: request.has_failed_read.clone(),
        };
        let job = Job { pieces: plan.pieces, transfer, ends_on_gpu };
        let need = if cpu_goes_first { Need::Reached } else { Need::Submitted };
        self.scheduler.add(after, reason, need, Some(Box::new(job)))
    }

    /// Refuses a download that the buffer's owner cannot have released, whose bytes would be undefined.
    fn check_lent(&self, request: &Request<'_>) -> Result<()> {
        let never_lent = |r: &Region<'_>| {
            r.buffer.handover_to_owner(r.offset, r.size).is_some() && !r.buffer.was_ever_released()
        };
        if request.direction == Direction::Upload
            || !request.handovers
            || !request.regions.iter().any(never_lent)
        {
            return Ok(());
        }
        for &point in request.after {
            if self.scheduler.waits_for_host(point)? {
                return Ok(());
            }
        }
        Err(error!(
            InvalidState,
            "the buffer is exclusive, and its range has not been released; submit sluice_cmd_release before the download"
        ))
    }

    /// The lane in force, or else the best one that all of the host's buffers allow.
    fn lane_for(&self, request: &Request<'_>) -> Result<LaneId> {
        let (queues, chosen) = (&self.scheduler.gpu.queues, self.lane());
        let allowed = |&lane: &LaneId| {
            let family = queues[lane].1.id.family;
            let mut sharings = request.regions.iter().map(|region| region.buffer.sharing());
            sharings.all(|s| {
                if request.handovers { s.transfers_on(family) } else { s.is_open_to(family) }
            })
        };
        let Some(lane) = [chosen].into_iter().chain(0..queues.len()).find(allowed) else {
            return Err(error!(
                InvalidArgument,
                "no queue of Sluice's may use these buffers together; share them with family {}",
                queues[chosen].1.id.family
            ));
        };
        if lane != chosen {
            self.scheduler.start_lane(lane)?;
        }
        Ok(lane)
    }

    /// Times `runs` single copies of `size` bytes from pinned memory, after one to warm up.
    pub fn time_raw_link(&self, size: u64, runs: usize) -> Result<Vec<Duration>> {
        self.scheduler.check_running()?;
        ensure!(size > 0, InvalidArgument, "the link cannot be timed on 0 bytes");
        let gpu = &self.scheduler.gpu;
        let from = Buffer::allocate(gpu, size, Placement::Host)?;
        let to = Buffer::allocate(gpu, size, Placement::DeviceExact)?;
        let copy =
            GpuCopy { from, to, range: vk::BufferCopy::default().size(size), lane: self.lane() };
        if let Some(address) = copy.from.mapped() {
            // SAFETY: the buffer is new and ours. Pages never written would all be one page of zeros.
            unsafe { (address as *mut u8).write_bytes(0x5a, size as usize) };
        }
        let send =
            |after| self.scheduler.enqueue(&[after], Need::Submitted, Box::new(copy.clone()));
        let mut running = send(Point::default())?;
        let mut ends = Vec::new();
        for run in 0..=runs {
            // The next copy is always queued, so that no time includes a round trip to the CPU.
            let next = if run < runs { send(running)? } else { running };
            self.scheduler.wait(running, Duration::MAX)?;
            ends.push(Instant::now());
            running = next;
        }
        Ok(ends.windows(2).map(|pair| pair[1] - pair[0]).collect())
    }
}

struct Job {
    pieces: Vec<Spans>,
    transfer: Transfer,
    ends_on_gpu: bool,
}

impl Job {
    /// The pieces that go through the lane.
    fn submissions(&self) -> usize {
        let cpu_only = (Route::InPlace, Direction::Upload);
        self.pieces
            .iter()
            .filter(|piece| (piece.route, self.transfer.direction) != cpu_only)
            .count()
    }
}

impl Work for Job {
    fn start(self: Box<Self>, ticket: Ticket) {
        let direction = self.transfer.direction;
        self.pieces.iter().for_each(|piece| self.transfer.stats.lock().count(direction, piece));
        let ticket = ticket.expecting(self.submissions(), self.ends_on_gpu);
        let transfer = Arc::new(self.transfer);
        for spans in self.pieces {
            Piece { spans, slot: None, transfer: transfer.clone() }.launch(ticket.clone());
        }
    }

    fn lane(&self) -> Option<LaneId> {
        (self.submissions() > 0).then_some(self.transfer.lane)
    }

    fn priority(&self) -> Priority {
        self.transfer.priority
    }
}

impl TransferStats {
    fn count(&mut self, direction: Direction, piece: &Spans) {
        let bytes = piece.bytes();
        *match direction {
            Direction::Upload => &mut self.uploaded_bytes,
            Direction::Download => &mut self.downloaded_bytes,
        } += bytes;
        *match piece.route {
            Route::Direct => &mut self.direct_bytes,
            Route::Staged => &mut self.staged_bytes,
            Route::InPlace => &mut self.in_place_bytes,
        } += bytes;
        let cached = piece.list.iter().filter(|span| span.lease.is_some());
        cached.for_each(|span| self.count_found(Tier::RamCache, span.size));
    }
}
