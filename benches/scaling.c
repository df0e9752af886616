// How CPU time grows with the number of calls. `./dev bench scaling` runs it.
#include "../c-tests/fixtures.h"
#include <time.h>
#include <vulkan/vulkan.h>

enum { ROUNDS = 5, SIZE = 64, MOST_CALLS = 10000 };

// Makes `count` calls of some kind on a new device, and waits for their work.
typedef void (*workload)(sluice_device *device, size_t count);

static uint8_t source[2 * MOST_CALLS * SIZE];

static VkDevice vulkan_of(const sluice_device *device) {
    sluice_vulkan_info info = {.struct_size = sizeof info};
    OK(sluice_device_get_vulkan(device, &info));
    return info.device;
}

static VkSemaphore new_timeline(VkDevice device) {
    const VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                            .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    const VkSemaphoreCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                        .pNext = &type};
    VkSemaphore timeline = VK_NULL_HANDLE;
    CHECK(vkCreateSemaphore(device, &info, NULL, &timeline) == VK_SUCCESS);
    return timeline;
}

static void raise_to(VkDevice device, VkSemaphore timeline, uint64_t value) {
    const VkSemaphoreSignalInfo info = {
        .sType = VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, .semaphore = timeline, .value = value};
    CHECK(vkSignalSemaphore(device, &info) == VK_SUCCESS);
}

// Upload `i` waits for the value `1 + i * step`. The host reaches each value in turn.
static void waiting_uploads(sluice_device *device, size_t count, uint64_t step) {
    static sluice_point done[MOST_CALLS];
    VkDevice vulkan = vulkan_of(device);
    VkSemaphore timeline = new_timeline(vulkan);
    sluice_buffer *buffer = new_buffer(device, count * SIZE);
    for (size_t i = 0; i < count; i++) {
        const sluice_point after = {(uint64_t)timeline, 1 + i * step};
        OK(sluice_upload(buffer, i * SIZE, source, SIZE, &after, &done[i]));
    }
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || step > 0) {
            raise_to(vulkan, timeline, 1 + i * step);
        }
        finish(device, done[i]);
    }
    sluice_buffer_destroy(buffer);
    vkDestroySemaphore(vulkan, timeline, NULL);
}

static void uploads_after_one_point(sluice_device *device, size_t count) {
    waiting_uploads(device, count, 0);
}

static void uploads_after_rising_points(sluice_device *device, size_t count) {
    waiting_uploads(device, count, 1);
}

// Passes over three tensors, with every second expert chosen and room for two thirds of those.
static void expert_matmuls(sluice_device *device, size_t count) {
    enum { TENSORS = 3, CALLS = 4 * TENSORS };
    static int32_t ids[MOST_CALLS];
    const sluice_expert_tensor tensor = {source, count * SIZE, count};
    const sluice_expert_tensor tensors[TENSORS] = {tensor, tensor, tensor};
    const sluice_experts_desc desc = {.struct_size = sizeof desc,
                                      .tensors = tensors,
                                      .tensor_count = TENSORS,
                                      .budget = count * SIZE};
    sluice_expert_matmul_desc op = {.struct_size = sizeof op,
                                    .weight_type = SLUICE_TYPE_F32,
                                    .experts_per_token = 1,
                                    .rows = 1,
                                    .columns = SIZE / sizeof(float),
                                    .batch = count / 2,
                                    .ids = ids,
                                    .x = new_buffer(device, count * SIZE),
                                    .y = new_buffer(device, count * sizeof(float))};
    OK(sluice_experts_create(device, &desc, &op.experts));
    for (size_t i = 0; i < op.batch; i++) {
        ids[i] = (int32_t)(2 * i);
    }
    sluice_point done = {0};
    for (size_t call = 0; call < CALLS; call++) {
        op.tensor_index = call % TENSORS;
        OK(sluice_expert_matmul(device, &op, &done, &done));
    }
    finish(device, done);
    sluice_experts_destroy(op.experts);
    sluice_buffer_destroy(op.x);
    sluice_buffer_destroy(op.y);
}

// One call for each of `count` tensors, with room for an eighth of the experts in use.
static void expert_tensors(sluice_device *device, size_t count) {
    static sluice_expert_tensor tensors[MOST_CALLS];
    for (size_t i = 0; i < count; i++) {
        tensors[i] = (sluice_expert_tensor){source, (uint64_t)8 * SIZE, 8};
    }
    const sluice_experts_desc desc = {.struct_size = sizeof desc,
                                      .tensors = tensors,
                                      .tensor_count = count,
                                      .budget = count * SIZE / 2};
    const int32_t ids[] = {0, 2, 4, 6};
    sluice_expert_matmul_desc op = {.struct_size = sizeof op,
                                    .weight_type = SLUICE_TYPE_F32,
                                    .experts_per_token = COUNT(ids),
                                    .rows = 1,
                                    .columns = SIZE / sizeof(float),
                                    .batch = 1,
                                    .ids = ids,
                                    .x = new_buffer(device, SIZE),
                                    .y = new_buffer(device, SIZE)};
    OK(sluice_experts_create(device, &desc, &op.experts));
    sluice_point done = {0};
    for (op.tensor_index = 0; op.tensor_index < count; op.tensor_index++) {
        OK(sluice_expert_matmul(device, &op, &done, &done));
    }
    finish(device, done);
    sluice_experts_destroy(op.experts);
    sluice_buffer_destroy(op.x);
    sluice_buffer_destroy(op.y);
}

