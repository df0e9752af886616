// The command line.
#pragma once

#include <cstdint>

constexpr uint64_t mib = 1 << 20;

// A size of zero is left for `fill_in_sizes`.
struct Options {
    Options(int argc, char **argv);
    void fill_in_sizes(bool tiny);

    bool streams = true;
    bool generates = true;
    bool pinned = false;
    bool balanced = true;
    uint32_t layers = 0;
    uint32_t layer_mib = 0;
    uint32_t budget_mib = 0;
    uint32_t passes = 5;
    uint32_t tokens = 0;
};
