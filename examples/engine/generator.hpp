// Passes tokens through the experts that the engine's router chooses, from Sluice's cache.
#pragma once

#include "buffer.hpp"
#include "model.hpp"
#include "pipeline.hpp"

// router.comp and experts.comp, compiled by the build.
extern const std::vector<uint32_t> router_spirv, experts_spirv;

class Generator {
  public:
    Generator(const Device &device, Queue &queue, const Model &model, uint64_t budget);
    Generator(const Generator &) = delete;
    ~Generator();

    // Submits one layer. Where transfers have a queue of their own, it does not wait for the
    // router.
    void submit_layer(uint32_t layer);
    // Waits for the layers so far, and gives their activations.
    std::vector<uint32_t> finish();
    sluice_experts_stats stats() const;

  private:
    sluice_point submit_router(uint32_t layer);
    sluice_point submit_experts(uint32_t layer, sluice_point ready);

    sluice_device *sluice;
    Queue &queue;
    const VkDeviceSize expert_size;
    // One layer runs after another, so all share `ids` and `slots`.
    Buffer activations, ids, slots, readback;
    Pipeline router, mixer;
    sluice_experts *experts = nullptr;
    std::vector<sluice_expert_bank> banks;
    sluice_point last_ready{};
};
