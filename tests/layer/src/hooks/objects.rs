//! Objects that the layer only counts and makes fail.

use ash::vk::{self, Handle};

use crate::device::DEVICES;
use crate::raw::{self, Allocator, status};

macro_rules! create {
    ($name:ident, $info:ident, $object:ident) => {
        pub unsafe extern "system" fn $name(
            handle: vk::Device,
            info: *const vk::$info<'_>,
            allocator: Allocator<'_>,
            out: *mut vk::$object,
        ) -> vk::Result {
            // SAFETY: valid usage.
            status(|| unsafe {
                let device = DEVICES.get(handle);
                device.scope.allocation_fault()?;
                out.write(device.below.$name(&*info, allocator.as_ref())?);
                device.note_created(*out);
                Ok(())
            })
        }
    };
}

macro_rules! create_pipelines {
    ($name:ident, $info:ident) => {
        pub unsafe extern "system" fn $name(
            handle: vk::Device,
            cache: vk::PipelineCache,
            count: u32,
            infos: *const vk::$info<'_>,
            allocator: Allocator<'_>,
            out: *mut vk::Pipeline,
        ) -> vk::Result {
            // SAFETY: valid usage.
            status(|| unsafe {
                let device = DEVICES.get(handle);
                out.write_bytes(0, count as usize);
                device.scope.allocation_fault()?;
                let below = device.below.fp_v1_0().$name;
                let result = below(handle, cache, count, infos, allocator, out);
                // Some may have been made even if the call failed.
                let made = raw::slice(out, count).iter().filter(|pipeline| !pipeline.is_null());
                made.for_each(|&pipeline| device.note_created(pipeline));
                result.result()
            })
        }
    };
}

macro_rules! destroy {
    ($name:ident, $object:ident) => {
        pub unsafe extern "system" fn $name(
            handle: vk::Device,
            object: vk::$object,
            allocator: Allocator<'_>,
        ) {
            // SAFETY: valid usage.
            unsafe {
                let device = DEVICES.get(handle);
                if device.note_destroyed(object) {
                    device.below.$name(object, allocator.as_ref());
                }
            }
        }
    };
}

create!(create_descriptor_pool, DescriptorPoolCreateInfo, DescriptorPool);
create!(create_descriptor_set_layout, DescriptorSetLayoutCreateInfo, DescriptorSetLayout);
create!(create_pipeline_layout, PipelineLayoutCreateInfo, PipelineLayout);
create!(create_shader_module, ShaderModuleCreateInfo, ShaderModule);
create!(create_pipeline_cache, PipelineCacheCreateInfo, PipelineCache);
create!(create_query_pool, QueryPoolCreateInfo, QueryPool);
create!(create_event, EventCreateInfo, Event);
create_pipelines!(create_compute_pipelines, ComputePipelineCreateInfo);
create_pipelines!(create_graphics_pipelines, GraphicsPipelineCreateInfo);

destroy!(destroy_descriptor_set_layout, DescriptorSetLayout);
destroy!(destroy_pipeline_layout, PipelineLayout);
destroy!(destroy_shader_module, ShaderModule);
destroy!(destroy_pipeline_cache, PipelineCache);
destroy!(destroy_query_pool, QueryPool);
destroy!(destroy_event, Event);
destroy!(destroy_pipeline, Pipeline);
