//! Checks a call's regions, and cuts them into pieces that each take one route.

use std::ops::Range;

use ash::vk;

use super::Mover;
use super::origin::Origin;
use crate::error::{Result, ensure};
use crate::file::WeightFile;
use crate::gpu::Buffer;
use crate::ram::{Lease, Reuse};

/// Short enough that an urgent transfer can get between two, long enough to cost nothing.
const DIRECT_PIECE: u64 = 32 << 20;
/// Below this, waking another worker costs more than it saves.
const SMALLEST_SHARE: u64 = 1 << 20;
/// Spans start on a cache line of their slot, for the streaming stores.
const SPAN_ALIGNMENT: u64 = 64;

/// A range of a buffer, and the host memory that it is copied from or to.
#[derive(Clone, Copy, Debug)]
pub struct Region<'a> {
    /// The buffer.
    pub buffer: &'a Buffer,
    /// Where the range starts in the buffer.
    pub offset: u64,
    /// The first byte of host memory. An upload only reads it.
    pub host: *mut u8,
    /// The size in bytes.
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Upload,
    Download,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// The GPU copies between the buffer and pinned memory.
    Direct,
    /// The CPU copies between host memory and a staging slot, and the GPU does the rest.
    Staged,
    /// The CPU copies between host memory and the buffer's own mapping.
    InPlace,
}

/// Contiguous bytes on both sides.
pub(super) struct Span {
    pub host: usize,
    pub size: u64,
    pub buffer: vk::Buffer,
    pub offset: u64,
    /// The pinned buffer that the GPU copies from or to, unless that is the piece's slot.
    pub via: vk::Buffer,
    /// The offset in `via` or in the slot, or for a span in place the mapped address.
    pub via_offset: u64,
    /// The file that `host` stands for, if the bytes were not ready in the RAM cache.
    pub file: Option<WeightFile>,
    pub lease: Option<Lease>,
}

impl Span {
    pub fn copy_from(&mut self, lease: Lease) {
        (self.via, self.via_offset) = (lease.buffer().raw(), lease.offset);
        self.lease = Some(lease);
    }
}

pub(super) struct Spans {
    pub route: Route,
    pub list: Vec<Span>,
    /// Bytes of its limit that are taken, padding included.
    pub used: u64,
}

impl Spans {
    pub fn bytes(&self) -> u64 {
        self.list.iter().map(|span| span.size).sum()
    }
}

#[derive(Default)]
pub(super) struct Plan {
    pub pieces: Vec<Spans>,
    /// Every buffer that a span names.
    pub buffers: Vec<Buffer>,
    /// For each route, the piece that is being filled.
    filling: [Option<usize>; 3],
}

pub(crate) fn host_range(data: *const u8, size: u64) -> Result<Range<usize>> {
    ensure!(!data.is_null() || size == 0, InvalidArgument, "the host pointer is NULL");
    let end = usize::try_from(size).ok().and_then(|size| (data as usize).checked_add(size));
    ensure!(end.is_some(), InvalidArgument, "{size} bytes at {data:p} overflow the address space");
    if let (inside, Some(file)) = WeightFile::first_stretch(data as usize, size) {
        ensure!(
            inside == size || file.is_mapped_by_host(),
            InvalidArgument,
            "{size} bytes run past the end of what was opened of {}, which has {inside} from there on",
            file.path().display()
        );
    }
    Ok(data as usize..end.unwrap_or_default())
}

