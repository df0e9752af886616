//! A logical device, and the owner of every Vulkan object made on it.

use std::collections::BTreeSet;
use std::sync::Arc;

use ash::vk;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::adapter::{AdapterInfo, AdapterKind};
use super::create_info::CreatedQueues;
use super::features::{Features, MatrixShapes};
use super::float_controls::FloatControls;
use super::instance::{Instance, in_turn};
use super::kernel::Kernels;
use super::memory::Memory;
use super::queue::{Queue, QueueLock, QueueLocks};
use super::queue_choice::{QueueId, TransferQueue};
use super::quirks::Quirks;
use super::timeline::Timelines;
use crate::error::{Result, ensure, error};
use crate::log::Log;
use crate::os::Process;

/// What a host may ask for or switch off, and where messages go.
pub(crate) struct GpuOptions {
    pub transfer_queue: Option<TransferQueue>,
    pub unified_memory: bool,
    pub cooperative_matrices: bool,
    pub host_import: bool,
    pub log: Log,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub max_allocation: u64,
    /// The most of given pages that one allocation may take: a multiple of `import_alignment`.
    pub max_import: u64,
    pub max_storage_range: u64,
    pub storage_alignment: u64,
    /// Of pages that are imported or mapped over.
    pub import_alignment: u64,
    pub max_workgroups: u32,
    pub max_workgroup_size: u32,
    pub max_shared_memory: u32,
    /// Nanoseconds for each tick of a timestamp.
    pub timestamp_period: f64,
    pub float_controls: FloatControls,
    pub quirks: Quirks,
}

/// A device's Vulkan objects, valid while it lives. They are not the host's to destroy.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct VulkanHandles {
    /// Resolves Vulkan's functions for `instance`.
    pub get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    /// The instance.
    pub instance: vk::Instance,
    /// The physical device.
    pub physical_device: vk::PhysicalDevice,
    /// The logical device.
    pub device: vk::Device,
}

pub(crate) struct Gpu {
    pub device: ash::Device,
    pub handles: VulkanHandles,
    pub adapter: AdapterInfo,
    pub features: Features,
    pub matrix_shapes: MatrixShapes,
    pub limits: Limits,
    /// Every queue that Sluice may use, the best for transfers first. The last one computes.
    pub queues: Vec<(TransferQueue, Queue)>,
    /// A further DMA engine of the first queue's family, for the expert cache.
    pub second_dedicated_queue: Option<Queue>,
    /// The families that share Sluice's buffers.
    pub families: Vec<u32>,
    pub log: Log,
    pub process: Process,
    pub(super) memory: Memory,
    pub(super) kernels: Kernels,
    pub(super) timelines: Timelines,
    pub(super) query_pools: Mutex<Vec<vk::QueryPool>>,
    pub(super) read_clock: Option<vk::PFN_vkGetCalibratedTimestampsKHR>,
    /// `None` once closed. Handles outlive that, so they reach Vulkan only under this lock.
    instance: RwLock<Option<Instance>>,
}

/// A device that has been made or adopted.
pub(super) struct Parts {
    pub instance: Instance,
    pub physical: vk::PhysicalDevice,
    pub adapter: AdapterInfo,
    pub device: ash::Device,
    pub features: Features,
    /// The queues that Sluice may use, as `Gpu::queues` orders them.
    pub queues: Vec<(TransferQueue, QueueId)>,
    pub second: Option<QueueId>,
    /// All of the device's queues.
    pub created: CreatedQueues,
    /// The host's, if it has one.
    pub queue_lock: Option<Arc<dyn QueueLock>>,
}

/// Keeps the device from being closed.
pub(crate) struct Open<'a>(
    #[expect(dead_code, reason = "held, not read")] RwLockReadGuard<'a, Option<Instance>>,
);

impl Gpu {
    pub(super) fn new(parts: Parts, options: GpuOptions) -> Self {
        let Parts {
            instance,
            physical,
            adapter,
            device,
            features,
            queues,
            second,
            created,
            queue_lock,
        } = parts;
        let limits = limits(&instance, physical, &features, instance.version_of(&adapter));
        let mut features = features;
        features.host_import &= !limits.quirks.imports_slow_submissions;
        let unified = options.unified_memory
            && matches!(adapter.kind, AdapterKind::Integrated | AdapterKind::Cpu);
        let reserve = limits.quirks.host_reserve;
        let memory =
            Memory::new(&instance, physical, &device, &adapter, &features, unified, reserve);
        let families: BTreeSet<_> = created.ids.iter().map(|id| id.family).collect();
        let locks = QueueLocks::new(queue_lock, limits.quirks.needs_serial_submissions);
        let queue = |(kind, id): (_, QueueId)| {
            (kind, Queue::get(&device, id, created.flags[&id.family], locks.clone()))
        };
        Self {
            handles: VulkanHandles {
                get_instance_proc_addr: instance.entry.static_fn().get_instance_proc_addr,
                instance: instance.raw.handle(),
                physical_device: physical,
                device: device.handle(),
            },
            queues: queues.into_iter().map(queue).collect(),
            second_dedicated_queue: second.map(|id| queue((TransferQueue::Dedicated, id)).1),
            families: families.into_iter().collect(),
            matrix_shapes: features.matrix_shapes(&instance, physical),
            limits,
            memory,
            kernels: Kernels::default(),
            timelines: Timelines::new(device.handle()),
            query_pools: Mutex::default(),
            read_clock: super::functions::clock_reader(&instance, &device, &features),
            log: options.log,
            process: Process::current(),
            instance: RwLock::new(Some(instance)),
            device,
            adapter,
            features,
        }
    }

