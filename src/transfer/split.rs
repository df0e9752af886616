//! Cuts a call's regions into pieces, each of which takes one route and one submission.

use ash::vk;

use super::region::{Direction, Region};
use super::sources::{Origin, Sources};
use crate::file::WeightFile;
use crate::gpu::Buffer;
use crate::ram::{Lease, Reuse};

/// The largest piece that the GPU copies directly. It is short enough for an urgent transfer to get
/// between two, and long enough to keep the link busy.
const DIRECT_PIECE: u64 = 32 << 20;
/// Below this, waking another worker costs more than it saves.
const SMALLEST_SHARE: u64 = 1 << 20;
/// Segments start on a cache line of their slot, for the streaming stores.
const SEGMENT_ALIGNMENT: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// The GPU copies between the buffer and pinned memory.
    Direct,
    /// The CPU copies between host memory and a staging slot, and the GPU does the rest.
    Staged,
    /// The CPU copies between host memory and the buffer's own mapping.
    InPlace,
}

/// Bytes that are contiguous both in host memory and in the buffer.
pub(super) struct Segment {
    pub host: usize,
    pub size: u64,
    pub buffer: vk::Buffer,
    pub offset: u64,
    /// The pinned buffer that the GPU copies from or to, unless that is the piece's slot.
    pub via: vk::Buffer,
    /// The offset in `via` or in the slot, or for a segment in place the mapped address.
    pub via_offset: u64,
    /// The file that `host` stands for, if the bytes were not ready in the RAM cache.
    pub file: Option<WeightFile>,
    pub lease: Option<Lease>,
}

impl Segment {
    pub fn copy_from(&mut self, lease: Lease) {
        (self.via, self.via_offset) = (lease.buffer().raw(), lease.offset);
        self.lease = Some(lease);
    }
}

/// The segments of one piece.
pub(super) struct PieceLayout {
    pub route: Route,
    pub segments: Vec<Segment>,
    /// The bytes of the segments with their padding, which is the staging memory that the piece needs.
    pub used: u64,
}

impl PieceLayout {
    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size).sum()
    }
}

#[derive(Default)]
pub(super) struct Split {
    pub pieces: Vec<PieceLayout>,
    /// Every buffer that a segment names.
    pub buffers: Vec<Buffer>,
    /// For each route, the piece that is being filled.
    filling: [Option<usize>; 3],
}

impl Split {
    /// Pieces that the CPU copies have at most `largest` bytes. A small transfer is cut so that each of
    /// `sharers` workers gets one.
    pub fn new(
        sources: &Sources,
        direction: Direction,
        regions: &[Region<'_>],
        largest: u64,
        sharers: u64,
    ) -> Self {
        let total = regions.iter().fold(0u64, |sum, region| sum.saturating_add(region.size));
        let share = (total / sharers).max(SMALLEST_SHARE).min(largest);
        let cpu_piece = share.next_multiple_of(4096);
        let mut split = Self::default();
        for region in regions {
            let buffer = region.buffer;
            let mapped =
                buffer.mapped().filter(|_| direction == Direction::Upload || buffer.is_cached());
            split.hold(buffer);
            let mut done = 0;
            while done < region.size {
                let (host, offset) = (region.host as usize + done as usize, region.offset + done);
                let (size, origin) =
                    sources.first_stretch(host, region.size - done, Some(Reuse::InTurn));
                let (via, via_offset, file, lease) = Default::default();
                let mut segment = Segment {
                    host,
                    size,
                    buffer: buffer.raw(),
                    offset,
                    via,
                    via_offset,
                    file,
                    lease,
                };
                let mut mapped = mapped;
                match origin {
                    Origin::Pinned(pinned, at) => {
                        (segment.via, segment.via_offset) = (pinned.raw(), at);
                        split.hold(&pinned);
                    }
                    Origin::Cached(lease) => segment.copy_from(lease),
                    Origin::File(file) => {
                        segment.file = Some(file);
                        // The bytes may be read into the RAM cache, from which only the GPU copies.
                        // So they are not written in place.
                        mapped = mapped.filter(|_| !sources.ram.has_cells());
                    }
                    Origin::Memory => {}
                }
                let (route, limit) = match mapped {
                    _ if segment.via != vk::Buffer::null() => (Route::Direct, DIRECT_PIECE),
                    Some(base) => {
                        segment.via_offset = base as u64 + offset;
                        (Route::InPlace, cpu_piece)
                    }
                    None => (Route::Staged, cpu_piece),
                };
                done += split.add(route, limit, segment);
            }
        }
        split
    }

    fn hold(&mut self, buffer: &Buffer) {
        if !self.buffers.iter().rev().take(4).any(|held| held.raw() == buffer.raw()) {
            self.buffers.push(buffer.clone());
        }
    }

    /// Adds as much of `segment` as fits in one piece, and gives that size.
    fn add(&mut self, route: Route, limit: u64, mut segment: Segment) -> u64 {
        let filling = &mut self.filling[route as usize];
        let at = filling.filter(|&at| self.pieces[at].used < limit).unwrap_or_else(|| {
            self.pieces.push(PieceLayout { route, segments: Vec::new(), used: 0 });
            self.pieces.len() - 1
        });
        *filling = Some(at);
        let piece = &mut self.pieces[at];
        let size = segment.size.min(limit - piece.used);
        segment.size = size;
        if route == Route::Staged {
            segment.via_offset = piece.used;
        }
        piece.used = (piece.used + size).next_multiple_of(SEGMENT_ALIGNMENT);
        piece.segments.push(segment);
        size
    }

    pub fn takes(&self, route: Route) -> bool {
        self.filling[route as usize].is_some()
    }
}
