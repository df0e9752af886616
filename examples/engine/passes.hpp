// The kinds of pass over the model, and how they are timed.
#pragma once

#include "kernel.hpp"
#include <functional>

// The median time of a pass, and what the kernel made of all the passes.
struct Outcome {
    double seconds;
    uint32_t passes;
    std::vector<uint32_t> totals;
};

struct Passes {
    const Device &device;
    Queue &queue;
    const Model &model;
    Kernel &kernel;
    uint64_t budget;

    // Bytes per second of one plain copy from pinned memory, without Sluice.
    double raw_link() const;
    // Each of these times `count` passes.
    Outcome transfer_only(uint32_t count) const;
    Outcome compute_only(uint32_t count) const;
    Outcome with_sluice(uint32_t count) const;
    Outcome without_sluice(uint32_t count) const;
    // Sets the kernel's rounds so that computing a pass takes about this long.
    void tune_compute_to(double seconds) const;

  private:
    Outcome time(uint32_t count, const std::function<void(size_t)> &submit_layer) const;
};
