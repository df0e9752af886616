// An engine with its own Vulkan device, buffers and shaders, which streams its layers through
// Sluice, and then takes them as experts for Sluice to cache. device.cpp, streamer.cpp and
// generator.cpp hold the integration; docs/embedding.md and docs/experts.md walk through it.
#include "generator.hpp"
#include "options.hpp"
#include "passes.hpp"
#include <algorithm>
#include <chrono>

namespace {

void describe(const Device &device, const Options &options) {
    sluice_device_info info{sizeof info};
    CHECK(sluice_device_get_info(device.sluice, &info));
    std::printf("%s: compute on family %u, transfers on family %u (%s)\n", device.name.c_str(),
                info.compute_family, info.transfer_family, info.transfer_reason);
    std::printf("%u layers of %u MiB in %s memory, a budget of %u MiB, %s compute\n",
                options.layers, options.layer_mib, options.pinned ? "pinned" : "ordinary",
                options.budget_mib, options.balanced ? "balanced" : "light");
    if (options.streams && options.pinned && (info.features & SLUICE_FEATURE_UNIFIED_MEMORY)) {
        std::puts("Memory is unified, so Sluice lends pinned weights in place and sends nothing.");
    }
}

void verify(const char *label, const Outcome &outcome, const Model &model, uint32_t rounds) {
    if (outcome.totals != model.expected_totals(rounds, outcome.passes)) {
        die(std::string("the result ") + label + " differs from the CPU's");
    }
}

void stream_layers(const Device &device, Queue &queue, const Model &model, const Options &options) {
    Kernel kernel(device, queue, model);
    const Passes passes{device, queue, model, kernel, options.budget_mib * mib};

    // What needs the link comes first, while it is warm.
    const double link_gbps = passes.raw_link() / 1e9;
    const double transfer = passes.transfer_only(options.passes).seconds;
    if (options.balanced) {
        passes.tune_compute_to(transfer);
    }
    const Outcome streamed = passes.with_sluice(options.passes);
    const double compute = passes.compute_only(options.passes).seconds;
    const Outcome plain = passes.without_sluice(std::min(options.passes, 3U));
    verify("with Sluice", streamed, model, kernel.rounds);
    verify("without Sluice", plain, model, kernel.rounds);

    const double gigabytes = static_cast<double>(options.layers * model.layer_size) / 1e9;
    const double transfer_gbps = gigabytes / transfer;
    std::printf("\nMedian pass over %.3f GB\n", gigabytes);
    std::printf("  without Sluice %9.2f ms  (memcpy, copy and compute on one queue)\n",
                plain.seconds * 1e3);
    std::printf("  with Sluice    %9.2f ms  (%.2f times as fast)\n", streamed.seconds * 1e3,
                plain.seconds / streamed.seconds);
    std::printf("  transfer only  %9.2f ms  (%.2f GB/s)\n", transfer * 1e3, transfer_gbps);
    std::printf("  compute only   %9.2f ms  (rounds: %u)\n\n", compute * 1e3, kernel.rounds);
    std::printf("raw link                                   %6.2f GB/s\n", link_gbps);
    std::printf("transfer rate / raw link                   %6.2f\n", transfer_gbps / link_gbps);
    std::printf("slower of transfer and compute / streamed  %6.2f\n",
                std::max(transfer, compute) / streamed.seconds);
    std::puts("Every pass, with and without Sluice, matches the CPU.");
}

void generate(const Device &device, Queue &queue, const Model &model, const Options &options) {
    Generator generator(device, queue, model, options.budget_mib * mib);
    const auto start = std::chrono::steady_clock::now();
    for (uint32_t token = 0; token < options.tokens; token++) {
        for (uint32_t layer = 0; layer < options.layers; layer++) {
            generator.submit_layer(layer);
        }
    }
    const std::vector<uint32_t> activations = generator.finish();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (activations != model.expected_activations(options.tokens)) {
        die("the result of the experts differs from the CPU's");
    }

    const sluice_experts_stats stats = generator.stats();
    const auto percent = [](uint64_t part, uint64_t all) {
        return 100 * static_cast<double>(part) / static_cast<double>(all);
    };
    std::printf("\n%u tokens, each through %u of %u experts in every layer\n", options.tokens,
                Model::choices, Model::experts);
    std::printf("  cached         %9.1f %% of the experts\n",
                percent(stats.gpu_bytes, options.layers * model.layer_size));
    std::printf("  hit rate       %9.1f %%\n", percent(stats.hits, stats.hits + stats.misses));
    std::printf("  a token takes  %9.2f ms  (%.2f ms of it waiting for experts)\n",
                time.count() * 1e3 / options.tokens,
                static_cast<double>(stats.waited_ns) / 1e6 / options.tokens);
    std::puts("The result of the experts matches the CPU.");
}

} // namespace

int main(int argc, char **argv) {
    Options options(argc, argv);
    Device device;
    options.fill_in_sizes(device.runs_on_cpu);
    describe(device, options);

    Queue queue(device);
    const Model model(device.sluice, options.layers, options.layer_mib * mib, options.pinned);
    if (options.streams) {
        stream_layers(device, queue, model, options);
    }
    if (options.generates) {
        generate(device, queue, model, options);
    }
    return EXIT_SUCCESS;
}
