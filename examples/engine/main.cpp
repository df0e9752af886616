// An engine with its own Vulkan device, buffers and shader, which streams its layers through
// Sluice. device.cpp and streamer.cpp hold the integration; docs/embedding.md walks through it.
#include "options.hpp"
#include "passes.hpp"
#include <algorithm>

namespace {

void describe(const Device &device, const Options &options) {
    sluice_device_info info{sizeof info};
    CHECK(sluice_device_get_info(device.sluice, &info));
    std::printf("%s: compute on family %u, transfers on family %u (%s)\n", device.name.c_str(),
                info.compute_family, info.transfer_family, info.transfer_reason);
    std::printf("%u layers of %u MiB in %s memory, a budget of %u MiB, %s compute\n",
                options.layers, options.layer_mib, options.pinned ? "pinned" : "ordinary",
                options.budget_mib, options.balanced ? "balanced" : "light");
    if (options.pinned && (info.features & SLUICE_FEATURE_UNIFIED_MEMORY)) {
        std::puts("Memory is unified, so Sluice lends pinned weights in place and sends nothing.");
    }
}

void verify(const char *label, const Outcome &outcome, const Model &model, uint32_t rounds) {
    if (outcome.totals != model.expected_totals(rounds, outcome.passes)) {
        die(std::string("the result ") + label + " differs from the CPU's");
    }
}

} // namespace

int main(int argc, char **argv) {
    Options options(argc, argv);
    Device device;
    options.fill_in_sizes(device.runs_on_cpu);
    describe(device, options);

    Queue queue(device);
    const Model model(device.sluice, options.layers, options.layer_mib * mib, options.pinned);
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
    return EXIT_SUCCESS;
}
