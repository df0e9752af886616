//! Every function that takes a queue, since the driver must never see a virtual one.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ash::vk::{self, Handle};

use crate::batch::Batch;
use crate::device::{DEVICES, Device, VirtualQueue};
use crate::raw::{self, status};
use crate::resources::Sharing;
use crate::schedule::Schedule;
use crate::scope::Controlled;
use crate::settings::NVIDIA;

/// A submit stays in its queue about as long as on a real driver, so that a missing lock shows.
const SUBMIT_DURATION: Duration = Duration::from_micros(20);

pub unsafe extern "system" fn get(
    handle: vk::Device,
    family: u32,
    index: u32,
    out: *mut vk::Queue,
) {
    let info = vk::DeviceQueueInfo2::default().queue_family_index(family).queue_index(index);
    // SAFETY: valid usage.
    unsafe { get2(handle, &raw const info, out) }
}

pub unsafe extern "system" fn get2(
    handle: vk::Device,
    info: *const vk::DeviceQueueInfo2<'_>,
    out: *mut vk::Queue,
) {
    // SAFETY: valid usage.
    let (device, info) = unsafe { (DEVICES.get(handle), *info) };
    let wanted @ (family, index, flags) = (info.queue_family_index, info.queue_index, info.flags);
    let queue =
        device.queues.iter().find(|queue| (queue.family, queue.index, queue.flags) == wanted);
    if queue.is_none() {
        device.scope.error(format!(
            "the device was created without queue {index} of family {family}, with flags {:#x}",
            flags.as_raw()
        ));
    }
    // SAFETY: valid usage.
    unsafe { out.write(queue.map_or(vk::Queue::null(), VirtualQueue::handle)) };
}

/// Runs `body` as a call that needs the live queue `handle` to itself.
unsafe fn inside(
    handle: vk::Queue,
    body: impl FnOnce(&Device, &VirtualQueue) -> Result<(), vk::Result>,
) -> vk::Result {
    // SAFETY: the application's queues all come from `get`.
    let (device, queue) =
        unsafe { (DEVICES.get(handle), &*(handle.as_raw() as *const VirtualQueue)) };
    let VirtualQueue { family, index, .. } = queue;
    if queue.threads_inside.fetch_add(1, SeqCst) > 0 {
        device.scope.error(format!("two threads are in queue {index} of family {family} at once"));
    }
    if device.threads_waiting_idle.load(SeqCst) > 0 {
        device
            .scope
            .error(format!("queue {index} of family {family} was used during vkDeviceWaitIdle"));
    }
    let result = status(|| body(&device, queue));
    queue.threads_inside.fetch_sub(1, SeqCst);
    result
}

pub unsafe extern "system" fn submit(
    handle: vk::Queue,
    count: u32,
    infos: *const vk::SubmitInfo<'_>,
    fence: vk::Fence,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let batches = raw::slice(infos, count).iter().map(|info| Batch::copy(info)).collect();
        inside(handle, |device, queue| accept(device, queue, batches, fence))
    }
}

pub unsafe extern "system" fn submit2(
    handle: vk::Queue,
    count: u32,
    infos: *const vk::SubmitInfo2<'_>,
    fence: vk::Fence,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let batches = raw::slice(infos, count).iter().map(|info| Batch::copy2(info)).collect();
        inside(handle, |device, queue| accept(device, queue, batches, fence))
    }
}

fn accept(
    device: &Device,
    queue: &VirtualQueue,
    mut batches: Vec<Batch>,
    fence: vk::Fence,
) -> Result<(), vk::Result> {
    if device.threads_submitting.fetch_add(1, SeqCst) > 0
        && device.advertised.vendor == Some(NVIDIA)
    {
        device.scope.error("two threads submit to one of NVIDIA's devices at once".into());
    }
    std::thread::sleep(SUBMIT_DURATION);
    device.threads_submitting.fetch_sub(1, SeqCst);
    device.schedule.lock().check_alive()?;
    let counts = device.scope.settings().fail_queue.is_none_or(|index| index == queue.index.into());
    let fails = counts && device.scope.fault_fires(|settings| &mut settings.fail_submit);
    if device.scope.fault_fires(|settings| &mut settings.lose_device) {
        device.lose();
    } else if fails {
        return Err(vk::Result::ERROR_OUT_OF_HOST_MEMORY);
    }
    if batches.is_empty() {
        batches.push(Batch::empty());
    }
    batches.iter_mut().for_each(|batch| gather_uses(device, queue.family, batch));
    if let Some(last) = batches.last_mut() {
        last.fence = fence;
    }
    device.enqueue(queue, batches)
}

fn gather_uses(device: &Device, family: u32, batch: &mut Batch) {
    let resources = device.resources.lock();
    for commands in batch.commands.iter().filter_map(|c| resources.command_buffers.get(c)) {
        if commands.family != family {
            device.scope.error(format!(
                "a command buffer from a pool of family {} was submitted to family {family}",
                commands.family
            ));
        }
        batch.uses.extend_from_slice(&commands.uses);
    }
    for buffer in batch.uses.iter().map(|used| &used.span.buffer) {
        if let Sharing::Concurrent(listed) = &buffer.sharing
            && !listed.contains(&family)
        {
            device.scope.error(format!(
                "concurrent buffer {:?} is used on family {family} but lists only {listed:?}",
                buffer.handle
            ));
        }
    }
}

pub unsafe extern "system" fn wait_idle(handle: vk::Queue) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        inside(handle, |device, queue| {
            device.wait_until(u64::MAX, |schedule| schedule.queues[queue.slot].is_empty())
        })
    }
}

pub unsafe extern "system" fn wait_device_idle(handle: vk::Device) -> vk::Result {
    // SAFETY: valid usage.
    let device = unsafe { DEVICES.get(handle) };
    let others = device.threads_waiting_idle.fetch_add(1, SeqCst);
    if others > 0 || device.queues.iter().any(|queue| queue.threads_inside.load(SeqCst) > 0) {
        device.scope.error("a queue was used during vkDeviceWaitIdle".into());
    }
    device.scope.counts.lock().device_wait_idle += 1;
    let result = status(|| device.wait_until(u64::MAX, Schedule::is_idle));
    device.threads_waiting_idle.fetch_sub(1, SeqCst);
    result
}

pub unsafe extern "system" fn bind_sparse(
    handle: vk::Queue,
    _: u32,
    _: *const vk::BindSparseInfo<'_>,
    _: vk::Fence,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe { DEVICES.get(handle) }.scope.error("no queue family supports sparse binding".into());
    vk::Result::ERROR_UNKNOWN
}

// Labels, names and tags may refer to virtual queues. Validation, above, keeps its own.

pub extern "system" fn ignore_label(_: vk::Queue, _: *const vk::DebugUtilsLabelEXT<'_>) {}

pub extern "system" fn ignore_label_end(_: vk::Queue) {}

pub extern "system" fn ignore_name(
    _: vk::Device,
    _: *const vk::DebugUtilsObjectNameInfoEXT<'_>,
) -> vk::Result {
    vk::Result::SUCCESS
}

pub extern "system" fn ignore_tag(
    _: vk::Device,
    _: *const vk::DebugUtilsObjectTagInfoEXT<'_>,
) -> vk::Result {
    vk::Result::SUCCESS
}
