// A Vulkan driver that wraps the lavapipe it is linked to, and makes llama.cpp's tests several
// times quicker there. It lies below every layer, and changes nothing in the order of the work.
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

// These are from the SPIR-V specification.
enum { HEADER_WORDS = 5, OP_LOOP_MERGE = 246, OP_LABEL = 248, UNROLL = 1, DONT_UNROLL = 2 };
enum { DEEPEST_LOOP = 64, NAP_NANOSECONDS = 200000 };

static PFN_vkGetDeviceProcAddr real_device_function;
static PFN_vkCreateShaderModule real_create_module;
static PFN_vkWaitForFences real_wait_for_fences;

// Fully unrolled, a matmul kernel takes many seconds to compile, and with no unrolling it is slow
// to run. So only the loops that lie directly in an ordinary loop lose their request for it.
static void unroll_less(uint32_t *code, size_t words) {
    struct {
        uint32_t end;
        bool ordinary;
    } loops[DEEPEST_LOOP];
    int depth = 0;
    for (size_t at = HEADER_WORDS; at < words; at += code[at] >> 16) {
        uint32_t op = code[at] & 0xffff;
        if (op == OP_LABEL && depth > 0 && loops[depth - 1].end == code[at + 1]) {
            depth--;
        } else if (op == OP_LOOP_MERGE && depth < DEEPEST_LOOP) {
            uint32_t *control = &code[at + 3];
            loops[depth].end = code[at + 1];
            loops[depth].ordinary = *control != UNROLL;
            if (*control == UNROLL && depth > 0 && loops[depth - 1].ordinary) {
                *control = DONT_UNROLL;
            }
            depth++;
        }
    }
}

static VkResult create_module(VkDevice device, const VkShaderModuleCreateInfo *info,
                              const VkAllocationCallbacks *allocator, VkShaderModule *module) {
    uint32_t *code = malloc(info->codeSize);
    if (!code) {
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    }
    memcpy(code, info->pCode, info->codeSize);
    unroll_less(code, info->codeSize / sizeof *code);
    VkShaderModuleCreateInfo changed = *info;
    changed.pCode = code;
    VkResult result = real_create_module(device, &changed, allocator, module);
    free(code);
    return result;
}

// ggml spins on this call, which would take a core from the work that it waits for.
static VkResult fence_status(VkDevice device, VkFence fence) {
    VkResult result = real_wait_for_fences(device, 1, &fence, VK_TRUE, NAP_NANOSECONDS);
    return result == VK_TIMEOUT ? VK_NOT_READY : result;
}

static PFN_vkVoidFunction device_function(VkDevice device, const char *name) {
    PFN_vkVoidFunction real = real_device_function(device, name);
    if (strcmp(name, "vkCreateShaderModule") == 0) {
        real_create_module = (PFN_vkCreateShaderModule)real;
        return (PFN_vkVoidFunction)create_module;
    }
    if (strcmp(name, "vkGetFenceStatus") == 0) {
        real_wait_for_fences = (PFN_vkWaitForFences)real_device_function(device, "vkWaitForFences");
        return (PFN_vkVoidFunction)fence_status;
    }
    return strcmp(name, "vkGetDeviceProcAddr") == 0 ? (PFN_vkVoidFunction)device_function : real;
}

// The loader finds the other entry points in lavapipe, as a dependency of this library.
PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
    PFN_vkGetInstanceProcAddr next = (PFN_vkGetInstanceProcAddr)dlsym(RTLD_NEXT, __func__);
    PFN_vkVoidFunction real = next(instance, name);
    if (real && strcmp(name, "vkGetDeviceProcAddr") == 0) {
        real_device_function = (PFN_vkGetDeviceProcAddr)real;
        return (PFN_vkVoidFunction)device_function;
    }
    return real;
}
