#include "model.hpp"

#include <algorithm>
#include <thread>

namespace {

// Calls `work(begin, end)` on a share of the range on each CPU.
template <typename Work> void in_parallel(size_t count, const Work &work) {
    const size_t shares = std::clamp(std::thread::hardware_concurrency(), 1U, 16U);
    std::vector<std::thread> threads(shares);
    for (size_t i = 0; i < shares; i++) {
        threads[i] = std::thread(work, count * i / shares, count * (i + 1) / shares);
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
}

uint32_t word_at(uint64_t position) {
    const uint64_t spread = (position + 1) * 0x9e3779b97f4a7c15;
    return static_cast<uint32_t>((spread ^ spread >> 32) * 0xd6e8feb86659fd93 >> 32);
}

// This mirrors router.comp.
uint32_t route(uint32_t activation, uint32_t choice, uint32_t layer) {
    const uint32_t draw = (activation + choice * Model::increment) * Model::multiplier >> 16;
    const uint32_t square = draw * draw >> 16;
    return (((square * square >> 16) * Model::experts >> 16) + layer) % Model::experts;
}

} // namespace

Model::Model(sluice_device *sluice, size_t layer_count, uint64_t layer_size, bool pinned)
    : layer_size(layer_size), columns(layer_size / sizeof(uint32_t) / rows) {
    const size_t words = rows * columns;
    std::vector<uint32_t *> starts(layer_count);
    for (uint32_t *&start : starts) {
        if (pinned) {
            void *data = nullptr;
            CHECK(sluice_pinned_create(sluice, layer_size, &data, &pinned_memory.emplace_back()));
            start = static_cast<uint32_t *>(data);
        } else {
            start = ordinary_memory.emplace_back(new uint32_t[words]).get();
        }
        layers.push_back({start, layer_size});
    }
    in_parallel(layer_count, [&](size_t begin, size_t end) {
        for (size_t layer = begin; layer < end; layer++) {
            for (size_t i = 0; i < words; i++) {
                starts[layer][i] = word_at(layer * words + i);
            }
        }
    });
}

Model::~Model() {
    std::for_each(pinned_memory.begin(), pinned_memory.end(), sluice_pinned_destroy);
}

std::vector<uint32_t> Model::expected_totals(uint32_t rounds, uint32_t passes) const {
    // Any number of rounds is one multiply and one add, so the check is cheap for any load.
    uint32_t scale = 1, shift = 0;
    for (uint32_t round = 0; round < rounds; round++) {
        scale *= multiplier;
        shift = shift * multiplier + increment;
    }
    std::vector<uint32_t> values(columns);
    in_parallel(columns, [&](size_t begin, size_t end) {
        for (const sluice_weight &layer : layers) {
            for (uint32_t row = 0; row < rows; row++) {
                const uint32_t *words = static_cast<const uint32_t *>(layer.data) + row * columns;
                for (size_t i = begin; i < end; i++) {
                    values[i] = (values[i] ^ values[i] >> 15 ^ words[i]) * scale + shift;
                }
            }
        }
    });
    for (uint32_t &value : values) {
        value *= passes;
    }
    return values;
}

std::vector<uint32_t> Model::expected_activations(uint32_t tokens) const {
    const size_t width = layer_size / sizeof(uint32_t) / experts;
    std::vector<uint32_t> values(width);
    const auto absorb = [](uint32_t value, uint32_t word) {
        return (value ^ value >> 15 ^ word) * multiplier + increment;
    };
    in_parallel(width, [&](size_t begin, size_t end) {
        // The router looks only at the first activation, which each thread follows by itself.
        uint32_t first = 0;
        for (size_t step = 0; step < tokens * layers.size(); step++) {
            const auto layer = static_cast<uint32_t>(step % layers.size());
            const uint32_t input = first;
            for (uint32_t choice = 0; choice < choices; choice++) {
                const uint32_t *words = static_cast<const uint32_t *>(layers[layer].data) +
                                        route(input, choice, layer) * width;
                first = absorb(first, words[0]);
                for (size_t i = begin; i < end; i++) {
                    values[i] = absorb(values[i], words[i]);
                }
            }
        }
    });
    return values;
}
