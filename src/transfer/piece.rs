//! One piece of a transfer, as it passes between a queue and the workers.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ash::vk;
use parking_lot::Mutex;

use super::region::Direction;
use super::split::{PieceLayout, Route, Segment};
use super::stats::TransferStats;
use super::workers::{StagingSlot, Task, Workers};
use crate::error::Result;
use crate::file::{PendingRead, Read, Urgency};
use crate::gpu::{Buffer, GpuWork, Handover, Recorder};
use crate::order::{Commands, JobGuard, Position, Priority, QueueIndex};
use crate::ram::{RamCache, Supply};
use crate::trace::totals::Total;
use crate::trace::{Activity, SpanKind};

/// What the pieces of one call share.
pub(super) struct Transfer {
    pub direction: Direction,
    pub priority: Priority,
    pub queue: QueueIndex,
    pub workers: Arc<Workers>,
    /// For the ranges of exclusive buffers, the transfers of ownership back to the host's queue family.
    pub handovers: Vec<Handover>,
    /// Kept alive for the segments, which name them by handle.
    pub _buffers: Vec<Buffer>,
    /// Keeps the host memory alive, if Sluice owns it.
    pub _owner: Option<Arc<dyn Any + Send + Sync>>,
    pub ram: RamCache,
    pub stats: Arc<Mutex<TransferStats>>,
    /// Is set if a file cannot be read, so that the expert cache stops trusting its slots.
    pub has_failed_read: Option<Arc<AtomicBool>>,
}

pub(super) struct Piece {
    pub layout: PieceLayout,
    pub slot: Option<StagingSlot>,
    pub transfer: Arc<Transfer>,
}

/// A piece whose reads are under way. The last of them drops this, which sends the piece on.
struct Reading {
    piece: Option<(Piece, Arc<JobGuard>)>,
    reads: Vec<Arc<PendingRead>>,
}

impl Drop for Reading {
    fn drop(&mut self) {
        let Some((piece, guard)) = self.piece.take() else { return };
        if let Some(cause) = self.reads.iter().find_map(|read| read.failure()) {
            piece.transfer.has_failed_read.iter().for_each(|it| it.store(true, Ordering::SeqCst));
            guard.make_void(cause.clone());
        }
        // The piece is submitted even so, since it may be the one that hands a buffer back to its owner.
        piece.end_on_cpu(guard);
    }
}

impl Piece {
    /// Sends the piece to wherever its route begins.
    pub fn launch(self, guard: Arc<JobGuard>) {
        match (self.layout.route, self.transfer.direction) {
            (Route::Direct, _) | (Route::InPlace, Direction::Download) => self.submit(guard),
            (Route::Staged, _) | (Route::InPlace, Direction::Upload) => {
                let (workers, priority) = (self.transfer.workers.clone(), self.transfer.priority);
                let staging_bytes =
                    if self.layout.route == Route::Staged { self.layout.used } else { 0 };
                workers.add(priority, self.into_task(guard, staging_bytes, Self::begin_on_cpu));
            }
        }
    }

    /// Has a worker take `step`, unless the device has failed by then.
    fn into_task(
        mut self,
        guard: Arc<JobGuard>,
        staging_bytes: u64,
        step: fn(Self, Arc<JobGuard>),
    ) -> Task {
        let run = move |slot: Option<StagingSlot>| {
            self.slot = self.slot.take().or(slot);
            if guard.has_device_failed() {
                // The piece goes before the guard, so that the job is not done while it holds resources.
                return drop(self);
            }
            // This clone outlives the piece, for the same reason.
            step(self, guard.clone());
        };
        Task { staging_bytes, run: Box::new(run) }
    }

    /// A worker's first step: for an upload, it copies or reads the bytes into the piece's slot.
    fn begin_on_cpu(mut self, guard: Arc<JobGuard>) {
        let mut reads = Vec::new();
        if self.transfer.direction == Direction::Upload {
            let _staging = Activity::begin(SpanKind::Staging, c"copy in", self.layout.bytes());
            reads.extend((0..self.layout.segments.len()).filter_map(|at| self.bring_in(at)));
        }
        if reads.is_empty() {
            return self.end_on_cpu(guard);
        }
        let reading = Arc::new(Reading { piece: Some((self, guard)), reads: reads.clone() });
        reads.iter().for_each(|read| read.hold(reading.clone()));
    }

