//! The two ways to a device: making one, and adopting the host's.

use std::sync::Arc;

use ash::vk;

use super::During;
use super::adapter::{self, AdapterInfo};
use super::context::{Gpu, Parts};
use super::create_info;
use super::device_functions::check_device;
use super::feature_chain;
use super::features::Features;
use super::instance::{Instance, one_at_a_time};
use super::options::GpuOptions;
use super::queue::QueueLock;
use super::queue_choice::{self, QueueId};
use super::requirements::Requirements;
use crate::error::{Result, ensure, error};

/// The host's instance, and the physical device and queue that it computes on.
#[derive(Clone, Copy)]
pub struct HostAdapter {
    /// Resolves Vulkan's functions for `instance`.
    pub get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    /// The instance.
    pub instance: vk::Instance,
    /// The `apiVersion` that the instance was created with: 1.2 or later.
    pub api_version: u32,
    /// The physical device.
    pub physical_device: vk::PhysicalDevice,
    /// The queue for Sluice's ops, and for transfers if there is no other.
    pub compute_queue: QueueId,
}

/// The host's logical device.
#[derive(Clone)]
pub struct HostDevice<'a> {
    /// What it was created on.
    pub adapter: HostAdapter,
    /// The device.
    pub device: vk::Device,
    /// What it was created with. Sluice uses only what this enables.
    pub create_info: &'a vk::DeviceCreateInfo<'a>,
    /// Further queues that Sluice may use for transfers.
    pub transfer_queues: &'a [QueueId],
    /// Taken around each of Sluice's submissions. `None` if the host never uses these queues.
    pub queue_lock: Option<Arc<dyn QueueLock>>,
}

impl HostAdapter {
    /// What to create a device with: all of `draft`, and what Sluice wants.
    ///
    /// # Safety
    /// The handles must be valid. `draft` must be valid but for having no queue, and what it points
    /// to must outlive the result. Features are switched on in the structs of its chain.
    pub(crate) unsafe fn requirements(
        &self,
        draft: &vk::DeviceCreateInfo<'_>,
        options: &GpuOptions,
    ) -> Result<Requirements> {
        // SAFETY: the caller's contract.
        let ((instance, adapter), taken) =
            unsafe { (self.describe()?, create_info::queues_of(draft)) };
        let mut features =
            Features::supported(&instance, self.physical_device, adapter.version_on(&instance))?
                .limited_to(options);
        features.device_address = false;
        let families = taken.within_reach(&adapter.queue_families);
        let queues = queue_choice::wanted_queues(
            &families,
            self.compute_queue,
            &taken.ids,
            options.transfer_queue,
        );
        // SAFETY: the caller's contract.
        Ok(unsafe { Requirements::new(draft, &features, self.compute_queue, queues) })
    }

    /// # Safety
    /// The handles must be valid.
    unsafe fn describe(&self) -> Result<(Instance, AdapterInfo)> {
        // SAFETY: the caller's contract.
        let instance = unsafe {
            Instance::adopt(self.get_instance_proc_addr, self.instance, self.api_version)
        }?;
        let index =
            instance.physical_devices()?.iter().position(|&device| device == self.physical_device);
        let index = index.ok_or_else(|| {
            error!(InvalidArgument, "the physical device is not one of this instance's")
        })?;
        let adapter = adapter::describe(&instance, self.physical_device, index);
        adapter::choose(std::slice::from_ref(&adapter), None)?;
        let QueueId { family, index } = self.compute_queue;
        let computes =
            |f: &super::QueueFamily| f.flags.contains(vk::QueueFlags::COMPUTE) && index < f.count;
        ensure!(
            adapter.queue_families.get(family as usize).is_some_and(computes),
            InvalidArgument,
            "{} has no compute queue {index} in family {family}",
            adapter.name
        );
        Ok((instance, adapter))
    }
}

impl Gpu {
    /// Makes a device on the best adapter that `wanted` matches.
    pub fn create(wanted: Option<&str>, options: GpuOptions) -> Result<Self> {
        let instance = Instance::create()?;
        let all = instance.physical_devices()?;
        let adapter = adapter::choose(&adapter::describe_all(&instance, &all), wanted)?.clone();
        let physical = all[adapter.index];
        let features = Features::supported(&instance, physical, adapter.version_on(&instance))?
            .limited_to(&options);
        let compute = queue_choice::compute_queue(&adapter.queue_families)
            .ok_or_else(|| error!(NoDevice, "{} has no compute queue", adapter.name))?;
        let transfers = queue_choice::wanted_queues(
            &adapter.queue_families,
            compute,
            &[],
            options.transfer_queue,
        );
        // SAFETY: an empty draft points to nothing, and the device has these features and queues.
        let (device, created) = unsafe {
            let wanted =
                Requirements::new(&vk::DeviceCreateInfo::default(), &features, compute, transfers);
            let device =
                one_at_a_time(|| instance.raw.create_device(physical, wanted.create_info(), None))
                    .during("vkCreateDevice")?;
            (device, create_info::queues_of(wanted.create_info()))
        };
        // SAFETY: the device is new, and on failure nothing else has seen it.
        unsafe {
            check_device(&instance, device.handle(), &features)
                .inspect_err(|_| one_at_a_time(|| device.destroy_device(None)))
        }?;
        let queues =
            queue_choice::transfer_candidates(&adapter.queue_families, compute, &created.ids);
        let second = queue_choice::second_dedicated(&queues, &created.ids);
        let queue_lock = None;
        Ok(Self::new(
            Parts {
                instance,
                physical,
                adapter,
                device,
                features,
                queues,
                second,
                created,
                queue_lock,
            },
            options,
        ))
    }

    /// # Safety
    /// See [`crate::Device::adopt`].
    pub unsafe fn adopt(host: &HostDevice<'_>, options: GpuOptions) -> Result<Self> {
        let (physical, compute, info) =
            (host.adapter.physical_device, host.adapter.compute_queue, host.create_info);
        ensure!(host.device != vk::Device::null(), InvalidArgument, "the VkDevice is NULL");
        // SAFETY: the caller's contract.
        let ((instance, adapter), created, has_timelines) = unsafe {
            (
                host.adapter.describe()?,
                create_info::queues_of(info),
                feature_chain::is_set(info.p_next, feature_chain::TIMELINE),
            )
        };
        ensure!(
            has_timelines,
            Unsupported,
            "the device was created without the timelineSemaphore feature; enable it"
        );
        for id in host.transfer_queues.iter().chain([&compute]) {
            ensure!(
                created.ids.contains(id),
                InvalidArgument,
                "the device was created without queue {} of family {}",
                id.index,
                id.family
            );
        }
        // SAFETY: the caller's contract, and the functions are checked before ash loads them.
        let (features, device) = unsafe {
            let features =
                Features::enabled_by(info, adapter.version_on(&instance)).limited_to(&options);
            check_device(&instance, host.device, &features)?;
            (features, ash::Device::load(instance.raw.fp_v1_0(), host.device))
        };
        let queues = queue_choice::transfer_candidates(
            &adapter.queue_families,
            compute,
            host.transfer_queues,
        );
        let second = queue_choice::second_dedicated(&queues, host.transfer_queues);
        let queue_lock = host.queue_lock.clone();
        Ok(Self::new(
            Parts {
                instance,
                physical,
                adapter,
                device,
                features,
                queues,
                second,
                created,
                queue_lock,
            },
            options,
        ))
    }
}
