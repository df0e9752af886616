//! The stream's ring, in buffers that ggml has allocated, so that its kernels can read them.

use std::sync::atomic::Ordering;

use sluice::{Device, WeightSlot, format_size};

use crate::Result;
use crate::abi::{Buffer, Ptr, ggml};
use crate::hooks::{Seat, buffers};

/// Where a tensor's bytes are, in ggml's terms.
#[derive(Clone, Copy)]
pub struct Location {
    pub buffer: Option<Ptr<Buffer>>,
    pub address: usize,
}

/// Sluice's work on it must have ended, and ggml's too, before it is dropped.
pub struct Ring {
    seat: &'static Seat,
    owned: Vec<Ptr<Buffer>>,
    pub buffers: Vec<sluice::Buffer>,
}

impl Ring {
    /// `None` if the budget is zero, or another context has the seat's ring.
    ///
    /// # Safety
    /// `device` must have adopted the seat's GPU.
    pub unsafe fn allocate(seat: &'static Seat, device: &Device) -> Result<Option<Self>> {
        if seat.budget == 0 {
            return Ok(None);
        }
        if seat.has_ring.swap(true, Ordering::Relaxed) {
            crate::say("another context has the ring, so this one's weights are not prefetched");
            return Ok(None);
        }
        let mut ring = Self { seat, owned: Vec::new(), buffers: Vec::new() };
        seat.check_room()?;
        let count = seat.budget.div_ceil(device.info().max_buffer_size);
        for _ in 0..count {
            // SAFETY: the caller's contract, and the ring keeps the buffer until the work has ended.
            unsafe {
                let kind = ((*seat.device.raw()).buffer_type)(seat.device);
                let size = (seat.budget / count) as usize;
                let buffer = kind.and_then(|kind| (ggml().backend_buft_alloc_buffer)(kind, size));
                let buffer = buffer.ok_or_else(|| {
                    format!(
                        "there is too little GPU memory for a --budget of {}",
                        format_size(seat.budget)
                    )
                })?;
                ring.owned.push(buffer);
                let vulkan =
                    buffers::vulkan_buffer(buffer).ok_or("the layer did not see the ring")?;
                ring.buffers.push(vulkan.wrap(device)?);
            }
        }
        Ok(Some(ring))
    }

    pub fn size(&self) -> u64 {
        self.seat.budget
    }

    pub fn largest_weight(&self) -> u64 {
        self.buffers.first().map_or(0, sluice::Buffer::size)
    }

    pub fn location_of(&self, slot: &WeightSlot) -> Result<Location> {
        let position = self.buffers.iter().position(|buffer| buffer.raw() == slot.buffer.raw());
        let buffer = self.owned[position.ok_or("a weight lies outside the ring")?];
        // SAFETY: the buffer is ours.
        let base = unsafe { (ggml().backend_buffer_get_base)(buffer) };
        Ok(Location { buffer: Some(buffer), address: base as usize + slot.offset as usize })
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        for &buffer in &self.owned {
            // SAFETY: the buffer is ours, and nothing uses it any more.
            unsafe {
                buffers::unwatch(buffer);
                (ggml().backend_buffer_free)(buffer);
            }
        }
        self.seat.has_ring.store(false, Ordering::Relaxed);
    }
}