    /// Copies one segment of an upload, or gives the read that it has to wait for.
    fn bring_in(&mut self, at: usize) -> Option<Arc<PendingRead>> {
        let Transfer { ram, stats, priority, workers, .. } = &*self.transfer;
        let to = self.cpu_side(&self.layout.segments[at]);
        let segment @ &mut Segment { host: from, size, .. } = &mut self.layout.segments[at];
        let urgency = if *priority == Priority::Now { Urgency::Demand } else { Urgency::Prefetch };
        if let Some(file) = segment.file.clone() {
            let (supply, tier) = ram.supply(&file, from..from + size as usize, urgency);
            stats.lock().count_found(tier, size);
            match supply {
                Supply::Cell(lease) => {
                    let pending_read = lease.pending_read.clone();
                    segment.copy_from(lease);
                    return Some(pending_read);
                }
                Supply::Read(access) => {
                    let read = Read { file, from, to: to as usize, size, access };
                    // SAFETY: the slot or range is this piece's alone, and the read holds the piece.
                    return Some(unsafe { ram.readers().start(&read, urgency) });
                }
                Supply::Mapping => {}
            }
        }
        // SAFETY: the host lends its memory until `done`, and the slot or range is this piece's alone.
        unsafe { workers.kernel.copy(from as *const u8, to, size as usize) };
        None
    }

    /// Submits a staged piece. An upload in place is complete here, so it never reaches `retire`.
    fn end_on_cpu(self, guard: Arc<JobGuard>) {
        if self.layout.route == Route::Staged {
            self.submit(guard);
        } else {
            Total::UploadedBytes.add(self.layout.bytes());
            drop(self);
        }
    }

    /// A worker's part of a download that the GPU has finished.
    fn copy_out(&self) {
        let _staging = Activity::begin(SpanKind::Staging, c"copy out", self.layout.bytes());
        for segment in &self.layout.segments {
            // SAFETY: as for an upload, and the GPU's writes have been made visible.
            unsafe {
                self.cpu_side(segment)
                    .copy_to_nonoverlapping(segment.host as *mut u8, segment.size as usize)
            };
        }
    }

    fn submit(self, guard: Arc<JobGuard>) {
        guard.submit(self.transfer.queue, self.transfer.priority, Box::new(self));
    }

    /// The segment's address in the staging slot. A piece in place has no slot, and its `via_offset`
    /// is already an address in the buffer's mapping.
    fn cpu_side(&self, segment: &Segment) -> *mut u8 {
        let base = self
            .slot
            .as_ref()
            .map_or(0, |slot| self.transfer.workers.staging.address + slot.range.start as usize);
        (base + segment.via_offset as usize) as *mut u8
    }

    /// The source, the destination and the range of the GPU's copy.
    fn gpu_copy(&self, segment: &Segment) -> (vk::Buffer, vk::Buffer, vk::BufferCopy) {
        let pinned = match self.slot.as_ref().filter(|_| segment.lease.is_none()) {
            Some(slot) => {
                (self.transfer.workers.staging.buffer.raw(), slot.range.start + segment.via_offset)
            }
            None => (segment.via, segment.via_offset),
        };
        let (from, to) = match self.transfer.direction {
            Direction::Upload => (pinned, (segment.buffer, segment.offset)),
            Direction::Download => ((segment.buffer, segment.offset), pinned),
        };
        (from.0, to.0, vk::BufferCopy { src_offset: from.1, dst_offset: to.1, size: segment.size })
    }
}

impl Commands for Piece {
    fn work(&self) -> Option<GpuWork> {
        Some(GpuWork::Transfer(match self.transfer.direction {
            Direction::Upload => c"upload",
            Direction::Download => c"download",
        }))
    }

    fn record(&self, recorder: &mut Recorder<'_>, position: Position) -> Result<()> {
        let handovers = self.transfer.handovers.iter();
        // An upload need not acquire ownership first, since it keeps none of the range's old contents.
        if position.first && self.transfer.direction == Direction::Download {
            // SAFETY: the ranges were checked at the call, and the transfer holds the buffers.
            handovers.clone().for_each(|back| unsafe { recorder.hand_over(back.reversed()) });
        }
        if self.layout.route != Route::InPlace {
            let copies: Vec<_> =
                self.layout.segments.iter().map(|segment| self.gpu_copy(segment)).collect();
            for run in copies.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
                let ranges: Vec<_> = run.iter().map(|copy| copy.2).collect();
                // SAFETY: the ranges were checked at the call, and the transfer holds the buffers.
                unsafe { recorder.copy(run[0].0, run[0].1, &ranges) };
            }
        }
        if self.transfer.direction == Direction::Download {
            recorder.publish_to_host();
        }
        if position.last {
            // SAFETY: as above.
            handovers.for_each(|&back| unsafe { recorder.hand_over(back) });
        }
        Ok(())
    }

    fn bytes(&self) -> u64 {
        self.layout.bytes()
    }

    fn retire(self: Box<Self>, guard: &Arc<JobGuard>) {
        match self.transfer.direction {
            Direction::Upload => Total::UploadedBytes.add(self.layout.bytes()),
            Direction::Download => Total::DownloadedBytes.add(self.layout.bytes()),
        }
        if self.transfer.direction == Direction::Download && self.layout.route != Route::Direct {
            let workers = self.transfer.workers.clone();
            workers.add_freeing(self.into_task(guard.clone(), 0, |piece, _| piece.copy_out()));
        }
    }
}
