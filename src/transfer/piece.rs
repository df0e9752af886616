//! One piece of a transfer, as it passes between a lane and the workers.

use std::any::Any;
use std::sync::Arc;

use ash::vk;

use super::plan::{Direction, Route, Span, Spans};
use super::workers::{Slot, Workers};
use crate::error::Result;
use crate::gpu::{Buffer, GpuWork, Handover, Recorder};
use crate::order::{Commands, LaneId, Position, Priority, Ticket};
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
}

pub(super) struct Piece {
    pub spans: Spans,
    pub slot: Option<Slot>,
    pub transfer: Arc<Transfer>,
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
    pub fn begin_on_cpu(self, ticket: Arc<Ticket>) {
        if self.transfer.direction == Direction::Upload {
            let _staging = Activity::begin(SpanKind::Staging, c"copy in", self.spans.bytes());
            let kernel = self.transfer.workers.kernel;
            for span in &self.spans.list {
                // SAFETY: the host lends its memory until `done`, and the slot or range is this piece's alone.
                unsafe {
                    kernel.copy(span.host as *const u8, self.cpu_side(span), span.size as usize)
                };
            }
        }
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
        let pinned = match &self.slot {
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
