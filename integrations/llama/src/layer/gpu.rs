//! One of ggml's Vulkan devices, which it shares with Sluice.

use std::any::Any;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::sync::Arc;

use ash::vk;
use parking_lot::lock_api::RawMutex as _;
use parking_lot::{Mutex, RawMutex};
use sluice::{
    Buffer, DeviceConfig, HostAdapter, HostDevice, Pinned, QueueId, QueueLock, Requirements,
};
use sluice_layer_base::raw;

use super::below;
use super::buffers::{Buffers, VulkanBuffer};
use crate::failure::Result;
use crate::settings;

/// The devices that have Sluice's queues.
static GPUS: Mutex<Vec<Arc<Gpu>>> = Mutex::new(Vec::new());

/// ggml's device with Sluice's additions, before it is made.
pub(super) struct Wanted {
    adapter: HostAdapter,
    requirements: Requirements,
    needs_serial_submissions: bool,
}

impl Wanted {
    /// # Safety
    /// The arguments must be those of a `vkCreateDevice` that outlasts the result.
    pub unsafe fn new(
        instance: &below::Instance,
        api_version: u32,
        physical_device: vk::PhysicalDevice,
        draft: &vk::DeviceCreateInfo<'_>,
    ) -> Result<Self> {
        // SAFETY: the caller's contract.
        unsafe {
            // ggml computes on the first queue that it asks for. The proof checks that.
            let queues = raw::slice(draft.p_queue_create_infos, draft.queue_create_info_count);
            let family = queues.first().ok_or("the device has no queue")?.queue_family_index;
            let adapter = HostAdapter {
                get_instance_proc_addr: below::instance_proc_addr,
                instance: instance.handle,
                api_version,
                physical_device,
                compute_queue: QueueId { family, index: 0 },
            };
            let describe: vk::PFN_vkGetPhysicalDeviceProperties = below::resolved((instance
                .resolve)(
                instance.handle,
                c"vkGetPhysicalDeviceProperties".as_ptr(),
            ))?;
            let mut properties = vk::PhysicalDeviceProperties::default();
            describe(physical_device, &raw mut properties);
            Ok(Self {
                adapter,
                requirements: sluice::Device::requirements(
                    &adapter,
                    draft,
                    &settings::device_config(),
                )?,
                needs_serial_submissions: sluice::needs_serial_submissions(properties.vendor_id),
            })
        }
    }

    pub fn create_info(&self) -> &vk::DeviceCreateInfo<'_> {
        self.requirements.create_info()
    }
}

struct Queue {
    id: QueueId,
    raw: vk::Queue,
    lock: RawMutex,
}

/// One of the requests for queues that the device was made with.
struct QueueRequest {
    family: u32,
    count: u32,
    flags: vk::DeviceQueueCreateFlags,
}

