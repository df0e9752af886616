//! Records copies and dispatches into command buffers that are used again and again.

use std::sync::Arc;

use ash::vk;

use super::kernel::{BINDINGS, PUSH_CONSTANT_BYTES};
use super::{During, Gpu, Handover, Kernel};
use crate::error::Result;

const SETS_PER_POOL: usize = 8;
const LARGEST_UPDATE: usize = 1 << 16;

/// The command buffers of one queue family, for one thread.
pub(crate) struct CommandPool {
    gpu: Arc<Gpu>,
    raw: vk::CommandPool,
    family: u32,
    buffers: Vec<Reusable>,
    idle: Vec<usize>,
}

struct Reusable {
    commands: vk::CommandBuffer,
    descriptor_pools: Vec<vk::DescriptorPool>,
    sets_used: usize,
}

/// A command buffer that is being recorded.
pub(crate) struct Recorder<'a> {
    device: &'a ash::Device,
    family: u32,
    buffer: &'a mut Reusable,
}

impl CommandPool {
    /// The pool must be dropped before the device is closed, and after its work is done.
    pub fn new(gpu: &Arc<Gpu>, family: u32) -> Result<Self> {
        let _open = gpu.open()?;
        let flags = vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER
            | vk::CommandPoolCreateFlags::TRANSIENT;
        let info = vk::CommandPoolCreateInfo::default().flags(flags).queue_family_index(family);
        // SAFETY: the device is open and has a queue of this family.
        let raw =
            unsafe { gpu.device.create_command_pool(&info, None) }.during("vkCreateCommandPool")?;
        Ok(Self { gpu: gpu.clone(), raw, family, buffers: Vec::new(), idle: Vec::new() })
    }

    /// Gives the recorded command buffer, and the number by which to recycle it.
    pub fn record(
        &mut self,
        body: impl FnOnce(&mut Recorder<'_>) -> Result<()>,
    ) -> Result<(vk::CommandBuffer, usize)> {
        let number = self.idle.pop().map_or_else(|| self.grow(), Ok)?;
        let (device, buffer) = (&self.gpu.device, &mut self.buffers[number]);
        let begin = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        // SAFETY: an idle command buffer and its descriptor sets are in no queue.
        unsafe {
            let pools_used = std::mem::take(&mut buffer.sets_used).div_ceil(SETS_PER_POOL);
            for &pool in &buffer.descriptor_pools[..pools_used] {
                device
                    .reset_descriptor_pool(pool, Default::default())
                    .during("vkResetDescriptorPool")?;
            }
            device.begin_command_buffer(buffer.commands, &begin).during("vkBeginCommandBuffer")?;
        }
        body(&mut Recorder { device, family: self.family, buffer })?;
        // SAFETY: it was begun above.
        unsafe { device.end_command_buffer(buffer.commands) }.during("vkEndCommandBuffer")?;
        Ok((buffer.commands, number))
    }

    /// # Safety
    /// The GPU must be done with these command buffers.
    pub unsafe fn recycle(&mut self, numbers: impl Iterator<Item = usize>) {
        self.idle.extend(numbers);
    }

    fn grow(&mut self) -> Result<usize> {
        let info =
            vk::CommandBufferAllocateInfo::default().command_pool(self.raw).command_buffer_count(1);
        // SAFETY: `&mut self` keeps the pool to one thread.
        let made = unsafe { self.gpu.device.allocate_command_buffers(&info) };
        let commands = made.during("vkAllocateCommandBuffers")?[0];
        self.buffers.push(Reusable { commands, descriptor_pools: Vec::new(), sets_used: 0 });
        Ok(self.buffers.len() - 1)
    }
}

impl Drop for CommandPool {
    fn drop(&mut self) {
        let Ok(_open) = self.gpu.open() else { return };
        // SAFETY: the pool's owner drops it after its work is done.
        unsafe {
            for &pool in self.buffers.iter().flat_map(|buffer| &buffer.descriptor_pools) {
                self.gpu.device.destroy_descriptor_pool(pool, None);
            }
            self.gpu.device.destroy_command_pool(self.raw, None);
        }
    }
}

impl Recorder<'_> {
    pub fn raw(&self) -> vk::CommandBuffer {
        self.buffer.commands
    }

    /// # Safety
    /// The ranges must be inside their buffers and not empty, and the buffers must outlive the work.
    pub unsafe fn copy(&mut self, from: vk::Buffer, to: vk::Buffer, ranges: &[vk::BufferCopy]) {
        // SAFETY: the caller's contract.
        unsafe { self.device.cmd_copy_buffer(self.buffer.commands, from, to, ranges) };
    }

    /// Records this queue's half of a handover.
    ///
    /// # Safety
    /// The range must be inside its buffer, which must outlive the work.
    pub unsafe fn hand_over(&mut self, handover: Handover) {
        // SAFETY: the caller's contract, and the command buffer is recording.
        unsafe { handover.record(self.device, self.buffer.commands, self.family) };
    }

    /// Makes all earlier writes visible to the CPU, which a semaphore alone does not.
    pub fn publish_to_host(&mut self) {
        let to = (vk::PipelineStageFlags::HOST, vk::AccessFlags::HOST_READ);
        // SAFETY: every queue supports these stages.
        unsafe { self.barrier(vk::PipelineStageFlags::ALL_COMMANDS, to) };
    }

    /// Makes the dispatches that follow wait for those so far.
    ///
    /// # Safety
    /// The queue must compute.
    pub unsafe fn finish_shaders(&mut self) {
        let stage = vk::PipelineStageFlags::COMPUTE_SHADER;
        // SAFETY: the caller's contract.
        unsafe {
            self.barrier(
                stage,
                (stage, vk::AccessFlags::SHADER_READ | vk::AccessFlags::SHADER_WRITE),
            )
        };
    }

