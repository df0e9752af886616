//! One of ggml's Vulkan devices, which it shares with Sluice.

use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;

use ash::vk::{self, Handle};
use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;
use sluice::{
    Buffer, DeviceConfig, HostAdapter, HostDevice, Log, LogLevel, Pinned, QueueId, QueueLock,
    Requirements,
};
use sluice_layer_base::loader::SetLoaderData;
use sluice_layer_base::raw;

use super::below;
use crate::Result;

fn config() -> DeviceConfig {
    let mut config = DeviceConfig::default();
    // Only transfers are wanted, and always into ggml's buffers.
    config.cooperative_matrices = Some(false);
    config.unified_memory = Some(false);
    config.host_import = Some(false);
    config.log = Log::new(|level, message| {
        if level == LogLevel::Warning {
            crate::say(message);
        }
    });
    config
}

/// Refuses a `SLUICE_` variable that cannot be understood.
pub fn check_environment() -> Result<()> {
    Ok(config().check()?)
}

/// ggml's device with Sluice's additions, before it is made.
pub(super) struct Wanted {
    adapter: HostAdapter,
    requirements: Requirements,
}

impl Wanted {
    /// # Safety
    /// The arguments must be those of a `vkCreateDevice` that outlasts the result.
    pub unsafe fn new(
        instance: vk::Instance,
        api_version: u32,
        physical_device: vk::PhysicalDevice,
        draft: &vk::DeviceCreateInfo<'_>,
    ) -> Result<Self> {
        // SAFETY: the caller's contract.
        unsafe {
            // ggml computes on the first queue that it asks for.
            let queues = raw::slice(draft.p_queue_create_infos, draft.queue_create_info_count);
            let family = queues.first().ok_or("the device has no queue")?.queue_family_index;
            let adapter = HostAdapter {
                get_instance_proc_addr: below::instance_proc_addr,
                instance,
                api_version,
                physical_device,
                compute_queue: QueueId { family, index: 0 },
            };
            Ok(Self {
                adapter,
                requirements: sluice::Device::requirements(&adapter, draft, &config())?,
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

pub struct Gpu {
    pub(super) functions: ash::Device,
    adapter: HostAdapter,
    transfer_queues: Vec<QueueId>,
    families: Vec<u32>,
    /// ggml's compute queue comes first.
    queues: Vec<Queue>,
    extensions: Vec<CString>,
    resets_queries: bool,
}

impl Gpu {
    /// # Safety
    /// `functions` must be those of a device that was made as `wanted`.
    pub(super) unsafe fn new(
        wanted: &Wanted,
        functions: ash::Device,
        set_loader_data: SetLoaderData,
    ) -> Arc<Self> {
        let (info, mut families, mut queues) = (wanted.create_info(), Vec::new(), Vec::new());
        // SAFETY: the caller's contract.
        unsafe {
            for request in raw::slice(info.p_queue_create_infos, info.queue_create_info_count) {
                let family = request.queue_family_index;
                families.push(family);
                for index in 0..request.queue_count {
                    let raw = functions.get_device_queue(family, index);
                    _ = set_loader_data(functions.handle(), raw.as_raw() as *mut c_void);
                    queues.push(Queue { id: QueueId { family, index }, raw, lock: RawMutex::INIT });
                }
            }
        }
        let transfer_queues = wanted.requirements.transfer_queues().to_vec();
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
        let adapter = wanted.adapter;
        Arc::new(Self {
            functions,
            adapter,
            transfer_queues,
            families,
            queues,
            extensions,
            resets_queries,
        })
    }

    pub(super) fn shared<'a>(&'a self, info: vk::BufferCreateInfo<'a>) -> vk::BufferCreateInfo<'a> {
        if self.families.len() == 1 {
            return info;
        }
        info.sharing_mode(vk::SharingMode::CONCURRENT).queue_family_indices(&self.families)
    }

    pub(super) fn holding<T>(&self, queue: vk::Queue, call: impl FnOnce() -> T) -> T {
        let known = self.queues.iter().find(|known| known.raw == queue);
        known.inspect(|queue| self.lock(queue.id));
        let outcome = call();
        known.inspect(|queue| self.unlock(queue.id));
        outcome
    }

    /// # Safety
    /// ggml must keep the device until the result is dropped.
    pub unsafe fn adopt(self: &Arc<Self>) -> Result<sluice::Device> {
        // ggml's own create info is long gone. This has all of it that transfers and traces need.
        let priorities = vec![1.0; self.queues.len()];
        let request = |&family: &u32| {
            let count = self.queues.iter().filter(|queue| queue.id.family == family).count();
            vk::DeviceQueueCreateInfo::default()
                .queue_family_index(family)
                .queue_priorities(&priorities[..count])
        };
        let requests: Vec<_> = self.families.iter().map(request).collect();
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
        Ok(unsafe { sluice::Device::adopt(&host, &config()) }?)
    }

    pub(super) fn compute_queue(&self) -> vk::Queue {
        self.queues[0].raw
    }

    /// # Safety
    /// ggml must still have the device.
    pub(super) unsafe fn wait_for_compute_queue(&self) {
        let queue = self.compute_queue();
        // SAFETY: the caller's contract, and the queue is held. A lost GPU has stopped anyway.
        _ = self.holding(queue, || unsafe { self.functions.queue_wait_idle(queue) });
    }

    pub(super) fn compute_family(&self) -> u32 {
        self.adapter.compute_queue.family
    }
}

impl QueueLock for Gpu {
    fn lock(&self, id: QueueId) {
        self.queues.iter().filter(|queue| queue.id == id).for_each(|queue| queue.lock.lock());
    }

    fn unlock(&self, id: QueueId) {
        // SAFETY: only the thread that locked a queue unlocks it.
        self.queues
            .iter()
            .filter(|queue| queue.id == id)
            .for_each(|queue| unsafe { queue.lock.unlock() });
    }
}

/// The `VkBuffer` behind one of ggml's buffers.
#[derive(Clone)]
pub struct VulkanBuffer {
    pub gpu: Arc<Gpu>,
    pub(super) raw: vk::Buffer,
    pub(super) size: u64,
    pub(super) usage: vk::BufferUsageFlags,
}

impl VulkanBuffer {
    fn info(&self) -> vk::BufferCreateInfo<'_> {
        self.gpu.shared(vk::BufferCreateInfo::default().size(self.size).usage(self.usage))
    }

    /// # Safety
    /// `device` must have adopted `self.gpu`, and the buffer must outlive Sluice's work on it.
    pub unsafe fn wrap(&self, device: &sluice::Device) -> Result<Buffer> {
        // SAFETY: the caller's contract.
        Ok(unsafe { device.wrap_buffer(self.raw, &self.info(), self.gpu.compute_family()) }?)
    }

    /// # Safety
    /// As for `wrap`, and the buffer must be one of ggml's pinned ones, which is mapped at `data`.
    pub unsafe fn wrap_pinned(&self, device: &sluice::Device, data: *mut u8) -> Result<Pinned> {
        // SAFETY: the caller's contract. ggml takes only coherent memory for these.
        Ok(unsafe { device.wrap_pinned(self.raw, &self.info(), data) }?)
    }
}
