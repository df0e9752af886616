//! Recording and submitting.

use std::ops::Range;

use ash::vk;

use super::{Buffer, Rig, SIZE};

/// A compute shader that does nothing, an instruction a row.
const IDLE_SHADER: &[&[u32]] = &[
    &[0x0723_0203, 0x0001_0000, 0, 5, 0], // the header, with ids below 5
    &[0x0002_0011, 1],                    // OpCapability Shader
    &[0x0003_000e, 0, 1],                 // OpMemoryModel Logical GLSL450
    &[0x0005_000f, 5, 1, u32::from_le_bytes(*b"main"), 0], // OpEntryPoint GLCompute %1
    &[0x0006_0010, 1, 17, 1, 1, 1],       // OpExecutionMode %1 LocalSize
    &[0x0002_0013, 2],                    // %2 = OpTypeVoid
    &[0x0003_0021, 3, 2],                 // %3 = OpTypeFunction %2
    &[0x0005_0036, 2, 1, 0, 3],           // %1 = OpFunction
    &[0x0002_00f8, 4],                    // %4 = OpLabel
    &[0x0001_00fd],                       // OpReturn
    &[0x0001_0038],                       // OpFunctionEnd
];

#[derive(Clone)]
pub enum Step {
    Copy(Buffer, Buffer),
    Fill(Buffer, Range<u64>),
    /// With this range bound as a storage buffer.
    Dispatch(Buffer, Range<u64>),
    /// One half of an ownership transfer, from a family to a family.
    Barrier(Buffer, Range<u64>, [u32; 2]),
    Barrier2(Buffer, Range<u64>, [u32; 2]),
}

/// A recorded command buffer, and how to submit it.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    rig: &'a Rig,
    pub commands: vk::CommandBuffer,
    queue: vk::Queue,
    wait: Option<(vk::Semaphore, u64)>,
    stage: vk::PipelineStageFlags,
    signal: Option<(vk::Semaphore, u64)>,
}

impl Work<'_> {
    pub fn on(self, family: u32, index: u32) -> Self {
        Self { queue: self.rig.queue(family, index), ..self }
    }

    pub fn after(self, semaphore: vk::Semaphore, value: u64) -> Self {
        Self { wait: Some((semaphore, value)), ..self }
    }

    pub fn waiting_at(self, stage: vk::PipelineStageFlags) -> Self {
        Self { stage, ..self }
    }

    pub fn signalling(self, semaphore: vk::Semaphore, value: u64) -> Self {
        Self { signal: Some((semaphore, value)), ..self }
    }

    pub fn try_submit(self) -> Result<(), vk::Result> {
        let (waits, wait_values): (Vec<_>, Vec<_>) = self.wait.into_iter().unzip();
        let (signals, signal_values): (Vec<_>, Vec<_>) = self.signal.into_iter().unzip();
        let (stages, commands) = (vec![self.stage; waits.len()], [self.commands]);
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&wait_values)
            .signal_semaphore_values(&signal_values);
        let info = vk::SubmitInfo::default()
            .wait_semaphores(&waits)
            .wait_dst_stage_mask(&stages)
            .command_buffers(&commands)
            .signal_semaphores(&signals)
            .push_next(&mut values);
        // SAFETY: every handle is the rig's.
        unsafe { self.rig.device.queue_submit(self.queue, &[info], vk::Fence::null()) }
    }

    pub fn submit(self) {
        self.try_submit().unwrap();
    }

    pub fn submit2(self, fence: vk::Fence) {
        let describe = |(semaphore, value)| {
            let stage = vk::PipelineStageFlags2::ALL_COMMANDS;
            vk::SemaphoreSubmitInfo::default().semaphore(semaphore).value(value).stage_mask(stage)
        };
        let (wait, signal) = (self.wait.map(describe), self.signal.map(describe));
        let commands = [vk::CommandBufferSubmitInfo::default().command_buffer(self.commands)];
        let info = vk::SubmitInfo2::default()
            .wait_semaphore_infos(wait.as_slice())
            .command_buffer_infos(&commands)
            .signal_semaphore_infos(signal.as_slice());
        // SAFETY: every handle is the rig's.
        unsafe { self.rig.device.queue_submit2(self.queue, &[info], fence) }.unwrap();
    }

    pub fn run(self) {
        self.submit();
        self.rig.finish();
    }
}

