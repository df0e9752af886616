// A compute shader that takes storage buffers and push constants.
#pragma once

#include "queue.hpp"
#include <vector>

class Pipeline {
  public:
    Pipeline(const Device &device, Queue &queue, const std::vector<uint32_t> &spirv,
             uint32_t binding_count, uint32_t constants_size);
    Pipeline(const Pipeline &) = delete;
    // Waits for the queue.
    ~Pipeline();

    // At most once in each frame.
    void record(Frame frame, const std::vector<VkDescriptorBufferInfo> &bindings,
                const void *constants, uint32_t groups);

  private:
    void create_pipeline(const std::vector<uint32_t> &spirv);
    void create_descriptor_sets();

    VkDevice device;
    Queue &queue;
    const uint32_t binding_count, constants_size;
    VkDescriptorSetLayout set_layout = VK_NULL_HANDLE;
    VkPipelineLayout layout = VK_NULL_HANDLE;
    VkPipeline pipeline = VK_NULL_HANDLE;
    VkDescriptorPool pool = VK_NULL_HANDLE;
    std::array<VkDescriptorSet, frame_count> sets{};
};