    pub fn compute_queue(&self) -> QueueId {
        self.queues[self.queues.len() - 1].1.id
    }

    pub fn queue(&self, id: QueueId) -> Result<&Queue> {
        self.process.check()?;
        let mut all =
            self.queues.iter().map(|(_, queue)| queue).chain(&self.second_dedicated_queue);
        let found = all.find(|queue| queue.id == id);
        found.ok_or_else(|| {
            error!(
                InvalidArgument,
                "Sluice does not use queue {} of family {}", id.index, id.family
            )
        })
    }

    pub fn open(&self) -> Result<Open<'_>> {
        self.process.check()?;
        // Recursive, because dropping a buffer takes the lock again.
        let instance = self.instance.read_recursive();
        ensure!(instance.is_some(), InvalidState, "the device has been destroyed");
        Ok(Open(instance))
    }

    /// Frees every Vulkan object, those behind surviving handles too.
    ///
    /// # Safety
    /// No work may be in flight, and no thread may use the device except under [`Gpu::open`].
    pub unsafe fn close(&self) {
        if !self.process.is_current() {
            return;
        }
        let Some(instance) = self.instance.write().take() else { return };
        // SAFETY: by the contract nothing uses these objects, and `open` now refuses.
        unsafe {
            self.memory.destroy_all(&self.device);
            self.kernels.destroy_all(&self.device);
            self.timelines.destroy_all(&self.device);
            for pool in self.query_pools.lock().drain(..) {
                self.device.destroy_query_pool(pool, None);
            }
            if instance.owned {
                in_turn(|| self.device.destroy_device(None));
            }
        }
        drop(instance);
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: work in flight and Sluice's threads each hold a reference, so there are none.
        unsafe { self.close() };
    }
}

fn limits(
    instance: &Instance,
    physical: vk::PhysicalDevice,
    features: &Features,
    version: u32,
) -> Limits {
    let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
    let mut v12 = vk::PhysicalDeviceVulkan12Properties::default();
    let mut v13 = vk::PhysicalDeviceVulkan13Properties::default().max_buffer_size(u64::MAX);
    let mut import = vk::PhysicalDeviceExternalMemoryHostPropertiesEXT::default();
    let mut placing = vk::PhysicalDeviceMapMemoryPlacedPropertiesEXT::default();
    let mut chain =
        vk::PhysicalDeviceProperties2::default().push_next(&mut v11).push_next(&mut v12);
    if version >= vk::API_VERSION_1_3 {
        chain = chain.push_next(&mut v13);
    }
    if features.host_import {
        chain = chain.push_next(&mut import);
    }
    if features.placed_mappings {
        chain = chain.push_next(&mut placing);
    }
    // SAFETY: `physical` came from this instance, and knows every struct in the chain.
    unsafe { instance.raw.get_physical_device_properties2(physical, &mut chain) };
    let vk::PhysicalDeviceProperties { limits: core, vendor_id, .. } = chain.properties;
    // Rounded down, so that a driver's padding cannot push a buffer over the limit.
    let max_allocation = v11.max_memory_allocation_size.min(v13.max_buffer_size) & !0xffff;
    let import_alignment = (import.min_imported_host_pointer_alignment)
        .max(placing.min_placed_memory_map_alignment)
        .max(4096);
    Limits {
        max_allocation,
        // ANV allows 4 GiB, but keeps the size of an import in 32 bits.
        max_import: max_allocation.min(0xffff_0000) / import_alignment * import_alignment,
        max_storage_range: core.max_storage_buffer_range.into(),
        storage_alignment: core.min_storage_buffer_offset_alignment.max(16),
        import_alignment,
        max_workgroups: core.max_compute_work_group_count[0]
            .min(core.max_compute_work_group_count[1]),
        max_workgroup_size: core
            .max_compute_work_group_invocations
            .min(core.max_compute_work_group_size[0]),
        max_shared_memory: core.max_compute_shared_memory_size,
        timestamp_period: core.timestamp_period.into(),
        float_controls: FloatControls::offered(&v12),
        quirks: Quirks::of(vendor_id, &v11, &v12, &v13),
    }
}
