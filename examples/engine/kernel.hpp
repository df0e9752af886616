// The compute shader that runs a layer, and the activations that it passes to the next.
#pragma once

#include "buffer.hpp"
#include "model.hpp"
#include "queue.hpp"

// layer.comp, compiled by the build.
extern const std::vector<uint32_t> layer_spirv;

class Kernel {
  public:
    Kernel(const Device &device, Queue &queue, const Model &model);
    Kernel(const Kernel &) = delete;
    ~Kernel();

    void record(Frame frame, size_t layer, VkBuffer weights, VkDeviceSize offset);
    // The sum of the last activations of the passes since the previous call.
    std::vector<uint32_t> take_totals();

    // Scales the arithmetic for each weight.
    uint32_t rounds = 1;

  private:
    void create_pipeline();
    void create_descriptor_sets();

    VkDevice device;
    Queue &queue;
    const Model &model;
    const VkDeviceSize row_size;
    Buffer activations, totals, readback;
    VkDescriptorSetLayout set_layout = VK_NULL_HANDLE;
    VkPipelineLayout layout = VK_NULL_HANDLE;
    VkPipeline pipeline = VK_NULL_HANDLE;
    VkDescriptorPool pool = VK_NULL_HANDLE;
    std::array<VkDescriptorSet, frame_count> sets{};
};