pub struct Gpu {
    pub(super) functions: ash::Device,
    adapter: HostAdapter,
    transfer_queues: Vec<QueueId>,
    requests: Vec<QueueRequest>,
    families: Vec<u32>,
    /// ggml's compute queue comes first.
    queues: Vec<Queue>,
    /// Where the driver needs it, each submission takes this after its queue's lock.
    submission_lock: Option<RawMutex>,
    extensions: Vec<CString>,
    resets_queries: bool,
    pub(super) buffers: Mutex<Buffers>,
    /// Holds GPU memory that Sluice is not using now. The layer drops it whenever ggml allocates or
    /// asks how much is free, so ggml finds the memory as it would be without Sluice.
    pub spare: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Gpu {
    /// # Safety
    /// `functions` must be those of a device that was made as `wanted`, and is known below.
    pub(super) unsafe fn add(wanted: &Wanted, functions: ash::Device) {
        let (info, mut requests, mut queues) = (wanted.create_info(), Vec::new(), Vec::new());
        // SAFETY: the caller's contract.
        unsafe {
            for request in raw::slice(info.p_queue_create_infos, info.queue_create_info_count) {
                let (family, count, flags) =
                    (request.queue_family_index, request.queue_count, request.flags);
                requests.push(QueueRequest { family, count, flags });
                for index in 0..count {
                    let info = vk::DeviceQueueInfo2::default()
                        .flags(flags)
                        .queue_family_index(family)
                        .queue_index(index);
                    let mut raw = vk::Queue::null();
                    below::get_queue(functions.handle(), &info, &raw mut raw);
                    queues.push(Queue { id: QueueId { family, index }, raw, lock: RawMutex::INIT });
                }
            }
        }
        // SAFETY: the caller's contract, by which the create info is valid.
        let (extensions, resets_queries) = unsafe {
            let names = raw::slice(info.pp_enabled_extension_names, info.enabled_extension_count);
            let core = raw::find::<vk::PhysicalDeviceVulkan12Features<'_>>(info.p_next);
            let own = raw::find::<vk::PhysicalDeviceHostQueryResetFeatures<'_>>(info.p_next);
            let resets = core.map(|f| f.host_query_reset).or(own.map(|f| f.host_query_reset));
            (
                names.iter().map(|&name| CStr::from_ptr(name).into()).collect(),
                resets == Some(vk::TRUE),
            )
        };
        let families: BTreeSet<_> = requests.iter().map(|request| request.family).collect();
        GPUS.lock().push(Arc::new(Self {
            functions,
            adapter: wanted.adapter,
            transfer_queues: wanted.requirements.transfer_queues().to_vec(),
            requests,
            families: families.into_iter().collect(),
            queues,
            submission_lock: wanted.needs_serial_submissions.then_some(RawMutex::INIT),
            extensions,
            resets_queries,
            buffers: Mutex::default(),
            spare: Mutex::default(),
        }));
    }

    pub(super) fn of(device: vk::Device) -> Option<Arc<Self>> {
        GPUS.lock().iter().find(|gpu| gpu.functions.handle() == device).cloned()
    }

    pub(super) fn of_queue(queue: vk::Queue) -> Option<Arc<Self>> {
        GPUS.lock().iter().find(|gpu| gpu.queues.iter().any(|known| known.raw == queue)).cloned()
    }

    pub(super) fn remove(device: vk::Device) {
        GPUS.lock().retain(|gpu| gpu.functions.handle() != device);
    }

    pub(super) fn physical_device(&self) -> vk::PhysicalDevice {
        self.adapter.physical_device
    }

    pub(super) fn give_back_on(physical_device: vk::PhysicalDevice) {
        let all = GPUS.lock().clone();
        let here = all.iter().filter(|gpu| gpu.physical_device() == physical_device);
        here.for_each(|gpu| gpu.give_back_spare_memory());
    }

    pub fn give_back_spare_memory(&self) {
        // The drop calls Vulkan through the layer, so it runs without the lock.
        let spare = self.spare.lock().take();
        drop(spare);
    }

    pub(super) fn shared<'a>(&'a self, info: vk::BufferCreateInfo<'a>) -> vk::BufferCreateInfo<'a> {
        if self.families.len() == 1 {
            return info;
        }
        info.sharing_mode(vk::SharingMode::CONCURRENT).queue_family_indices(&self.families)
    }

    /// Runs `submit` under the locks that Sluice's own submissions to `queue` take.
    pub(super) fn submitting<T>(&self, queue: vk::Queue, submit: impl FnOnce() -> T) -> T {
        let id = self.queues.iter().find(|known| known.raw == queue).map(|known| known.id);
        id.inspect(|&id| self.lock(id));
        let outcome = submit();
        id.inspect(|&id| self.unlock(id));
        outcome
    }

    /// # Safety
    /// ggml must still have the device, and the batch must be valid for its compute queue.
    pub(super) unsafe fn submit(&self, batch: vk::SubmitInfo<'_>) -> Result<()> {
        let queue = self.compute_queue();
        // SAFETY: the caller's contract, and the queue is held.
        let submit = || unsafe { self.functions.queue_submit(queue, &[batch], vk::Fence::null()) };
        Ok(self
            .submitting(queue, submit)
            .map_err(|cause| format!("vkQueueSubmit failed: {cause}"))?)
    }

    /// Runs `wait` with `queue` to itself, or all queues for `None`. The others can go on meanwhile.
    pub(super) fn waiting<T>(&self, queue: Option<vk::Queue>, wait: impl FnOnce() -> T) -> T {
        let held = || self.queues.iter().filter(|known| queue.is_none_or(|raw| raw == known.raw));
        held().for_each(|known| known.lock.lock());
        let outcome = wait();
        // SAFETY: this thread has just locked them.
        held().for_each(|known| unsafe { known.lock.unlock() });
        outcome
    }

    /// # Safety
    /// ggml must keep the device until the result is dropped.
    pub unsafe fn adopt(self: &Arc<Self>, config: &DeviceConfig) -> Result<sluice::Device> {
        // ggml's own create info is long gone. This has all of it that transfers and traces need.
        let priorities = vec![1.0; self.queues.len()];
        let request = |request: &QueueRequest| {
            vk::DeviceQueueCreateInfo::default()
                .flags(request.flags)
                .queue_family_index(request.family)
                .queue_priorities(&priorities[..request.count as usize])
        };
        let requests: Vec<_> = self.requests.iter().map(request).collect();
        let mut features = vk::PhysicalDeviceVulkan12Features::default()
            .timeline_semaphore(true)
            .host_query_reset(self.resets_queries);
        let extensions: Vec<_> = self.extensions.iter().map(|name| name.as_ptr()).collect();
        let host = HostDevice {
            adapter: self.adapter,
            device: self.functions.handle(),
            create_info: &vk::DeviceCreateInfo::default()
                .queue_create_infos(&requests)
                .enabled_extension_names(&extensions)
                .push_next(&mut features),
            transfer_queues: &self.transfer_queues,
            queue_lock: Some(self.clone()),
        };
        // SAFETY: the caller's contract, and the layer takes this lock for each of ggml's submissions.
        Ok(unsafe { sluice::Device::adopt(&host, config) }?)
    }

    pub(super) fn compute_queue(&self) -> vk::Queue {
        self.queues[0].raw
    }

    pub(super) fn compute_family(&self) -> u32 {
        self.adapter.compute_queue.family
    }

    /// # Safety
    /// ggml must still have the device.
    pub unsafe fn wait_for_compute_queue(&self) {
        let queue = self.compute_queue();
        // SAFETY: the caller's contract, and the queue is held. A lost GPU has stopped anyway.
        _ = self.waiting(Some(queue), || unsafe { self.functions.queue_wait_idle(queue) });
    }

    /// The memory that ggml has pinned for this device around `address`, and where that starts.
    pub fn pinned_at(&self, address: usize) -> Option<(Arc<VulkanBuffer>, usize)> {
        self.buffers.lock().mapped_at(address)
    }

    pub fn has_pinned(&self, address: usize) -> bool {
        self.pinned_at(address).is_some()
    }

    fn info_of(&self, buffer: &VulkanBuffer) -> vk::BufferCreateInfo<'_> {
        self.shared(vk::BufferCreateInfo::default().size(buffer.size).usage(buffer.usage))
    }

