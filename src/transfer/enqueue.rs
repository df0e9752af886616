//! Turns an upload or a download into a job for the scheduler.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::piece::{Piece, Transfer};
use super::region::{Direction, Region, check_regions};
use super::split::{PieceLayout, Route, Split};
use super::stats::TransferStats;
use super::transfers::Transfers;
use crate::error::{Result, error};
use crate::gpu::Point;
use crate::order::{After, JobGuard, Priority, QueueIndex, StartWhen, Work};
use crate::ram::Tier;

/// One call's worth of copying.
pub(crate) struct Request<'a> {
    pub direction: Direction,
    pub priority: Priority,
    pub regions: &'a [Region<'a>],
    pub after: &'a [Point],
    pub reason: After,
    /// The host memory's owner, if that is Sluice.
    pub owner: Option<Arc<dyn Any + Send + Sync>>,
    /// Whether exclusive buffers are borrowed from their queue family. If not, the work runs on that family.
    pub handovers: bool,
    /// If a file cannot be read, this is set before the upload's point becomes void.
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

impl Transfers {
    /// # Safety
    /// The regions' host memory must be valid, and free of conflicting accesses, until the point
    /// given back is reached: from `after` on, or from now for a prefetch.
    pub unsafe fn enqueue(&self, request: &Request<'_>) -> Result<Point> {
        let &Request { direction, priority, regions, after, reason, .. } = request;
        self.scheduler.check_usable()?;
        check_regions(&self.scheduler.gpu, direction, regions)?;
        self.check_released(request)?;
        // Prefetches come in numbers, and so keep all workers busy without being split.
        let sharers = if priority == Priority::Now { self.workers.count().max(1) } else { 1 };
        let split = Split::new(
            &self.sources,
            direction,
            regions,
            self.workers.staging.largest_piece,
            sharers as u64,
        );
        if split.pieces.is_empty() {
            return self.scheduler.add(after, reason, StartWhen::Submitted, None);
        }
        let (staged, in_place) = (split.takes(Route::Staged), split.takes(Route::InPlace));
        let (cpu_goes_first, ends_on_gpu) = match direction {
            // A prefetch's source never changes, so it may be staged ahead of `after`.
            Direction::Upload => (in_place || (staged && priority == Priority::Now), !in_place),
            Direction::Download => (false, !staged && !in_place),
        };
        let borrowed = regions.iter().filter(|_| request.handovers);
        let transfer = Transfer {
            direction,
            priority,
            queue: self.queue.for_regions(regions, request.handovers)?,
            workers: self.workers.clone(),
            handovers: borrowed
                .filter_map(|r| r.buffer.handover_to_owner(r.offset, r.size))
                .collect(),
            _buffers: split.buffers,
            _owner: request.owner.clone(),
            ram: self.sources.ram.clone(),
            stats: self.stats.clone(),
            has_failed_read: request.has_failed_read.clone(),
        };
        let job = TransferJob { pieces: split.pieces, transfer, ends_on_gpu };
        let start_when = if cpu_goes_first { StartWhen::Reached } else { StartWhen::Submitted };
        self.scheduler.add(after, reason, start_when, Some(Box::new(job)))
    }

    /// Refuses to download from an exclusive buffer that the host has never released, unless it still
    /// can before `after`. The bytes would be undefined.
    fn check_released(&self, request: &Request<'_>) -> Result<()> {
        let never_released = |r: &Region<'_>| {
            r.buffer.handover_to_owner(r.offset, r.size).is_some() && !r.buffer.was_ever_released()
        };
        if request.direction == Direction::Upload
            || !request.handovers
            || !request.regions.iter().any(never_released)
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
}

struct TransferJob {
    pieces: Vec<PieceLayout>,
    transfer: Transfer,
    ends_on_gpu: bool,
}

impl TransferJob {
    /// The number of pieces that go to the GPU.
    fn submissions(&self) -> usize {
        let cpu_only = (Route::InPlace, Direction::Upload);
        self.pieces
            .iter()
            .filter(|piece| (piece.route, self.transfer.direction) != cpu_only)
            .count()
    }
}

impl Work for TransferJob {
    fn start(self: Box<Self>, guard: JobGuard) {
        let direction = self.transfer.direction;
        self.pieces.iter().for_each(|piece| self.transfer.stats.lock().count(direction, piece));
        let guard = guard.expecting(self.submissions(), self.ends_on_gpu);
        let transfer = Arc::new(self.transfer);
        for layout in self.pieces {
            Piece { layout, slot: None, transfer: transfer.clone() }.launch(guard.clone());
        }
    }

    fn queue(&self) -> Option<QueueIndex> {
        (self.submissions() > 0).then_some(self.transfer.queue)
    }

    fn priority(&self) -> Priority {
        self.transfer.priority
    }
}

impl TransferStats {
    fn count(&mut self, direction: Direction, piece: &PieceLayout) {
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
        let cached = piece.segments.iter().filter(|segment| segment.lease.is_some());
        cached.for_each(|segment| self.count_found(Tier::RamCache, segment.size));
    }
}
