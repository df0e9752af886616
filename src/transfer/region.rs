//! The ranges that a transfer copies, and their checks.

use std::ops::Range;
use std::sync::Arc;

use ash::vk;

use crate::error::{Result, ensure};
use crate::file::WeightFile;
use crate::gpu::{Buffer, Gpu};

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

pub(crate) fn host_range(data: *const u8, size: u64) -> Result<Range<usize>> {
    ensure!(!data.is_null() || size == 0, InvalidArgument, "the host pointer is NULL");
    let end = usize::try_from(size).ok().and_then(|size| (data as usize).checked_add(size));
    ensure!(end.is_some(), InvalidArgument, "{size} bytes at {data:p} overflow the address space");
    if let Some((file, inside)) = WeightFile::own_mapping_at(data as usize) {
        ensure!(
            size <= inside,
            InvalidArgument,
            "{size} bytes run past the end of what was opened of {}, which has {inside} from there on",
            file.path().display()
        );
    }
    Ok(data as usize..end.unwrap_or_default())
}

pub(super) fn check_regions(
    gpu: &Arc<Gpu>,
    direction: Direction,
    regions: &[Region<'_>],
) -> Result<()> {
    let usage = match direction {
        Direction::Upload => vk::BufferUsageFlags::TRANSFER_DST,
        Direction::Download => vk::BufferUsageFlags::TRANSFER_SRC,
    };
    let (mut written, mut borrowed) = (Vec::with_capacity(regions.len()), Vec::new());
    for (index, region) in regions.iter().enumerate() {
        let inside = region.buffer.check_range(gpu, region.offset, region.size, usage);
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