impl Rig {
    pub fn record(&self, family: u32, steps: &[Step]) -> Work<'_> {
        self.try_record(family, steps).unwrap()
    }

    pub fn try_record(&self, family: u32, steps: &[Step]) -> Result<Work<'_>, vk::Result> {
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(family);
        // SAFETY: the infos are valid, and cleanups run on the idle device.
        let commands = unsafe {
            let pool = self.device.create_command_pool(&info, None)?;
            self.at_close(move |device| device.destroy_command_pool(pool, None));
            let info =
                vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
            let commands = self.device.allocate_command_buffers(&info)?[0];
            self.device.begin_command_buffer(commands, &Default::default())?;
            steps.iter().try_for_each(|step| self.record_step(commands, step.clone()))?;
            self.device.end_command_buffer(commands)?;
            commands
        };
        let (queue, stage) = (self.queue(family, 0), vk::PipelineStageFlags::ALL_COMMANDS);
        Ok(Work { rig: self, commands, queue, wait: None, stage, signal: None })
    }

    fn record_step(&self, commands: vk::CommandBuffer, step: Step) -> Result<(), vk::Result> {
        let device = &self.device;
        // SAFETY: the command buffer is recording, and the ranges are inside the buffers.
        unsafe {
            match step {
                Step::Copy(from, to) => device.cmd_copy_buffer(
                    commands,
                    from.raw,
                    to.raw,
                    &[vk::BufferCopy::default().size(SIZE)],
                ),
                Step::Fill(buffer, bytes) => device.cmd_fill_buffer(
                    commands,
                    buffer.raw,
                    bytes.start,
                    bytes.end - bytes.start,
                    !0,
                ),
                Step::Dispatch(buffer, bytes) => self.record_dispatch(commands, buffer, bytes)?,
                Step::Barrier(buffer, bytes, [from, to]) => {
                    let barrier = vk::BufferMemoryBarrier::default()
                        .buffer(buffer.raw)
                        .offset(bytes.start)
                        .size(bytes.end - bytes.start)
                        .src_queue_family_index(from)
                        .dst_queue_family_index(to);
                    let all = vk::PipelineStageFlags::ALL_COMMANDS;
                    device.cmd_pipeline_barrier(
                        commands,
                        all,
                        all,
                        Default::default(),
                        &[],
                        &[barrier],
                        &[],
                    );
                }
                Step::Barrier2(buffer, bytes, [from, to]) => {
                    let barriers = [vk::BufferMemoryBarrier2::default()
                        .buffer(buffer.raw)
                        .offset(bytes.start)
                        .size(bytes.end - bytes.start)
                        .src_queue_family_index(from)
                        .dst_queue_family_index(to)];
                    device.cmd_pipeline_barrier2(
                        commands,
                        &vk::DependencyInfo::default().buffer_memory_barriers(&barriers),
                    );
                }
            }
        }
        Ok(())
    }

    fn record_dispatch(
        &self,
        commands: vk::CommandBuffer,
        buffer: Buffer,
        bytes: Range<u64>,
    ) -> Result<(), vk::Result> {
        let (device, code) = (&self.device, IDLE_SHADER.concat());
        let (storage, compute) =
            (vk::DescriptorType::STORAGE_BUFFER, vk::ShaderStageFlags::COMPUTE);
        let bindings = [vk::DescriptorSetLayoutBinding::default()
            .descriptor_type(storage)
            .descriptor_count(1)
            .stage_flags(compute)];
        let sizes = [vk::DescriptorPoolSize { ty: storage, descriptor_count: 1 }];
        let range = [vk::DescriptorBufferInfo {
            buffer: buffer.raw,
            offset: bytes.start,
            range: bytes.end - bytes.start,
        }];
        // SAFETY: the infos are valid, and cleanups run on the idle device.
        unsafe {
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let set_layouts = [device.create_descriptor_set_layout(&info, None)?];
            self.at_close(move |device| device.destroy_descriptor_set_layout(set_layouts[0], None));
            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&set_layouts);
            let layout = device.create_pipeline_layout(&info, None)?;
            self.at_close(move |device| device.destroy_pipeline_layout(layout, None));
            let info = vk::ShaderModuleCreateInfo::default().code(&code);
            let module = device.create_shader_module(&info, None)?;
            self.at_close(move |device| device.destroy_shader_module(module, None));
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(compute)
                .module(module)
                .name(c"main");
            let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout);
            let pipeline = device
                .create_compute_pipelines(vk::PipelineCache::null(), &[info], None)
                .map_err(|(_, code)| code)?[0];
            self.at_close(move |device| device.destroy_pipeline(pipeline, None));
            let info = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
            let pool = device.create_descriptor_pool(&info, None)?;
            self.at_close(move |device| device.destroy_descriptor_pool(pool, None));
            let info = vk::DescriptorSetAllocateInfo::default()
                .descriptor_pool(pool)
                .set_layouts(&set_layouts);
            let sets = device.allocate_descriptor_sets(&info)?;
            let write = vk::WriteDescriptorSet::default()
                .dst_set(sets[0])
                .descriptor_type(storage)
                .buffer_info(&range);
            device.update_descriptor_sets(&[write], &[]);
            let point = vk::PipelineBindPoint::COMPUTE;
            device.cmd_bind_pipeline(commands, point, pipeline);
            device.cmd_bind_descriptor_sets(commands, point, layout, 0, &sets, &[]);
            device.cmd_dispatch(commands, 1, 1, 1);
        }
        Ok(())
    }
}
