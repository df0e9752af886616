#include "kernel.hpp"

namespace {

// These three mirror layer.comp.
constexpr uint32_t binding_count = 3;
constexpr uint32_t columns_per_group = 256 * 4;
struct Parameters {
    uint32_t rows, rounds, multiplier, increment, is_first, is_last;
};

} // namespace

Kernel::Kernel(const Device &device, Queue &queue, const Model &model)
    : device(device.handle), queue(queue), model(model), row_size(model.layer_size / Model::rows),
      activations(device, row_size, Memory::gpu), totals(device, row_size, Memory::gpu),
      readback(device, row_size, Memory::host) {
    create_pipeline();
    create_descriptor_sets();
    const Frame frame = queue.begin();
    vkCmdFillBuffer(frame.commands, totals.handle, 0, row_size, 0);
    queue.submit(frame);
}

Kernel::~Kernel() {
    queue.wait(queue.submitted());
    vkDestroyDescriptorPool(device, pool, nullptr);
    vkDestroyPipeline(device, pipeline, nullptr);
    vkDestroyPipelineLayout(device, layout, nullptr);
    vkDestroyDescriptorSetLayout(device, set_layout, nullptr);
}

void Kernel::record(Frame frame, size_t layer, VkBuffer weights, VkDeviceSize offset) {
    const VkDescriptorBufferInfo ranges[binding_count] = {{weights, offset, model.layer_size},
                                                          {activations.handle, 0, row_size},
                                                          {totals.handle, 0, row_size}};
    VkWriteDescriptorSet writes[binding_count];
    for (uint32_t binding = 0; binding < binding_count; binding++) {
        VkWriteDescriptorSet &write = writes[binding];
        write = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, nullptr, sets[frame.index], binding};
        write.descriptorCount = 1;
        write.descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
        write.pBufferInfo = &ranges[binding];
    }
    vkUpdateDescriptorSets(device, binding_count, writes, 0, nullptr);

    const bool is_first = layer == 0, is_last = layer + 1 == model.layers.size();
    const Parameters parameters{Model::rows,      rounds,   Model::multiplier,
                                Model::increment, is_first, is_last};
    vkCmdBindPipeline(frame.commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdBindDescriptorSets(frame.commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1,
                            &sets[frame.index], 0, nullptr);
    vkCmdPushConstants(frame.commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof parameters,
                       &parameters);
    vkCmdDispatch(frame.commands, static_cast<uint32_t>(model.columns / columns_per_group), 1, 1);
}

std::vector<uint32_t> Kernel::take_totals() {
    const Frame frame = queue.begin();
    const VkBufferCopy all{0, 0, row_size};
    vkCmdCopyBuffer(frame.commands, totals.handle, readback.handle, 1, &all);
    record_barrier(frame.commands);
    vkCmdFillBuffer(frame.commands, totals.handle, 0, row_size, 0);
    queue.wait(queue.submit(frame).value);
    const auto *words = static_cast<const uint32_t *>(readback.mapped);
    return {words, words + model.columns};
}

void Kernel::create_pipeline() {
    VkDescriptorSetLayoutBinding bindings[binding_count];
    for (uint32_t i = 0; i < binding_count; i++) {
        bindings[i] = {i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
    }
    VkDescriptorSetLayoutCreateInfo set_info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO};
    set_info.bindingCount = binding_count;
    set_info.pBindings = bindings;
    CHECK(vkCreateDescriptorSetLayout(device, &set_info, nullptr, &set_layout));

    const VkPushConstantRange constants{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(Parameters)};
    VkPipelineLayoutCreateInfo layout_info{VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO};
    layout_info.setLayoutCount = 1;
    layout_info.pSetLayouts = &set_layout;
    layout_info.pushConstantRangeCount = 1;
    layout_info.pPushConstantRanges = &constants;
    CHECK(vkCreatePipelineLayout(device, &layout_info, nullptr, &layout));

    VkShaderModuleCreateInfo code{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO};
    code.codeSize = layer_spirv.size() * sizeof(uint32_t);
    code.pCode = layer_spirv.data();
    VkComputePipelineCreateInfo info{VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO};
    info.stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO;
    info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
    info.stage.pName = "main";
    info.layout = layout;
    CHECK(vkCreateShaderModule(device, &code, nullptr, &info.stage.module));
    CHECK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline));
    vkDestroyShaderModule(device, info.stage.module, nullptr);
}

void Kernel::create_descriptor_sets() {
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
