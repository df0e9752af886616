//! A checked range of a buffer, and bindings to parts of it.

use std::ops::Range;
use std::sync::Arc;

use ash::vk;

use crate::error::{Result, ensure, error};
use crate::gpu::{Buffer, Gpu};

#[derive(Clone)]
pub(super) struct Operand {
    pub buffer: Buffer,
    pub offset: u64,
    pub size: u64,
}

/// A binding, and the byte within it at which its range begins.
pub(super) type Binding = (vk::DescriptorBufferInfo, u32);

pub(super) fn byte_size(lines: u64, line_size: u64) -> Result<u64> {
    let overflows =
        || error!(InvalidArgument, "the size of {lines} rows of {line_size} bytes overflows");
    lines.checked_mul(line_size).ok_or_else(overflows)
}

impl Operand {
    /// `lines` rows of `length` floats.
    pub fn floats(gpu: &Arc<Gpu>, at: (&Buffer, u64), lines: u64, length: u64) -> Result<Self> {
        Self::checked(gpu, at, byte_size(lines, byte_size(length, 4)?)?, 4)
    }

    pub fn checked(
        gpu: &Arc<Gpu>,
        (buffer, offset): (&Buffer, u64),
        size: u64,
        alignment: u64,
    ) -> Result<Self> {
        buffer.check_range(gpu, offset, size, vk::BufferUsageFlags::STORAGE_BUFFER)?;
        buffer.check_open_to(gpu.compute_queue().family)?;
        ensure!(
            (offset + size).next_multiple_of(4).max(4) <= buffer.capacity(),
            InvalidArgument,
            "shaders read whole words, so pad the buffer to a multiple of 4 bytes"
        );
        ensure!(
            offset.is_multiple_of(alignment),
            InvalidArgument,
            "the offset {offset} is not a multiple of {alignment}"
        );
        Ok(Self { buffer: buffer.clone(), offset, size })
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let end = (self.offset + self.size).min(other.offset + other.size);
        self.buffer.raw() == other.buffer.raw() && self.offset.max(other.offset) < end
    }

    pub fn bind(&self, gpu: &Gpu, bytes: Range<u64>) -> Binding {
        bind(gpu, &self.buffer, self.offset + bytes.start..self.offset + bytes.end)
    }
}

pub(super) fn bind(gpu: &Gpu, buffer: &Buffer, bytes: Range<u64>) -> Binding {
    let slack = bytes.start % gpu.limits.storage_alignment;
    // A binding may not be empty, even where nothing is read.
    let (offset, end) = if bytes.is_empty() {
        (0, 4)
    } else {
        (bytes.start - slack, bytes.end.next_multiple_of(4))
    };
    let range = end.min(buffer.capacity()) - offset;
    (vk::DescriptorBufferInfo { buffer: buffer.raw(), offset, range }, slack as u32)
}

pub(super) fn bind_whole(buffer: &Buffer) -> vk::DescriptorBufferInfo {
    vk::DescriptorBufferInfo { buffer: buffer.raw(), offset: 0, range: buffer.size() }
}
