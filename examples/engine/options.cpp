#include "options.hpp"

#include "check.hpp"
#include <charconv>

namespace {

constexpr int exit_usage = 2;
constexpr const char *usage = R"(Usage: engine [OPTION VALUE]...

  --mode all|stream|experts  Stream whole layers, or cache the experts that a router picks (all)
  --source ordinary|pinned   Where the weights are (ordinary)
  --compute balanced|light   As long as the transfer, or next to nothing (balanced)
  --layers N                 (64; on a CPU driver, 8)
  --layer-mib N              Each layer's size (64; on a CPU driver, 1)
  --budget-mib N             GPU memory for weights (8 layers; on a CPU driver, 3)
  --passes N                 Timed passes of each kind (5, and at most 3 without Sluice)
  --tokens N                 Tokens to pass through the experts (100; on a CPU driver, 6))";

uint32_t number(const std::string &name, const std::string &text, uint32_t most) {
    uint32_t value = 0;
    const char *end = text.data() + text.size();
    if (std::from_chars(text.data(), end, value).ptr != end || value < 1 || value > most) {
        die(name + " takes 1 to " + std::to_string(most) + ", not '" + text + "'", exit_usage);
    }
    return value;
}

} // namespace

Options::Options(int argc, char **argv) {
    for (int i = 1; i < argc; i += 2) {
        const std::string name = argv[i], value = i + 1 < argc ? argv[i + 1] : "";
        if (name == "--mode" && (value == "all" || value == "stream" || value == "experts")) {
            streams = value != "experts";
            generates = value != "stream";
        } else if (name == "--source" && (value == "ordinary" || value == "pinned")) {
            pinned = value == "pinned";
        } else if (name == "--compute" && (value == "balanced" || value == "light")) {
            balanced = value == "balanced";
        } else if (name == "--layers") {
            layers = number(name, value, 1024);
        } else if (name == "--layer-mib") {
            // The most that every device can bind as one storage buffer.
            layer_mib = number(name, value, 128);
        } else if (name == "--budget-mib") {
            // The ring is one allocation, and every device allows this much.
            budget_mib = number(name, value, 1024);
        } else if (name == "--passes") {
            passes = number(name, value, 1000);
        } else if (name == "--tokens") {
            tokens = number(name, value, 100000);
        } else if (name == "--help") {
            std::puts(usage);
            std::exit(EXIT_SUCCESS);
        } else {
            die("cannot understand " + name + " or its value; see --help", exit_usage);
        }
    }
}

void Options::fill_in_sizes(bool tiny) {
    if (layers == 0) {
        layers = tiny ? 8 : 64;
    }
    if (layer_mib == 0) {
        layer_mib = tiny ? 1 : 64;
    }
    if (budget_mib == 0) {
        budget_mib = layer_mib * (tiny ? 3 : 8);
    }
    if (tokens == 0) {
        tokens = tiny ? 6 : 100;
    }
    if (budget_mib < layer_mib) {
        die("the budget is smaller than one layer", exit_usage);
    }
}
