#include "streamer.hpp"

Streamer::Streamer(const Device &device, Queue &queue, const Model &model, uint64_t budget)
    : sluice(device.sluice), queue(queue), ring(device, budget, Memory::gpu) {
    CHECK(sluice_buffer_wrap(sluice, reinterpret_cast<uint64_t>(ring.handle), &ring.create_info,
                             device.compute_queue.family, &wrapped_ring));
    sluice_stream_desc desc{sizeof desc};
    desc.weights = model.layers.data();
    desc.weight_count = model.layers.size();
    // The ring is the whole budget, so every layer is sent on every pass.
    desc.budget = budget;
    desc.ring_buffers = &wrapped_ring;
    desc.ring_buffer_count = 1;
    CHECK(sluice_stream_create(sluice, &desc, &stream));
}

Streamer::~Streamer() {
    queue.wait(queue.submitted());
    // A failed device signals its points too, and only this call tells the difference.
    CHECK(sluice_wait(sluice, &last_ready, SLUICE_FOREVER));
    sluice_stream_destroy(stream);
    sluice_buffer_destroy(wrapped_ring);
}

void Streamer::submit_layer(size_t layer, Kernel *kernel) {
    sluice_slot slot{sizeof slot};
    CHECK(sluice_stream_acquire(stream, layer, &slot));
    last_ready = slot.ready;

    const Frame frame = queue.begin();
    CHECK(sluice_cmd_acquire(frame.commands, slot.buffer, slot.offset, slot.size));
    if (kernel != nullptr) {
        // Not always the ring: with unified memory, pinned weights are read where they are.
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a slot holds its VkBuffer as an integer.
        kernel->record(frame, layer, reinterpret_cast<VkBuffer>(slot.vk_buffer), slot.offset);
    }

    // The upload may need this very queue, so it must be in there before a wait blocks it.
    // Sluice takes the queue's lock to submit, so this comes before the engine takes it.
    CHECK(sluice_flush(sluice, &slot.ready, SLUICE_FOREVER));
    const sluice_point done = queue.submit(frame, slot.ready);
    CHECK(sluice_stream_release(stream, layer, &done));
}
