#include "passes.hpp"

#include "streamer.hpp"
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <thread>

namespace {

double now() {
    const auto time = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration<double>(time).count();
}

double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

} // namespace

double Passes::raw_link() const {
    const Buffer source(device, budget, Memory::host), target(device, budget, Memory::gpu);
    std::memset(source.mapped, 1, budget);
    const auto time_a_copy = [&] {
        const Frame frame = queue.begin();
        const VkBufferCopy all{0, 0, budget};
        vkCmdCopyBuffer(frame.commands, source.handle, target.handle, 1, &all);
        const double start = now();
        queue.wait(queue.submit(frame).value);
        return now() - start;
    };
    // An idle GPU's link is slower, and takes a while to wake.
    const double warm_at = now() + (device.runs_on_cpu ? 0 : 1.5);
    while (now() < warm_at) {
        time_a_copy();
    }
    std::vector<double> times(9);
    std::generate(times.begin(), times.end(), time_a_copy);
    return static_cast<double>(budget) / median(times);
}

Outcome Passes::transfer_only(uint32_t count) const {
    Streamer streamer(device, queue, model, budget);
    return time(count, [&](size_t layer) { streamer.submit_layer(layer, nullptr); });
}

// A budget's worth of filler stands in for the weights.
Outcome Passes::compute_only(uint32_t count) const {
    const Buffer filler(device, budget, Memory::gpu);
    const Frame fill = queue.begin();
    vkCmdFillBuffer(fill.commands, filler.handle, 0, budget, Model::increment);
    queue.submit(fill);
    const uint64_t slots = budget / model.layer_size;
    return time(count, [&](size_t layer) {
        const Frame frame = queue.begin();
        kernel.record(frame, layer, filler.handle, layer % slots * model.layer_size);
        queue.submit(frame);
    });
}

Outcome Passes::with_sluice(uint32_t count) const {
    Streamer streamer(device, queue, model, budget);
    return time(count, [&](size_t layer) { streamer.submit_layer(layer, &kernel); });
}

// Copy and compute take turns on one queue, while the CPU fills the other half of staging.
Outcome Passes::without_sluice(uint32_t count) const {
    const uint64_t size = model.layer_size;
    const Buffer staging(device, 2 * size, Memory::host), weights(device, size, Memory::gpu);
    uint64_t last_readers[2] = {};
    return time(count, [&](size_t layer) {
        const uint64_t half = queue.submitted() % 2;
        const VkBufferCopy range{half * size, 0, size};
        queue.wait(last_readers[half]);
        std::memcpy(static_cast<char *>(staging.mapped) + range.srcOffset, model.layers[layer].data,
                    size);
        const Frame frame = queue.begin();
        vkCmdCopyBuffer(frame.commands, staging.handle, weights.handle, 1, &range);
        record_barrier(frame.commands);
        kernel.record(frame, layer, weights.handle, 0);
        last_readers[half] = queue.submit(frame).value;
    });
}

void Passes::tune_compute_to(double seconds) const {
    // Lavapipe ends a shader's loops after 65,535 turns in all.
    const double most_rounds = device.runs_on_cpu ? 2048 : 1 << 20;
    for (int attempt = 0; attempt < 8; attempt++) {
        const double factor = seconds / compute_only(1).seconds;
        const double rounds = std::clamp(std::round(kernel.rounds * factor), 1.0, most_rounds);
        const bool settled = std::abs(rounds / kernel.rounds - 1) < 0.03;
        kernel.rounds = static_cast<uint32_t>(rounds);
        if (settled) {
            return;
        }
    }
}

// Runs passes back to back, and times from the end of one to the end of the next. So there is no
// pause in which a prefetch could get ahead unseen. The first pass only warms up.
Outcome Passes::time(uint32_t count, const std::function<void(size_t)> &submit_layer) const {
    const uint32_t passes = count + 1;
    const uint64_t start = queue.submitted(), layers = model.layers.size();
    std::vector<double> times;
    // The submitting thread is ahead of the GPU, so another one watches the passes end.
    std::thread watcher([&] {
        queue.wait(start + layers);
        double previous_end = now();
        for (uint32_t pass = 2; pass <= passes; pass++) {
            queue.wait(start + pass * layers);
            const double end = now();
            times.push_back(end - previous_end);
            previous_end = end;
        }
    });
    for (uint64_t step = 0; step < passes * layers; step++) {
        submit_layer(step % layers);
    }
    watcher.join();
    return {median(times), passes, kernel.take_totals()};
}
