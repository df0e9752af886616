#include "generator.hpp"

namespace {

// These mirror router.comp and experts.comp.
constexpr uint32_t element_size = 16;
constexpr uint32_t bytes_per_group = 256 * element_size;
constexpr VkDeviceSize choices_size = Model::choices * sizeof(int32_t);
struct RouterParameters {
    uint32_t multiplier, increment, experts, layer;
};
struct MixerParameters {
    uint32_t multiplier, increment, stride;
};

} // namespace

Generator::Generator(const Device &device, Queue &queue, const Model &model, uint64_t budget)
    : sluice(device.sluice), queue(queue), expert_size(model.layer_size / Model::experts),
      activations(device, expert_size, Memory::gpu), ids(device, choices_size, Memory::host),
      slots(device, choices_size, Memory::host), readback(device, expert_size, Memory::host),
      router(device, queue, router_spirv, 2, sizeof(RouterParameters)),
      mixer(device, queue, experts_spirv, 3, sizeof(MixerParameters)),
      banks(model.layers.size(), {sizeof(sluice_expert_bank)}) {
    std::vector<sluice_expert_tensor> tensors;
    tensors.reserve(model.layers.size());
    for (const sluice_weight &layer : model.layers) {
        tensors.push_back({layer.data, layer.size, Model::experts});
    }
    sluice_experts_desc desc{sizeof desc};
    desc.tensors = tensors.data();
    desc.tensor_count = tensors.size();
    desc.budget = budget;
    CHECK(sluice_experts_create(sluice, &desc, &experts));
    for (size_t layer = 0; layer < banks.size(); layer++) {
        CHECK(sluice_experts_get_bank(experts, layer, &banks[layer]));
    }

    const Frame frame = queue.begin();
    vkCmdFillBuffer(frame.commands, activations.handle, 0, expert_size, 0);
    queue.submit(frame);
}

Generator::~Generator() {
    queue.wait(queue.submitted());
    sluice_experts_destroy(experts);
}

void Generator::submit_layer(uint32_t layer) {
    const sluice_point routed = submit_router(layer);

    sluice_fetch_desc desc{sizeof desc};
    desc.layer = layer;
    desc.batch = 1;
    desc.experts_per_token = Model::choices;
    desc.ids = static_cast<const int32_t *>(ids.mapped);
    desc.slots = static_cast<int32_t *>(slots.mapped);
    sluice_fetch_result fetched{sizeof fetched};
    CHECK(sluice_experts_fetch(experts, &desc, &routed, &fetched));
    last_ready = fetched.ready;

    // With one queue, the copies must be in there before a wait blocks it.
    if (fetched.needs_flush != 0) {
        CHECK(sluice_flush(sluice, &fetched.ready, SLUICE_FOREVER));
    }
    const sluice_point done = submit_experts(layer, fetched.ready);
    CHECK(sluice_experts_release(experts, layer, &done));
}

sluice_point Generator::submit_router(uint32_t layer) {
    const Frame frame = queue.begin();
    const RouterParameters parameters{Model::multiplier, Model::increment, Model::experts, layer};
    router.record(frame, {{activations.handle, 0, expert_size}, {ids.handle, 0, choices_size}},
                  &parameters, 1);
    // A semaphore alone does not make the ids visible to the CPU.
    record_barrier(frame.commands);
    return queue.submit(frame);
}

sluice_point Generator::submit_experts(uint32_t layer, sluice_point ready) {
    const sluice_expert_bank &bank = banks[layer];
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a bank holds its VkBuffer as an integer.
    const auto weights = reinterpret_cast<VkBuffer>(bank.vk_buffer);
    const MixerParameters parameters{Model::multiplier, Model::increment,
                                     static_cast<uint32_t>(bank.stride / element_size)};
    const Frame frame = queue.begin();
    mixer.record(frame,
                 {{weights, 0, bank.size},
                  {slots.handle, 0, choices_size},
                  {activations.handle, 0, expert_size}},
                 &parameters, static_cast<uint32_t>(expert_size / bytes_per_group));
    return queue.submit(frame, ready);
}

std::vector<uint32_t> Generator::finish() {
    const Frame frame = queue.begin();
    const VkBufferCopy all{0, 0, expert_size};
    vkCmdCopyBuffer(frame.commands, activations.handle, readback.handle, 1, &all);
    record_barrier(frame.commands);
    queue.wait(queue.submit(frame).value);
    // A failed device signals its points too, and only this call tells the difference.
    CHECK(sluice_wait(sluice, &last_ready, SLUICE_FOREVER));
    const auto *words = static_cast<const uint32_t *>(readback.mapped);
    return {words, words + expert_size / sizeof(uint32_t)};
}

sluice_experts_stats Generator::stats() const {
    sluice_experts_stats stats{sizeof stats};
    CHECK(sluice_experts_get_stats(experts, &stats));
    return stats;
}
