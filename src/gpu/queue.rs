//! Submission to one queue.

use ash::vk;

use super::queue_choice::QueueId;
use super::{During, Point};
use crate::error::Result;

#[derive(Clone)]
pub(crate) struct Queue {
    pub id: QueueId,
    raw: vk::Queue,
}

/// One command buffer, between its waits and its signals.
pub(crate) struct Submission<'a> {
    pub waits: &'a [Point],
    pub commands: vk::CommandBuffer,
    pub signals: &'a [Point],
}

impl Queue {
    pub(super) fn get(device: &ash::Device, id: QueueId) -> Self {
        // SAFETY: the device was created with this queue.
        Self { id, raw: unsafe { device.get_device_queue(id.family, id.index) } }
    }

    /// # Safety
    /// Only one thread may submit to this queue, and all that `work` names must live until it is done.
    pub unsafe fn submit(&self, device: &ash::Device, work: &Submission<'_>) -> Result<()> {
        let split = |points: &[Point]| -> (Vec<_>, Vec<_>) {
            points.iter().map(|point| (point.raw(), point.value)).unzip()
        };
        let (waits, wait_values) = split(work.waits);
        let (signals, signal_values) = split(work.signals);
        let stages = vec![vk::PipelineStageFlags::ALL_COMMANDS; waits.len()];
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&wait_values)
            .signal_semaphore_values(&signal_values);
        let info = vk::SubmitInfo::default()
            .wait_semaphores(&waits)
            .wait_dst_stage_mask(&stages)
            .command_buffers(std::slice::from_ref(&work.commands))
            .signal_semaphores(&signals)
            .push_next(&mut values);
        // SAFETY: the caller's contract.
        unsafe { device.queue_submit(self.raw, &[info], vk::Fence::null()) }.during("vkQueueSubmit")
    }
}
