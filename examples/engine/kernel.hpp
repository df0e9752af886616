// The compute shader that runs a layer, and the activations that it passes to the next.
#pragma once

#include "buffer.hpp"
#include "model.hpp"
#include "pipeline.hpp"

// layer.comp, compiled by the build.
extern const std::vector<uint32_t> layer_spirv;

class Kernel {
  public:
    Kernel(const Device &device, Queue &queue, const Model &model);
    Kernel(const Kernel &) = delete;

    void record(Frame frame, size_t layer, VkBuffer weights, VkDeviceSize offset);
    // The sum of the last activations of the passes since the previous call.
    std::vector<uint32_t> take_totals();

    // Scales the arithmetic for each weight.
    uint32_t rounds = 1;

  private:
    Queue &queue;
    const Model &model;
    const VkDeviceSize row_size;
    Buffer activations, totals, readback;
    // Last, so that its wait for the queue comes before the buffers are destroyed.
    Pipeline pipeline;
};
