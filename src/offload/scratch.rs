//! The GPU memory that a device's matmuls share. They take turns in it, since they run on one queue.

use std::sync::Arc;

use parking_lot::{Mutex, Once};

use crate::error::{ErrorKind, Result};
use crate::gpu::{Buffer, Gpu, Placement};
use crate::log::LogLevel;

/// It is outside every budget.
#[derive(Default)]
pub(crate) struct Scratch {
    pub(super) scalings: GrowingBuffer,
    pub(super) packed_x: GrowingBuffer,
}

impl Scratch {
    pub fn let_go(&self) {
        for buffer in [&self.scalings, &self.packed_x] {
            *buffer.held.lock() = None;
        }
    }
}

#[derive(Default)]
pub(super) struct GrowingBuffer {
    /// Work that uses a buffer keeps it alive, when it is replaced or let go here.
    held: Mutex<Option<Buffer>>,
    warning: Once,
}

impl GrowingBuffer {
    /// If the GPU has no room, it stays as it is, and a warning names the `purpose`.
    pub fn grown_to(&self, gpu: &Arc<Gpu>, size: u64, purpose: &str) -> Result<Option<Buffer>> {
        let mut held = self.held.lock();
        if held.as_ref().is_none_or(|buffer| buffer.size() < size) {
            match Buffer::allocate(gpu, size, Placement::DeviceExact) {
                Err(cause) if cause.kind() == ErrorKind::OutOfMemory => {
                    self.warning.call_once(|| {
                        let message =
                            format!("matmuls run slower, with no room to {purpose}: {cause}");
                        gpu.log.write(LogLevel::Warning, &message);
                    })
                }
                larger => *held = Some(larger?),
            }
        }
        Ok(held.clone())
    }
}
