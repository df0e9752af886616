//! One piece of a transfer, as it passes between a lane and the workers.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ash::vk;
use parking_lot::Mutex;

use super::plan::{Direction, Route, Span, Spans};
use super::stats::TransferStats;
use super::workers::{Slot, Workers};
use crate::error::Result;
use crate::file::{Arrival, Read, Urgency};
use crate::gpu::{Buffer, GpuWork, Handover, Recorder};
use crate::order::{Commands, LaneId, Position, Priority, Ticket};
use crate::ram::{RamCache, Supply};
use crate::trace::totals::Total;
use crate::trace::{Activity, SpanKind};

/// What the pieces of one call share.
pub(super) struct Transfer {
    pub direction: Direction,
    pub priority: Priority,
    pub lane: LaneId,
    pub workers: Arc<Workers>,
    /// The ranges of exclusive buffers, on their way back to their owners.
    pub handovers: Vec<Handover>,
    /// Kept alive for the spans, which name them by handle.
    pub _buffers: Vec<Buffer>,
    pub _owner: Option<Arc<dyn Any + Send + Sync>>,
    pub ram: RamCache,
    pub stats: Arc<Mutex<TransferStats>>,
    pub has_failed_read: Option<Arc<AtomicBool>>,
}

pub(super) struct Piece {
    pub spans: Spans,
    pub slot: Option<Slot>,
    pub transfer: Arc<Transfer>,
}

/// A piece whose reads are under way. The last of them drops this, which sends the piece on.
struct Reading {
    piece: Option<(Piece, Arc<Ticket>)>,
    reads: Vec<Arc<Arrival>>,
}

impl Drop for Reading {
    fn drop(&mut self) {
        let Some((piece, ticket)) = self.piece.take() else { return };
        if let Some(cause) = self.reads.iter().find_map(|read| read.failure()) {
            piece.transfer.has_failed_read.iter().for_each(|it| it.store(true, Ordering::SeqCst));
            ticket.make_void(cause.clone());
        }
        // A void piece goes on too, since it may be the one that hands a buffer back to its owner.
        piece.end_on_cpu(ticket);
    }
}

impl Piece {
    /// Sends the piece to wherever its route begins.
    pub fn launch(self, ticket: Arc<Ticket>) {
        match (self.spans.route, self.transfer.direction) {
            (Route::Direct, _) | (Route::InPlace, Direction::Download) => self.submit(ticket),
            (Route::Staged, _) | (Route::InPlace, Direction::Upload) => {
                self.transfer.workers.clone().begin(self, ticket);
            }
        }
    }

    /// A worker's part, for a piece that now has the slot that it needs.
    pub fn begin_on_cpu(mut self, ticket: Arc<Ticket>) {
        let mut reads = Vec::new();
        if self.transfer.direction == Direction::Upload {
            let _staging = Activity::begin(SpanKind::Staging, c"copy in", self.spans.bytes());
            reads.extend((0..self.spans.list.len()).filter_map(|at| self.bring_in(at)));
        }
        if reads.is_empty() {
            return self.end_on_cpu(ticket);
        }
        let reading = Arc::new(Reading { piece: Some((self, ticket)), reads: reads.clone() });
        reads.iter().for_each(|read| read.hold(reading.clone()));
    }

    /// Copies one span of an upload, or gives the read that it has to wait for.
    fn bring_in(&mut self, at: usize) -> Option<Arc<Arrival>> {
        let Transfer { ram, stats, priority, workers, .. } = &*self.transfer;
        let to = self.cpu_side(&self.spans.list[at]);
        let span @ &mut Span { host: from, size, .. } = &mut self.spans.list[at];
        let urgency = if *priority == Priority::Now { Urgency::Demand } else { Urgency::Prefetch };
        if let Some(file) = span.file.clone() {
            let (supply, tier) = ram.supply(&file, from..from + size as usize, urgency);
            stats.lock().count_found(tier, size);
            match supply {
                Supply::Cell(lease) => {
                    let arrival = lease.arrival.clone();
                    span.copy_from(lease);
                    return Some(arrival);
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

    fn end_on_cpu(self, ticket: Arc<Ticket>) {
        if self.spans.route == Route::Staged {
            self.submit(ticket);
        } else {
            Total::UploadedBytes.add(self.spans.bytes());
            drop(self);
        }
    }

    /// A worker's part of a download that the GPU has finished.
    pub fn copy_out(&self) {
        let _staging = Activity::begin(SpanKind::Staging, c"copy out", self.spans.bytes());
        for span in &self.spans.list {
            // SAFETY: as for an upload, and the GPU's writes have been made visible.
            unsafe {
                self.cpu_side(span).copy_to_nonoverlapping(span.host as *mut u8, span.size as usize)
            };
        }
    }

    fn submit(self, ticket: Arc<Ticket>) {
        ticket.submit(self.transfer.lane, self.transfer.priority, Box::new(self));
    }

    fn cpu_side(&self, span: &Span) -> *mut u8 {
        let base = self
            .slot
            .as_ref()
            .map_or(0, |slot| self.transfer.workers.staging.address + slot.range.start as usize);
        (base + span.via_offset as usize) as *mut u8
    }

    /// The source, the destination and the range of the GPU's copy.
    fn gpu_copy(&self, span: &Span) -> (vk::Buffer, vk::Buffer, vk::BufferCopy) {
        let pinned = match self.slot.as_ref().filter(|_| span.lease.is_none()) {
            Some(slot) => {
                (self.transfer.workers.staging.buffer.raw(), slot.range.start + span.via_offset)
            }
            None => (span.via, span.via_offset),
        };
        let (from, to) = match self.transfer.direction {
            Direction::Upload => (pinned, (span.buffer, span.offset)),
            Direction::Download => ((span.buffer, span.offset), pinned),
        };
        (from.0, to.0, vk::BufferCopy { src_offset: from.1, dst_offset: to.1, size: span.size })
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
        // An upload need not borrow first, since it keeps none of the range's old contents.
        if position.first && self.transfer.direction == Direction::Download {
            // SAFETY: the ranges were checked at the call, and the transfer holds the buffers.
            handovers.clone().for_each(|back| unsafe { recorder.hand_over(back.reversed()) });
        }
        if self.spans.route != Route::InPlace {
            let copies: Vec<_> = self.spans.list.iter().map(|span| self.gpu_copy(span)).collect();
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
        self.spans.bytes()
    }

    fn retire(self: Box<Self>, ticket: &Arc<Ticket>) {
        match self.transfer.direction {
            Direction::Upload => Total::UploadedBytes.add(self.spans.bytes()),
            Direction::Download => Total::DownloadedBytes.add(self.spans.bytes()),
        }
        if self.transfer.direction == Direction::Download && self.spans.route != Route::Direct {
            self.transfer.workers.clone().finish(*self, ticket.clone());
        }
    }
}
