//! A deep copy of one `VkSubmitInfo` or `VkSubmitInfo2`.

use std::time::Instant;

use ash::vk;

use crate::raw;
use crate::resources::Use;

#[derive(Clone, Copy)]
pub struct Point {
    pub semaphore: vk::Semaphore,
    pub value: u64,
}

/// Stage masks are left out: a batch starts after all its waits and signals when wholly done.
pub struct Batch {
    pub waits: Vec<Point>,
    pub commands: Vec<vk::CommandBuffer>,
    pub signals: Vec<Point>,
    pub fence: vk::Fence,
    pub uses: Vec<Use>,
    pub arrived: Instant,
    /// Starvation has let it go.
    pub released: bool,
}

impl Batch {
    pub fn empty() -> Self {
        Self {
            waits: Vec::new(),
            commands: Vec::new(),
            signals: Vec::new(),
            fence: vk::Fence::null(),
            uses: Vec::new(),
            arrived: Instant::now(),
            released: false,
        }
    }

    pub unsafe fn copy(info: &vk::SubmitInfo<'_>) -> Self {
        let points = |semaphores: &[vk::Semaphore], values: &[u64]| {
            let values = values.iter().copied().chain(std::iter::repeat(0));
            semaphores
                .iter()
                .zip(values)
                .map(|(&semaphore, value)| Point { semaphore, value })
                .collect()
        };
        // SAFETY: the caller passes a valid submit info.
        unsafe {
            let values: vk::TimelineSemaphoreSubmitInfo<'_> =
                raw::find(info.p_next).copied().unwrap_or_default();
            Self {
                waits: points(
                    raw::slice(info.p_wait_semaphores, info.wait_semaphore_count),
                    raw::slice(values.p_wait_semaphore_values, values.wait_semaphore_value_count),
                ),
                commands: raw::slice(info.p_command_buffers, info.command_buffer_count).to_vec(),
                signals: points(
                    raw::slice(info.p_signal_semaphores, info.signal_semaphore_count),
                    raw::slice(
                        values.p_signal_semaphore_values,
                        values.signal_semaphore_value_count,
                    ),
                ),
                ..Self::empty()
            }
        }
    }

    pub unsafe fn copy2(info: &vk::SubmitInfo2<'_>) -> Self {
        let points = |infos: &[vk::SemaphoreSubmitInfo<'_>]| {
            infos
                .iter()
                .map(|info| Point { semaphore: info.semaphore, value: info.value })
                .collect()
        };
        // SAFETY: the caller passes a valid submit info.
        unsafe {
            let commands = raw::slice(info.p_command_buffer_infos, info.command_buffer_info_count);
            Self {
                waits: points(raw::slice(
                    info.p_wait_semaphore_infos,
                    info.wait_semaphore_info_count,
                )),
                commands: commands.iter().map(|info| info.command_buffer).collect(),
                signals: points(raw::slice(
                    info.p_signal_semaphore_infos,
                    info.signal_semaphore_info_count,
                )),
                ..Self::empty()
            }
        }
    }
}
