// Every error ends the program.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <sluice.h>
#include <string>
#include <vulkan/vulkan.h>

[[noreturn]] inline void die(const std::string &message, int status = EXIT_FAILURE) {
    std::fflush(stdout);
    std::fprintf(stderr, "engine: %s\n", message.c_str());
    // Exit handlers would run while the driver's threads still do.
    std::_Exit(status);
}

inline void check(VkResult result, const char *call) {
    if (result != VK_SUCCESS) {
        die(std::string(call) + " gave VkResult " + std::to_string(result));
    }
}

inline void check(sluice_status status, const char *call) {
    if (status != SLUICE_OK) {
        die(std::string(call) + ": " + sluice_last_error());
    }
}

#define CHECK(call) check((call), #call)
