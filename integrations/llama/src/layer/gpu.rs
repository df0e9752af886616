//! One of ggml's Vulkan devices, which it shares with Sluice.

use std::any::Any;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::sync::{Arc, Weak};

use ash::vk;
use parking_lot::lock_api::RawMutex as _;
use parking_lot::{Mutex, RawMutex};
use sluice::{
    Buffer, DeviceConfig, HostAdapter, HostDevice, Pinned, QueueId, QueueLock, Requirements,
};
use sluice_layer_base::raw;

use super::below;
use super::buffers::{Buffers, VulkanBuffer};
use super::evictables::{Evictable, Evictables};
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
    pub(super) evictables: Evictables,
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
        // ggml leaves its own DMA queue idle nearly always, so the expert cache may have that as its second.
        let mut transfer_queues = wanted.requirements.transfer_queues().to_vec();
        let best = transfer_queues.first().map(|it| it.family);
        let is_spare = |id: &QueueId| {
            Some(id.family) == best && id.family != wanted.adapter.compute_queue.family
        };
        transfer_queues.extend(queues.iter().map(|queue| queue.id).filter(is_spare));
        let families: BTreeSet<_> = requests.iter().map(|request| request.family).collect();
        GPUS.lock().push(Arc::new(Self {
            functions,
            adapter: wanted.adapter,
            transfer_queues,
            requests,
            families: families.into_iter().collect(),
            queues,
            submission_lock: wanted.needs_serial_submissions.then_some(RawMutex::INIT),
            extensions,
            resets_queries,
            buffers: Mutex::default(),
            spare: Mutex::default(),
            evictables: Evictables::default(),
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

    pub(super) fn all_on(physical_device: vk::PhysicalDevice) -> Vec<Arc<Self>> {
        GPUS.lock().iter().filter(|gpu| gpu.physical_device() == physical_device).cloned().collect()
    }

    pub fn add_evictable(&self, evictable: Weak<dyn Evictable>) {
        self.evictables.add(evictable);
    }

    /// What can be evicted from this device.
    pub fn evictable_bytes(&self) -> u64 {
        self.evictables.bytes()
    }

    /// The part of the free memory that ggml is shown which is really evictable memory. `None` if the driver
    /// does not say what is free. ggml must have asked before.
    pub fn hidden_bytes(&self) -> Option<u64> {
        let hidden =
            Self::all_on(self.physical_device()).iter().map(|it| it.evictable_bytes()).sum();
        self.evictables.knows_free_memory().then_some(hidden)
    }

    /// Evicts the caches that were in use when ggml needed their memory.
    pub fn evict_if_crowded(&self) {
        if self.evictables.take_crowded() {
            // The ring may be all that was in the way.
            self.give_back_spare_memory();
            // SAFETY: a device with evictable memory is alive, and without any nothing is asked of it.
            unsafe { self.evictables.make_room(self.physical_device(), None) };
        }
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
    pub(super) unsafe fn submit(&self, batch: vk::SubmitInfo<'_>) -> Result<(), vk::Result> {
        let queue = self.compute_queue();
        // SAFETY: the caller's contract, and the queue is held.
        let submit = || unsafe { self.functions.queue_submit(queue, &[batch], vk::Fence::null()) };
        self.submitting(queue, submit)
    }

    /// Has `queue` to itself meanwhile. The others go on, since it may be waiting for their next work.
    ///
    /// # Safety
    /// ggml must still have the device.
    pub(super) unsafe fn wait_for_queue(&self, queue: vk::Queue) -> Result<(), vk::Result> {
        let held = self.queues.iter().find(|known| known.raw == queue);
        held.inspect(|known| known.lock.lock());
        // SAFETY: the caller's contract, and this thread has just locked the queue.
        unsafe {
            let outcome = self.functions.queue_wait_idle(queue);
            held.inspect(|known| known.lock.unlock());
            outcome
        }
    }

    /// # Safety
    /// ggml must still have the device.
    pub(super) unsafe fn wait_for_each_queue(&self) -> Result<(), vk::Result> {
        // SAFETY: the caller's contract.
        self.queues.iter().try_for_each(|queue| unsafe { self.wait_for_queue(queue.raw) })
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
        // SAFETY: the caller's contract. A lost GPU has stopped anyway.
        _ = unsafe { self.wait_for_queue(self.compute_queue()) };
    }

    /// The memory that ggml has pinned for this device around `address`, and where that starts.
    fn pinned_at(&self, address: usize) -> Option<(Arc<VulkanBuffer>, usize)> {
        self.buffers.lock().mapped_at(address)
    }

    /// Where the CPU sees a buffer. ggml maps only coherent memory.
    pub fn mapping_of(&self, buffer: &VulkanBuffer) -> Option<usize> {
        self.buffers.lock().mapping_of(buffer.raw)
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

    /// Shows `device` the pinned memory around each of these addresses.
    ///
    /// # Safety
    /// As for `wrap`.
    pub unsafe fn wrap_all_pinned(
        &self,
        addresses: impl Iterator<Item = usize>,
        device: &sluice::Device,
    ) -> Result<Vec<Pinned>> {
        let mut starts = BTreeSet::new();
        let distinct =
            addresses.filter_map(|it| self.pinned_at(it)).filter(|it| starts.insert(it.1));
        // SAFETY: the caller's contract. The GPU reads this memory as ggml's own copies do.
        let wrap = |(buffer, start): (Arc<VulkanBuffer>, usize)| unsafe {
            Ok(device.wrap_pinned(buffer.raw, &self.info_of(&buffer), start as *mut u8)?)
        };
        distinct.map(wrap).collect()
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
