//! A logical device, and the owner of every Vulkan object made on it.

use std::collections::BTreeSet;
use std::sync::Arc;

use ash::vk;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::adapter::{AdapterInfo, AdapterKind};
use super::allocations::Allocations;
use super::create_info::CreatedQueues;
use super::device_functions::clock_reader;
use super::features::{Features, MatrixShapes};
use super::instance::{Instance, one_at_a_time};
use super::kernel::{Kernel, KernelSource, Kernels};
use super::limits::{Limits, query_limits};
use super::options::GpuOptions;
use super::queue::{Queue, QueueLock, QueueLocks};
use super::queue_choice::{QueueId, TransferQueue};
use super::semaphores::Semaphores;
use crate::error::{Result, ensure, error};
use crate::log::Log;
use crate::os::Process;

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
    pub(super) memory: Allocations,
    pub(super) kernels: Kernels,
    pub semaphores: Semaphores,
    pub(super) query_pools: Mutex<Vec<vk::QueryPool>>,
    pub(super) read_clock: Option<vk::PFN_vkGetCalibratedTimestampsKHR>,
    /// `None` once the device is closed. Buffers and other handles may outlive that, so they call
    /// Vulkan only while they hold this lock, through [`Gpu::open`].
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
        let limits = query_limits(&instance, physical, &features, adapter.version_on(&instance));
        let mut features = features;
        features.host_import &= !limits.quirks.imports_slow_submissions;
        let unified = options.unified_memory
            && matches!(adapter.kind, AdapterKind::Integrated | AdapterKind::Cpu);
        let reserve = limits.quirks.host_reserve;
        let memory =
            Allocations::new(&instance, physical, &device, &adapter, &features, unified, reserve);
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
            semaphores: Semaphores::new(device.handle()),
            query_pools: Mutex::default(),
            read_clock: clock_reader(&instance, &device, &features),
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

    /// The compiled pipeline for a shader. The first call for each compiles it.
    pub fn kernel(&self, source: &KernelSource) -> Result<Kernel> {
        let _open = self.open()?;
        // SAFETY: the device is open.
        unsafe { self.kernels.get(&self.device, self.limits.float_controls, source) }
    }

    /// Returns once the driver has let go of the semaphores of all earlier submissions to `queue`.
    ///
    /// Lavapipe 22.3 still uses a submission's wait semaphores after it has signalled the end, and
    /// crashes if they are destroyed. It is done with them once it has taken the next submission.
    pub fn wait_for_driver(&self, queue: &Queue) -> Result<()> {
        if self.adapter.kind != AdapterKind::Cpu || queue.is_locked_by_host() {
            return Ok(());
        }
        let _open = self.open()?;
        // SAFETY: the device is open.
        unsafe { queue.wait_for_empty_submission(&self.device) }
    }

    /// Fails once the device is closed. While the guard lives, it stays open.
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
            self.semaphores.destroy_all(&self.device);
            for pool in self.query_pools.lock().drain(..) {
                self.device.destroy_query_pool(pool, None);
            }
            if instance.owned {
                one_at_a_time(|| self.device.destroy_device(None));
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