pub(super) fn check(mover: &Mover, direction: Direction, regions: &[Region<'_>]) -> Result<()> {
    let usage = match direction {
        Direction::Upload => vk::BufferUsageFlags::TRANSFER_DST,
        Direction::Download => vk::BufferUsageFlags::TRANSFER_SRC,
    };
    let (mut written, mut borrowed) = (Vec::with_capacity(regions.len()), Vec::new());
    for (index, region) in regions.iter().enumerate() {
        let inside =
            region.buffer.check_range(&mover.scheduler.gpu, region.offset, region.size, usage);
        let host = inside.and_then(|()| host_range(region.host, region.size)).map_err(|cause| {
            if regions.len() > 1 { cause.within(format_args!("region {index}")) } else { cause }
        })?;
        ensure!(
            direction == Direction::Upload || WeightFile::first_stretch(host.start, 1).1.is_none(),
            InvalidArgument,
            "the host memory of region {index} stands for a file, which cannot be downloaded to"
        );
        let (space, start) = match direction {
            Direction::Upload => (region.buffer.raw(), region.offset),
            Direction::Download => (vk::Buffer::null(), host.start as u64),
        };
        let handover = region.buffer.handover_to_owner(region.offset, region.size);
        borrowed.extend(handover.map(|range| (range.buffer, range.offset, range.size, index)));
        if region.size > 0 {
            written.push((space, start, region.size, index));
        }
    }
    // Pieces run in any order, so which of two writes would win is anyone's guess.
    check_apart(written, "write the same bytes")?;
    check_apart(borrowed, "overlap in an exclusive buffer")
}

/// Each range is its buffer, start, size and index in the call.
fn check_apart(mut ranges: Vec<(vk::Buffer, u64, u64, usize)>, fault: &str) -> Result<()> {
    ranges.sort_unstable();
    for (&(space, start, size, one), &(next_space, next_start, _, other)) in
        ranges.iter().zip(ranges.iter().skip(1))
    {
        ensure!(
            space != next_space || start + size <= next_start,
            InvalidArgument,
            "regions {} and {} {fault}",
            one.min(other),
            one.max(other)
        );
    }
    Ok(())
}

impl Plan {
    /// `sharers` is the number of workers that should each get a part of a small transfer.
    pub fn new(mover: &Mover, direction: Direction, regions: &[Region<'_>], sharers: u64) -> Self {
        let total = regions.iter().fold(0u64, |sum, region| sum.saturating_add(region.size));
        let share = (total / sharers).max(SMALLEST_SHARE).min(mover.workers.staging.largest_piece);
        let cpu_piece = share.next_multiple_of(4096);
        let mut plan = Self::default();
        for region in regions {
            let buffer = region.buffer;
            let mapped =
                buffer.mapped().filter(|_| direction == Direction::Upload || buffer.is_cached());
            plan.hold(buffer);
            let mut done = 0;
            while done < region.size {
                let (host, offset) = (region.host as usize + done as usize, region.offset + done);
                let (size, origin) =
                    mover.first_stretch(host, region.size - done, Some(Reuse::InTurn));
                let (via, via_offset, file, lease) = Default::default();
                let mut span =
                    Span { host, size, buffer: buffer.raw(), offset, via, via_offset, file, lease };
                let mut mapped = mapped;
                match origin {
                    Origin::Pinned(pinned, at) => {
                        (span.via, span.via_offset) = (pinned.raw(), at);
                        plan.hold(&pinned);
                    }
                    Origin::Cached(lease) => span.copy_from(lease),
                    Origin::File(file) => {
                        span.file = Some(file);
                        // The bytes may come by way of a cell, from which only the GPU copies.
                        mapped = mapped.filter(|_| !mover.ram.has_cells());
                    }
                    Origin::Memory => {}
                }
                let (route, limit) = match mapped {
                    _ if span.via != vk::Buffer::null() => (Route::Direct, DIRECT_PIECE),
                    Some(base) => {
                        span.via_offset = base as u64 + offset;
                        (Route::InPlace, cpu_piece)
                    }
                    None => (Route::Staged, cpu_piece),
                };
                done += plan.add(route, limit, span);
            }
        }
        plan
    }

    fn hold(&mut self, buffer: &Buffer) {
        if !self.buffers.iter().rev().take(4).any(|held| held.raw() == buffer.raw()) {
            self.buffers.push(buffer.clone());
        }
    }

    /// Adds as much of `span` as fits in one piece, and gives that size.
    fn add(&mut self, route: Route, limit: u64, mut span: Span) -> u64 {
        let filling = &mut self.filling[route as usize];
        let at = filling.filter(|&at| self.pieces[at].used < limit).unwrap_or_else(|| {
            self.pieces.push(Spans { route, list: Vec::new(), used: 0 });
            self.pieces.len() - 1
        });
        *filling = Some(at);
        let piece = &mut self.pieces[at];
        let size = span.size.min(limit - piece.used);
        span.size = size;
        if route == Route::Staged {
            span.via_offset = piece.used;
        }
        piece.used = (piece.used + size).next_multiple_of(SPAN_ALIGNMENT);
        piece.list.push(span);
        size
    }

    pub fn takes(&self, route: Route) -> bool {
        self.filling[route as usize].is_some()
    }
}
