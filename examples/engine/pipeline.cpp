#include "pipeline.hpp"

Pipeline::Pipeline(const Device &device, Queue &queue, const std::vector<uint32_t> &spirv,
                   uint32_t binding_count, uint32_t constants_size)
    : device(device.handle), queue(queue), binding_count(binding_count),
      constants_size(constants_size) {
    create_pipeline(spirv);
    create_descriptor_sets();
}

Pipeline::~Pipeline() {
    queue.wait(queue.submitted());
    vkDestroyDescriptorPool(device, pool, nullptr);
    vkDestroyPipeline(device, pipeline, nullptr);
    vkDestroyPipelineLayout(device, layout, nullptr);
    vkDestroyDescriptorSetLayout(device, set_layout, nullptr);
}

void Pipeline::record(Frame frame, const std::vector<VkDescriptorBufferInfo> &bindings,
                      const void *constants, uint32_t groups) {
    std::vector<VkWriteDescriptorSet> writes(binding_count);
    for (uint32_t binding = 0; binding < binding_count; binding++) {
        VkWriteDescriptorSet &write = writes[binding];
        write = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, nullptr, sets[frame.index], binding};
        write.descriptorCount = 1;
        write.descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
        write.pBufferInfo = &bindings[binding];
    }
    vkUpdateDescriptorSets(device, binding_count, writes.data(), 0, nullptr);
    vkCmdBindPipeline(frame.commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdBindDescriptorSets(frame.commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1,
                            &sets[frame.index], 0, nullptr);
    vkCmdPushConstants(frame.commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, constants_size,
                       constants);
    vkCmdDispatch(frame.commands, groups, 1, 1);
}

void Pipeline::create_pipeline(const std::vector<uint32_t> &spirv) {
    std::vector<VkDescriptorSetLayoutBinding> bindings(binding_count);
    for (uint32_t i = 0; i < binding_count; i++) {
        bindings[i] = {i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
    }
    VkDescriptorSetLayoutCreateInfo set_info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO};
    set_info.bindingCount = binding_count;
    set_info.pBindings = bindings.data();
    CHECK(vkCreateDescriptorSetLayout(device, &set_info, nullptr, &set_layout));

    const VkPushConstantRange constants{VK_SHADER_STAGE_COMPUTE_BIT, 0, constants_size};
    VkPipelineLayoutCreateInfo layout_info{VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO};
    layout_info.setLayoutCount = 1;
    layout_info.pSetLayouts = &set_layout;
    layout_info.pushConstantRangeCount = 1;
    layout_info.pPushConstantRanges = &constants;
    CHECK(vkCreatePipelineLayout(device, &layout_info, nullptr, &layout));

    VkShaderModuleCreateInfo code{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO};
    code.codeSize = spirv.size() * sizeof(uint32_t);
    code.pCode = spirv.data();
    VkComputePipelineCreateInfo info{VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO};
    info.stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO;
    info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
    info.stage.pName = "main";
    info.layout = layout;
    CHECK(vkCreateShaderModule(device, &code, nullptr, &info.stage.module));
    CHECK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline));
    vkDestroyShaderModule(device, info.stage.module, nullptr);
}

void Pipeline::create_descriptor_sets() {
    const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, binding_count * frame_count};
    VkDescriptorPoolCreateInfo pool_info{VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO};
    pool_info.maxSets = frame_count;
    pool_info.poolSizeCount = 1;
    pool_info.pPoolSizes = &size;
    CHECK(vkCreateDescriptorPool(device, &pool_info, nullptr, &pool));

    const std::vector<VkDescriptorSetLayout> layouts(frame_count, set_layout);
    VkDescriptorSetAllocateInfo allocation{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO};
    allocation.descriptorPool = pool;
    allocation.descriptorSetCount = frame_count;
    allocation.pSetLayouts = layouts.data();
    CHECK(vkAllocateDescriptorSets(device, &allocation, sets.data()));
}
