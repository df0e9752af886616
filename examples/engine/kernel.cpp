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
    : queue(queue), model(model), row_size(model.layer_size / Model::rows),
      activations(device, row_size, Memory::gpu), totals(device, row_size, Memory::gpu),
      readback(device, row_size, Memory::host),
      pipeline(device, queue, layer_spirv, binding_count, sizeof(Parameters)) {
    const Frame frame = queue.begin();
    vkCmdFillBuffer(frame.commands, totals.handle, 0, row_size, 0);
    queue.submit(frame);
}

void Kernel::record(Frame frame, size_t layer, VkBuffer weights, VkDeviceSize offset) {
    const bool is_first = layer == 0, is_last = layer + 1 == model.layers.size();
    const Parameters parameters{Model::rows,      rounds,   Model::multiplier,
                                Model::increment, is_first, is_last};
    pipeline.record(frame,
                    {{weights, offset, model.layer_size},
                     {activations.handle, 0, row_size},
                     {totals.handle, 0, row_size}},
                    &parameters, static_cast<uint32_t>(model.columns / columns_per_group));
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