    /// # Safety
    /// `device` must have adopted this GPU, whose buffer must outlive Sluice's work on it.
    pub unsafe fn wrap(&self, buffer: &VulkanBuffer, device: &sluice::Device) -> Result<Buffer> {
        // SAFETY: the caller's contract.
        Ok(unsafe { device.wrap_buffer(buffer.raw, &self.info_of(buffer), self.compute_family()) }?)
    }

    /// # Safety
    /// As for `wrap`, and the buffer must be mapped at `start`.
    pub unsafe fn wrap_pinned(
        &self,
        buffer: &VulkanBuffer,
        start: usize,
        device: &sluice::Device,
    ) -> Result<Pinned> {
        // SAFETY: the caller's contract. The GPU reads this memory as ggml's own copies do.
        Ok(unsafe { device.wrap_pinned(buffer.raw, &self.info_of(buffer), start as *mut u8) }?)
    }
}

impl QueueLock for Gpu {
    fn lock(&self, id: QueueId) {
        self.queues.iter().filter(|queue| queue.id == id).for_each(|queue| queue.lock.lock());
        self.submission_lock.iter().for_each(RawMutex::lock);
    }

    fn unlock(&self, id: QueueId) {
        let of_queue = self.queues.iter().filter(|queue| queue.id == id).map(|queue| &queue.lock);
        // SAFETY: only the thread that locked a queue unlocks it.
        self.submission_lock.iter().chain(of_queue).for_each(|lock| unsafe { lock.unlock() });
    }
}
