// Streams the model's layers through a buffer of the engine's.
#pragma once

#include "kernel.hpp"

class Streamer {
  public:
    Streamer(const Device &device, Queue &queue, const Model &model, uint64_t budget);
    Streamer(const Streamer &) = delete;
    ~Streamer();

    // Submits one layer without waiting for it to run. With no kernel, the weights only arrive.
    void submit_layer(size_t layer, Kernel *kernel);

  private:
    sluice_device *sluice;
    Queue &queue;
    Buffer ring;
    sluice_buffer *wrapped_ring = nullptr;
    sluice_stream *stream = nullptr;
    sluice_point last_ready{};
};
