// Made-up weights in host memory, and the result that they must give.
#pragma once

#include "check.hpp"
#include <memory>
#include <vector>

class Model {
  public:
    // A layer is a matrix of 32-bit words, with a column for each activation.
    static constexpr uint32_t rows = 16;
    // One round is `value * multiplier + increment`.
    static constexpr uint32_t multiplier = 747796405;
    static constexpr uint32_t increment = 2891336453;

    // Taken as experts, a layer is a matrix with a row for each, of which a token uses a few.
    static constexpr uint32_t experts = 64;
    static constexpr uint32_t choices = 4;

    Model(sluice_device *sluice, size_t layer_count, uint64_t layer_size, bool pinned);
    Model(const Model &) = delete;
    ~Model();

    // The sum of the last activations of `passes` passes, computed on the CPU.
    std::vector<uint32_t> expected_totals(uint32_t rounds, uint32_t passes) const;
    // The activations after that many tokens have gone through the experts, computed on the CPU.
    std::vector<uint32_t> expected_activations(uint32_t tokens) const;

    const uint64_t layer_size;
    const size_t columns;
    std::vector<sluice_weight> layers;

  private:
    std::vector<sluice_pinned *> pinned_memory;
    std::vector<std::unique_ptr<uint32_t[]>> ordinary_memory;
};
