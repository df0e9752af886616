// Devices, buffers and bytes that several tests need.
#ifndef FIXTURES_H
#define FIXTURES_H

#include "check.h"

enum { KIB = 1 << 10, MIB = 1 << 20 };

// Small, so that modest transfers go round the staging ring several times.
enum { STAGING_SIZE = 256 * KIB };

static inline sluice_device *open_device(uint32_t disabled_features) {
    sluice_device_desc desc = {.struct_size = sizeof desc,
                               .disabled_features = disabled_features,
                               .staging_size = STAGING_SIZE};
    sluice_device *device = NULL;
    sluice_status status = sluice_device_create(&desc, &device);
    if (status == SLUICE_ERROR_NO_DEVICE) {
        skip(sluice_last_error());
    }
    OK(status);
    return device;
}

typedef void (*device_test)(sluice_device *device);

// Runs the tests on the device as it is, and again on the routes that a discrete GPU takes.
static inline void run_on_both_routes(const device_test *tests, size_t count) {
    const uint32_t disabled[] = {0, SLUICE_FEATURE_UNIFIED_MEMORY};
    for (size_t route = 0; route < COUNT(disabled); route++) {
        sluice_device *device = open_device(disabled[route]);
        for (size_t i = 0; i < count; i++) {
            tests[i](device);
        }
        sluice_device_destroy(device);
    }
}

static inline void hide_drivers(void) {
    CHECK(setenv("VK_DRIVER_FILES", "/nonexistent.json", 1) == 0);
    CHECK(setenv("VK_ICD_FILENAMES", "/nonexistent.json", 1) == 0);
}

static inline sluice_device_info info_of(const sluice_device *device) {
    sluice_device_info info = {.struct_size = sizeof info};
    OK(sluice_device_get_info(device, &info));
    return info;
}

static inline sluice_device_stats stats_of(const sluice_device *device) {
    sluice_device_stats stats = {.struct_size = sizeof stats};
    OK(sluice_device_get_stats(device, &stats));
    return stats;
}

static inline sluice_buffer *new_buffer(sluice_device *device, uint64_t size) {
    sluice_buffer *buffer = NULL;
    OK(sluice_buffer_create(device, size, &buffer));
    return buffer;
}

static inline sluice_stream *new_stream(sluice_device *device, const sluice_weight *weights,
                                        size_t count, uint64_t budget) {
    sluice_stream_desc desc = {.struct_size = sizeof desc,
                               .flags = SLUICE_STREAM_NO_RESIDENT,
                               .weights = weights,
                               .weight_count = count,
                               .budget = budget};
    sluice_stream *stream = NULL;
    OK(sluice_stream_create(device, &desc, &stream));
    return stream;
}

// One tensor, with room for all its experts.
static inline sluice_experts *experts_of(sluice_device *device, const void *data, uint64_t size,
                                         uint64_t expert_count) {
    const sluice_expert_tensor tensor = {data, size, expert_count};
    const sluice_experts_desc desc = {
        .struct_size = sizeof desc, .tensors = &tensor, .tensor_count = 1};
    sluice_experts *experts = NULL;
    OK(sluice_experts_create(device, &desc, &experts));
    return experts;
}

static inline uint32_t next_random(uint32_t *state) {
    *state = *state * 1664525U + 1013904223U;
    return *state >> 24;
}

static inline void fill_random(uint8_t *bytes, size_t size, uint32_t seed) {
    for (size_t i = 0; i < size; i++) {
        bytes[i] = (uint8_t)next_random(&seed);
    }
}

static inline uint8_t *random_bytes(size_t size, uint32_t seed) {
    uint8_t *bytes = malloc(size);
    CHECK(bytes != NULL);
    fill_random(bytes, size, seed);
    return bytes;
}

static inline void finish(sluice_device *device, sluice_point point) {
    const uint64_t a_minute = UINT64_C(60000000000);
    OK(sluice_wait(device, &point, a_minute));
}

static inline void write_buffer(sluice_device *device, sluice_buffer *buffer, uint64_t offset,
                                const void *bytes, size_t size) {
    sluice_point done;
    OK(sluice_upload(buffer, offset, bytes, size, NULL, &done));
    finish(device, done);
}

static inline bool holds(sluice_device *device, sluice_buffer *buffer, uint64_t offset,
                         const void *expected, size_t size, const sluice_point *after) {
    uint8_t *actual = random_bytes(size, UINT32_MAX);
    sluice_point done;
    OK(sluice_download(buffer, offset, actual, size, after, &done));
    finish(device, done);
    bool same = memcmp(actual, expected, size) == 0;
    free(actual);
    return same;
}

static inline void check_usable(sluice_device *device) {
    const char text[] = "still usable";
    sluice_buffer *buffer = new_buffer(device, sizeof text);
    write_buffer(device, buffer, 0, text, sizeof text);
    CHECK(holds(device, buffer, 0, text, sizeof text, NULL));
    sluice_buffer_destroy(buffer);
}

#endif
