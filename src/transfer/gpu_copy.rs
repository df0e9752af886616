//! A job that is one copy command.

use ash::vk;

use crate::error::Result;
use crate::gpu::{Buffer, GpuWork, Recorder};
use crate::order::{Commands, JobGuard, Position, Priority, QueueIndex, Work};

#[derive(Clone)]
pub(super) struct GpuCopy {
    pub from: Buffer,
    pub to: Buffer,
    pub range: vk::BufferCopy,
    pub queue: QueueIndex,
}

impl Work for GpuCopy {
    fn start(self: Box<Self>, guard: JobGuard) {
        guard.expecting(1, true).submit(self.queue, Priority::Now, self);
    }

    fn queue(&self) -> Option<QueueIndex> {
        Some(self.queue)
    }
}

impl Commands for GpuCopy {
    fn work(&self) -> Option<GpuWork> {
        Some(GpuWork::Transfer(c"copy"))
    }

    fn record(&self, recorder: &mut Recorder<'_>, _: Position) -> Result<()> {
        // SAFETY: whoever made this checked the range, and we hold the buffers.
        unsafe { recorder.copy(self.from.raw(), self.to.raw(), &[self.range]) };
        Ok(())
    }
}
