//! A host with a Vulkan device, a queue and buffers of its own.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex};

use sluice::{
    Buffer, Device, DeviceConfig, HostAdapter, HostDevice, Point, QueueId, QueueLock, vk,
};

use crate::support::*;

pub const QUEUE: QueueId = QueueId { family: 0, index: 0 };
pub const ANY_USE: vk::BufferUsageFlags = vk::BufferUsageFlags::from_raw(0x23);

/// One lock for all queues.
#[derive(Default)]
pub struct Lock {
    held: Mutex<bool>,
    freed: Condvar,
    pub times_taken: AtomicU64,
}

impl QueueLock for Lock {
    fn lock(&self, _: QueueId) {
        *self.freed.wait_while(self.held.lock().unwrap(), |held| *held).unwrap() = true;
        self.times_taken.fetch_add(1, Ordering::Relaxed);
    }

    fn unlock(&self, _: QueueId) {
        *self.held.lock().unwrap() = false;
        self.freed.notify_one();
    }
}

pub struct Host {
    sluice: Option<(Device, Gate)>,
    pub vk: ash::Device,
    pub lock: Arc<Lock>,
    pub families: Vec<u32>,
    instance: ash::Instance,
    pool: vk::CommandPool,
    submitted: AtomicU64,
    buffers: Mutex<Vec<(vk::Buffer, vk::DeviceMemory)>>,
}

impl Host {
    pub fn new(config: &DeviceConfig) -> Self {
        static LOADER: std::sync::LazyLock<ash::Entry> =
            std::sync::LazyLock::new(|| unsafe { ash::Entry::load() }.unwrap());
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
        let info = vk::InstanceCreateInfo::default().application_info(&application);
        let instance = unsafe { LOADER.create_instance(&info, None) }.unwrap();
        let adapter = HostAdapter {
            get_instance_proc_addr: LOADER.static_fn().get_instance_proc_addr,
            instance: instance.handle(),
            api_version: application.api_version,
            physical_device: unsafe { instance.enumerate_physical_devices() }.unwrap()[0],
            compute_queue: QUEUE,
        };
        let wanted =
            unsafe { Device::requirements(&adapter, &Default::default(), config) }.unwrap();
        let (create_info, transfer_queues) = (wanted.create_info(), wanted.transfer_queues());
        let vk =
            unsafe { instance.create_device(adapter.physical_device, create_info, None) }.unwrap();
        let lock = Arc::new(Lock::default());
        let host = HostDevice {
            adapter,
            device: vk.handle(),
            create_info,
            transfer_queues,
            queue_lock: Some(lock.clone()),
        };
        let device = unsafe { Device::adopt(&host, config) }.unwrap();
        let pool = unsafe { vk.create_command_pool(&Default::default(), None) }.unwrap();
        let timeline = Gate::new(&device);
        let mut families: Vec<_> =
            transfer_queues.iter().chain([&QUEUE]).map(|q| q.family).collect();
        families.sort_unstable();
        families.dedup();
        Self {
            families,
            sluice: Some((device, timeline)),
            vk,
            lock,
            instance,
            pool,
            submitted: 0.into(),
            buffers: Mutex::default(),
        }
    }

    pub fn device(&self) -> &Device {
        &self.sluice.as_ref().unwrap().0
    }

    /// A buffer that is exclusive to the host's family.
    pub fn buffer(&self, size: u64) -> Buffer {
        self.buffer_from(&vk::BufferCreateInfo::default().size(size).usage(ANY_USE))
    }

    pub fn buffer_from(&self, info: &vk::BufferCreateInfo) -> Buffer {
        let (raw, _) = self.allocate(info, vk::MemoryPropertyFlags::DEVICE_LOCAL);
        unsafe { self.device().wrap_buffer(raw, info, QUEUE.family) }.unwrap()
    }

    pub fn mapped(&self, info: &vk::BufferCreateInfo) -> (vk::Buffer, *mut u8) {
        let (raw, memory) = self.allocate(info, vk::MemoryPropertyFlags::HOST_COHERENT);
        let data = unsafe { self.vk.map_memory(memory, 0, info.size, Default::default()) };
        (raw, data.unwrap().cast())
    }

