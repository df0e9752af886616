//! Compute pipelines, compiled on first use and kept for the device's life.

use std::collections::HashMap;

use ash::vk;
use parking_lot::Mutex;

use super::During;
use super::float_controls::FloatControls;
use crate::error::Result;

/// Every kernel has this many storage buffers, and push constants within Vulkan's least limit.
pub(super) const BINDINGS: u32 = 5;
pub(super) const PUSH_CONSTANT_BYTES: u32 = 128;

/// A shader with its specialisation constants, numbered from zero.
#[derive(Clone)]
pub(crate) struct KernelSource {
    pub name: &'static str,
    pub spirv: &'static [u8],
    pub constants: Vec<u32>,
    /// Full subgroups of exactly this size, which cooperative matrices need.
    pub subgroup_size: Option<u32>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Kernel {
    pub(super) pipeline: vk::Pipeline,
    pub(super) layout: vk::PipelineLayout,
    pub(super) set_layout: vk::DescriptorSetLayout,
}

#[derive(Default)]
pub(super) struct Kernels(Mutex<Compiled>);

#[derive(Default)]
struct Compiled {
    layout: vk::PipelineLayout,
    set_layout: vk::DescriptorSetLayout,
    pipelines: HashMap<(&'static str, Vec<u32>), vk::Pipeline>,
}

impl Kernels {
    /// # Safety
    /// Nothing may use the kernels any more.
    pub unsafe fn destroy_all(&self, device: &ash::Device) {
        let compiled = std::mem::take(&mut *self.0.lock());
        // SAFETY: the caller's contract. Destroying a null handle does nothing.
        unsafe {
            compiled.pipelines.into_values().for_each(|p| device.destroy_pipeline(p, None));
            device.destroy_pipeline_layout(compiled.layout, None);
            device.destroy_descriptor_set_layout(compiled.set_layout, None);
        }
    }

    /// # Safety
    /// The device must be open.
    pub unsafe fn get(
        &self,
        device: &ash::Device,
        floats: FloatControls,
        source: &KernelSource,
    ) -> Result<Kernel> {
        let mut compiled = self.0.lock();
        compiled.make_layouts(device)?;
        let key = (source.name, source.constants.clone());
        let pipeline = match compiled.pipelines.get(&key) {
            Some(&pipeline) => pipeline,
            None => {
                let pipeline = compile(device, floats, compiled.layout, source)?;
                *compiled.pipelines.entry(key).or_insert(pipeline)
            }
        };
        Ok(Kernel { pipeline, layout: compiled.layout, set_layout: compiled.set_layout })
    }
}

impl Compiled {
    fn make_layouts(&mut self, device: &ash::Device) -> Result<()> {
        let compute = vk::ShaderStageFlags::COMPUTE;
        if self.set_layout == vk::DescriptorSetLayout::null() {
            let binding = |index| {
                vk::DescriptorSetLayoutBinding::default()
                    .binding(index)
                    .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
                    .descriptor_count(1)
                    .stage_flags(compute)
            };
            let bindings: Vec<_> = (0..BINDINGS).map(binding).collect();
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            // SAFETY: the device is open.
            self.set_layout = unsafe { device.create_descriptor_set_layout(&info, None) }
                .during("vkCreateDescriptorSetLayout")?;
        }
        if self.layout == vk::PipelineLayout::null() {
            let push =
                [vk::PushConstantRange::default().stage_flags(compute).size(PUSH_CONSTANT_BYTES)];
            let sets = [self.set_layout];
            let info = vk::PipelineLayoutCreateInfo::default()
                .set_layouts(&sets)
                .push_constant_ranges(&push);
            // SAFETY: the device is open.
            self.layout = unsafe { device.create_pipeline_layout(&info, None) }
                .during("vkCreatePipelineLayout")?;
        }
        Ok(())
    }
}

fn compile(
    device: &ash::Device,
    floats: FloatControls,
    layout: vk::PipelineLayout,
    source: &KernelSource,
) -> Result<vk::Pipeline> {
    let mut code: Vec<u32> =
        source.spirv.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    floats.request_in(&mut code);
    let module_info = vk::ShaderModuleCreateInfo::default().code(&code);
    // SAFETY: the code is one of our shaders, chosen for features that the device has enabled.
    let module = unsafe { device.create_shader_module(&module_info, None) }
        .during("vkCreateShaderModule")?;

    let entry = |id| vk::SpecializationMapEntry { constant_id: id, offset: 4 * id, size: 4 };
    let entries: Vec<_> = (0..source.constants.len() as u32).map(entry).collect();
    let data: Vec<u8> = source.constants.iter().flat_map(|value| value.to_ne_bytes()).collect();
    let constants = vk::SpecializationInfo::default().map_entries(&entries).data(&data);
    let mut subgroup = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
    let mut stage = vk::PipelineShaderStageCreateInfo::default()
        .stage(vk::ShaderStageFlags::COMPUTE)
        .module(module)
        .name(c"main")
        .specialization_info(&constants);
    if let Some(size) = source.subgroup_size {
        subgroup.required_subgroup_size = size;
        stage = stage
            .flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS)
            .push_next(&mut subgroup);
    }
    let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout);
    // SAFETY: the module and layout are alive, and a pipeline does not need its module afterwards.
    let pipelines = unsafe {
        let pipelines = device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
        device.destroy_shader_module(module, None);
        pipelines
    };
    pipelines.map(|made| made[0]).map_err(|(_, code)| code).during("vkCreateComputePipelines")
}