    /// Makes the dispatches that follow wait for those and the copies so far.
    ///
    /// # Safety
    /// The queue must compute.
    pub unsafe fn finish_shaders_and_copies(&mut self) {
        let stage = vk::PipelineStageFlags::COMPUTE_SHADER;
        let to = (stage, vk::AccessFlags::SHADER_READ | vk::AccessFlags::SHADER_WRITE);
        // SAFETY: the caller's contract.
        unsafe { self.barrier(stage | vk::PipelineStageFlags::TRANSFER, to) };
    }

    /// As [`Self::publish_to_host`], for the writes of shaders alone.
    ///
    /// # Safety
    /// The queue must compute.
    pub unsafe fn publish_shaders_to_host(&mut self) {
        let to = (vk::PipelineStageFlags::HOST, vk::AccessFlags::HOST_READ);
        // SAFETY: the caller's contract.
        unsafe { self.barrier(vk::PipelineStageFlags::COMPUTE_SHADER, to) };
    }

    /// Puts `words` at the start of a buffer, for the dispatches that follow.
    ///
    /// # Safety
    /// The queue must compute. The buffer must have room, be otherwise unused, and outlive the work.
    pub unsafe fn write_for_shaders(&mut self, buffer: vk::Buffer, words: &[u32]) {
        let to = (vk::PipelineStageFlags::COMPUTE_SHADER, vk::AccessFlags::SHADER_READ);
        // SAFETY: the caller's contract.
        unsafe {
            self.write(buffer, 0, words);
            self.barrier(vk::PipelineStageFlags::TRANSFER, to);
        }
    }

    /// # Safety
    /// `start` must be a multiple of 4. The buffer must have room from there, and outlive the work.
    pub unsafe fn write(&mut self, buffer: vk::Buffer, start: u64, words: &[u32]) {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        for (offset, part) in (start..).step_by(LARGEST_UPDATE).zip(bytes.chunks(LARGEST_UPDATE)) {
            // SAFETY: the caller's contract, and the part is within the command's limit.
            unsafe { self.device.cmd_update_buffer(self.buffer.commands, buffer, offset, part) };
        }
    }

    /// # Safety
    /// The queue must support the stages.
    unsafe fn barrier(
        &mut self,
        from: vk::PipelineStageFlags,
        to: (vk::PipelineStageFlags, vk::AccessFlags),
    ) {
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(vk::AccessFlags::MEMORY_WRITE)
            .dst_access_mask(to.1);
        let (commands, flags) = (self.buffer.commands, Default::default());
        // SAFETY: the caller's contract, and the command buffer is recording.
        unsafe {
            self.device.cmd_pipeline_barrier(commands, from, to.0, flags, &[barrier], &[], &[])
        };
    }

    /// # Safety
    /// The kernel must keep within the bindings, whose buffers must outlive the work.
    pub unsafe fn dispatch(
        &mut self,
        kernel: &Kernel,
        bindings: &[vk::DescriptorBufferInfo; BINDINGS as usize],
        push_constants: &[u32],
        workgroups: [u32; 2],
    ) -> Result<()> {
        let set = self.allocate_set(kernel)?;
        let write = |(index, binding)| {
            vk::WriteDescriptorSet::default()
                .dst_set(set)
                .dst_binding(index)
                .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
                .buffer_info(std::slice::from_ref(binding))
        };
        let writes: Vec<_> = (0..).zip(bindings).map(write).collect();
        let mut push: Vec<u8> =
            push_constants.iter().flat_map(|value| value.to_ne_bytes()).collect();
        push.resize(PUSH_CONSTANT_BYTES as usize, 0);
        let (device, commands, point) =
            (self.device, self.buffer.commands, vk::PipelineBindPoint::COMPUTE);
        // SAFETY: the set is new and has the kernel's layout; the rest is the caller's contract.
        unsafe {
            device.update_descriptor_sets(&writes, &[]);
            device.cmd_bind_pipeline(commands, point, kernel.pipeline);
            device.cmd_bind_descriptor_sets(commands, point, kernel.layout, 0, &[set], &[]);
            device.cmd_push_constants(
                commands,
                kernel.layout,
                vk::ShaderStageFlags::COMPUTE,
                0,
                &push,
            );
            device.cmd_dispatch(commands, workgroups[0], workgroups[1], 1);
        }
        Ok(())
    }

    fn allocate_set(&mut self, kernel: &Kernel) -> Result<vk::DescriptorSet> {
        let (pools, at) =
            (&mut self.buffer.descriptor_pools, self.buffer.sets_used / SETS_PER_POOL);
        if at == pools.len() {
            let sets = SETS_PER_POOL as u32;
            let sizes = [vk::DescriptorPoolSize {
                ty: vk::DescriptorType::STORAGE_BUFFER,
                descriptor_count: sets * BINDINGS,
            }];
            let info = vk::DescriptorPoolCreateInfo::default().max_sets(sets).pool_sizes(&sizes);
            // SAFETY: the device outlives its command pools.
            pools.push(
                unsafe { self.device.create_descriptor_pool(&info, None) }
                    .during("vkCreateDescriptorPool")?,
            );
        }
        self.buffer.sets_used += 1;
        let layouts = [kernel.set_layout];
        let info = vk::DescriptorSetAllocateInfo::default()
            .descriptor_pool(pools[at])
            .set_layouts(&layouts);
        // SAFETY: the pool belongs to this command buffer alone.
        Ok(unsafe { self.device.allocate_descriptor_sets(&info) }
            .during("vkAllocateDescriptorSets")?[0])
    }
}