    fn allocate(
        &self,
        info: &vk::BufferCreateInfo,
        flags: vk::MemoryPropertyFlags,
    ) -> (vk::Buffer, vk::DeviceMemory) {
        unsafe {
            let raw = self.vk.create_buffer(info, None).unwrap();
            let needs = self.vk.get_buffer_memory_requirements(raw);
            let types = (0..).zip(&self.device().adapter().memory_types);
            let local = |(index, t): &(u32, &sluice::MemoryTypeInfo)| {
                needs.memory_type_bits >> index & 1 == 1 && t.flags.contains(flags)
            };
            let index = types.into_iter().find(local).unwrap().0;
            let wish = vk::MemoryAllocateInfo::default()
                .allocation_size(needs.size)
                .memory_type_index(index);
            let memory = self.vk.allocate_memory(&wish, None).unwrap();
            self.vk.bind_buffer_memory(raw, memory, 0).unwrap();
            self.buffers.lock().unwrap().push((raw, memory));
            (raw, memory)
        }
    }

    /// Records commands, submits them after the point that `record` gives, and gives their end.
    pub fn submit(&self, record: impl FnOnce(vk::CommandBuffer) -> Point) -> Point {
        self.submit_unflushed(|commands| {
            let after = record(commands);
            self.device().flush(after, LONG).unwrap();
            after
        })
    }

    /// The same, even if that point's signal has yet to be submitted.
    pub fn submit_unflushed(&self, record: impl FnOnce(vk::CommandBuffer) -> Point) -> Point {
        let info = vk::CommandBufferAllocateInfo::default()
            .command_pool(self.pool)
            .command_buffer_count(1);
        let commands = unsafe { self.vk.allocate_command_buffers(&info) }.unwrap();
        unsafe { self.vk.begin_command_buffer(commands[0], &Default::default()) }.unwrap();
        let after = record(commands[0]);
        unsafe { self.vk.end_command_buffer(commands[0]) }.unwrap();
        self.submit_recorded(after, |_| commands[0])
    }

    /// Submits the commands that `record` gives for the point that they will signal.
    pub fn submit_recorded(
        &self,
        after: Point,
        record: impl FnOnce(Point) -> vk::CommandBuffer,
    ) -> Point {
        let done =
            self.sluice.as_ref().unwrap().1.at(self.submitted.fetch_add(1, Ordering::Relaxed) + 1);
        let commands = [record(done)];
        let (semaphores, values) = ([after.raw(), done.raw()], [after.value(), done.value()]);
        let waits = usize::from(after != NOW);
        let mut timeline = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&values[..waits])
            .signal_semaphore_values(&values[1..]);
        let submit = vk::SubmitInfo::default()
            .wait_semaphores(&semaphores[..waits])
            .wait_dst_stage_mask(&[vk::PipelineStageFlags::ALL_COMMANDS][..waits])
            .command_buffers(&commands)
            .signal_semaphores(&semaphores[1..])
            .push_next(&mut timeline);
        self.lock.lock(QUEUE);
        unsafe {
            self.vk.queue_submit(
                self.vk.get_device_queue(QUEUE.family, QUEUE.index),
                &[submit],
                vk::Fence::null(),
            )
        }
        .unwrap();
        self.lock.unlock(QUEUE);
        done
    }

    pub fn record_copy(
        &self,
        commands: vk::CommandBuffer,
        from: (&Buffer, u64),
        to: (&Buffer, u64),
        size: u64,
    ) {
        let range = vk::BufferCopy { src_offset: from.1, dst_offset: to.1, size };
        unsafe { self.vk.cmd_copy_buffer(commands, from.0.raw(), to.0.raw(), &[range]) };
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return std::mem::forget(self.sluice.take());
        }
        let (device, timeline) = self.sluice.take().unwrap();
        device.wait(timeline.at(*self.submitted.get_mut()), LONG).unwrap();
        drop((device, timeline));
        unsafe {
            for (buffer, memory) in self.buffers.get_mut().unwrap().drain(..) {
                self.vk.destroy_buffer(buffer, None);
                self.vk.free_memory(memory, None);
            }
            self.vk.destroy_command_pool(self.pool, None);
            self.vk.destroy_device(None);
            self.instance.destroy_instance(None);
        }
    }
}