// Fetches that are all called and released before the first one's ids are there.
static void waiting_fetches(sluice_device *device, size_t count) {
    VkDevice vulkan = vulkan_of(device);
    VkSemaphore timeline = new_timeline(vulkan);
    const sluice_point routed = {(uint64_t)timeline, 1};
    sluice_experts *experts = experts_of(device, source, (uint64_t)8 * SIZE, 8);
    int32_t id = 3, slot;
    const sluice_fetch_desc desc = {
        .struct_size = sizeof desc, .batch = 1, .experts_per_token = 1, .ids = &id, .slots = &slot};
    sluice_fetch_result result = {.struct_size = sizeof result};
    for (size_t call = 0; call < count; call++) {
        OK(sluice_experts_fetch(experts, &desc, &routed, &result));
        OK(sluice_experts_release(experts, 0, &result.ready));
    }
    raise_to(vulkan, timeline, 1);
    finish(device, result.ready);
    sluice_experts_destroy(experts);
    vkDestroySemaphore(vulkan, timeline, NULL);
}

// A chain of matmuls that all wait, since the first follows a point of the host's.
static void waiting_matmuls(sluice_device *device, size_t count, sluice_matmul_desc *dense,
                            sluice_expert_matmul_desc *routed) {
    VkDevice vulkan = vulkan_of(device);
    VkSemaphore timeline = new_timeline(vulkan);
    sluice_point done = {(uint64_t)timeline, 1};
    for (size_t call = 0; call < count; call++) {
        if (dense) {
            dense->weight_index = call;
            OK(sluice_matmul(device, dense, &done, &done));
        } else {
            // One expert stays, and the others take turns.
            static int32_t ids[2];
            ids[1] = (int32_t)(1 + call % 7);
            routed->ids = ids;
            OK(sluice_expert_matmul(device, routed, &done, &done));
        }
    }
    raise_to(vulkan, timeline, 1);
    finish(device, done);
    vkDestroySemaphore(vulkan, timeline, NULL);
}

static void waiting_streamed_matmuls(sluice_device *device, size_t count) {
    static sluice_weight weights[MOST_CALLS];
    for (size_t i = 0; i < count; i++) {
        weights[i] = (sluice_weight){source + i * SIZE, SIZE};
    }
    const sluice_stream_desc desc = {.struct_size = sizeof desc,
                                     .flags = SLUICE_STREAM_NO_RESIDENT,
                                     .weights = weights,
                                     .weight_count = count,
                                     .budget = count * SIZE / 2};
    sluice_matmul_desc op = {.struct_size = sizeof op,
                             .weight_type = SLUICE_TYPE_F32,
                             .rows = 1,
                             .columns = SIZE / sizeof(float),
                             .batch = 1,
                             .x = new_buffer(device, SIZE),
                             .y = new_buffer(device, SIZE)};
    OK(sluice_stream_create(device, &desc, &op.stream));
    waiting_matmuls(device, count, &op, NULL);
    sluice_stream_destroy(op.stream);
    sluice_buffer_destroy(op.x);
    sluice_buffer_destroy(op.y);
}

static void waiting_expert_matmuls(sluice_device *device, size_t count) {
    const sluice_expert_tensor tensor = {source, (uint64_t)8 * SIZE, 8};
    const sluice_experts_desc desc = {.struct_size = sizeof desc,
                                      .tensors = &tensor,
                                      .tensor_count = 1,
                                      .budget = 2 * SIZE + SIZE / 2};
    sluice_expert_matmul_desc op = {.struct_size = sizeof op,
                                    .weight_type = SLUICE_TYPE_F32,
                                    .experts_per_token = 2,
                                    .rows = 1,
                                    .columns = SIZE / sizeof(float),
                                    .batch = 1,
                                    .x = new_buffer(device, SIZE),
                                    .y = new_buffer(device, SIZE)};
    OK(sluice_experts_create(device, &desc, &op.experts));
    waiting_matmuls(device, count, NULL, &op);
    sluice_experts_destroy(op.experts);
    sluice_buffer_destroy(op.x);
    sluice_buffer_destroy(op.y);
}

static double cpu_ms(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static double least_cpu_ms(workload run, size_t count, clockid_t clock) {
    double least = 0;
    for (int round = 0; round < ROUNDS; round++) {
        sluice_device *device = open_device(0);
        // Compiles any kernel.
        run(device, 16);
        const double begin = cpu_ms(clock);
        run(device, count);
        const double spent = cpu_ms(clock) - begin;
        least = round == 0 || spent < least ? spent : least;
        sluice_device_destroy(device);
    }
    return least;
}

static void compare(const char *name, workload run, size_t few, size_t many, clockid_t clock) {
    const double small = least_cpu_ms(run, few, clock), large = least_cpu_ms(run, many, clock);
    printf("%-34s %5zu: %7.1f ms  %5zu: %7.1f ms  %5.1f times the CPU for %zu times the number\n",
           name, few, small, many, large, large / small, many / few);
    fflush(stdout);
}

int main(void) {
    const clockid_t all = CLOCK_PROCESS_CPUTIME_ID, caller = CLOCK_THREAD_CPUTIME_ID;
    compare("uploads after one host point", uploads_after_one_point, 1000, MOST_CALLS, all);
    compare("uploads after rising host points", uploads_after_rising_points, 1000, MOST_CALLS, all);
    compare("waiting fetches", waiting_fetches, 1000, MOST_CALLS, all);
    // On a CPU driver, the kernels' time would hide the rest.
    compare("experts, on the calling thread", expert_matmuls, 1024, 4096, caller);
    compare("tensors of experts, likewise", expert_tensors, 400, 4000, caller);
    compare("waiting streamed matmuls, likewise", waiting_streamed_matmuls, 400, 4000, caller);
    compare("waiting expert matmuls, likewise", waiting_expert_matmuls, 400, 4000, caller);
    return 0;
}
