// Handles may be destroyed in any order, with work in flight.
#include "fixtures.h"
#include "threads_seen.h"
#include <link.h>
#include <pthread.h>

enum { SIZE = MIB, SIDE = 64, WEIGHTS = 4, WEIGHT_SIZE = SIDE * SIDE * sizeof(float) };
enum handle { DEVICE, BUFFER, PINNED, STREAM, HANDLES };

static uint8_t source[SIZE], copy[SIZE];

typedef struct {
    sluice_device *device;
    sluice_buffer *buffer;
    sluice_pinned *pinned;
    sluice_stream *stream;
    sluice_point done;
} job;

// A chain that uses every handle, and ends with `copy` equal to `source`.
static job start_job(uint32_t disabled_features) {
    job work = {.device = open_device(disabled_features)};
    sluice_weight weights[WEIGHTS];
    for (size_t i = 0; i < WEIGHTS; i++) {
        weights[i] = (sluice_weight){source + i * WEIGHT_SIZE, WEIGHT_SIZE};
    }
    work.buffer = new_buffer(work.device, SIZE);
    work.stream = new_stream(work.device, weights, WEIGHTS, 2 * WEIGHT_SIZE);
    void *data;
    OK(sluice_pinned_create(work.device, SIZE, &data, &work.pinned));
    memcpy(data, source, SIZE);
    memset(copy, 0, SIZE);

    OK(sluice_upload(work.buffer, 0, source, SIZE, NULL, &work.done));
    sluice_matmul_desc desc = {.struct_size = sizeof desc,
                               .weight_type = SLUICE_TYPE_F32,
                               .rows = SIDE,
                               .columns = SIDE,
                               .batch = 1,
                               .stream = work.stream,
                               .x = work.buffer,
                               .y = work.buffer,
                               .y_offset = KIB};
    for (; desc.weight_index < WEIGHTS; desc.weight_index++) {
        OK(sluice_matmul(work.device, &desc, &work.done, &work.done));
    }
    OK(sluice_upload(work.buffer, 0, data, SIZE, &work.done, &work.done));
    OK(sluice_download(work.buffer, 0, copy, SIZE, &work.done, &work.done));
    return work;
}

static void destroy(const job *work, enum handle handle) {
    if (handle == DEVICE) {
        sluice_device_destroy(work->device);
        CHECK(threads_settle_at("sluice", 0));
    } else if (handle == BUFFER) {
        sluice_buffer_destroy(work->buffer);
    } else if (handle == PINNED) {
        sluice_pinned_destroy(work->pinned);
    } else {
        sluice_stream_destroy(work->stream);
    }
}

static void every_order_works(uint32_t disabled_features) {
    enum { ORDERS = 4 * 3 * 2 };
    for (int order = 0; order < ORDERS; order++) {
        job work = start_job(disabled_features);
        enum handle left[] = {DEVICE, BUFFER, PINNED, STREAM};
        for (int count = HANDLES, digits = order; count > 0; digits /= count--) {
            enum handle next = left[digits % count];
            left[digits % count] = left[count - 1];
            // Only the device's end cancels work.
            if (next == DEVICE && count == 1) {
                finish(work.device, work.done);
                CHECK(memcmp(copy, source, SIZE) == 0);
            }
            destroy(&work, next);
        }
    }
}

#define ORPHANED(call) FAILS(call, SLUICE_ERROR_INVALID_STATE, "destroyed")

static void survivors_give_errors(void) {
    job work = start_job(0);
    destroy(&work, DEVICE);
    sluice_buffer_info buffer_info = {.struct_size = sizeof buffer_info};
    sluice_pinned_info pinned_info = {.struct_size = sizeof pinned_info};
    sluice_slot slot = {.struct_size = sizeof slot};
    ORPHANED(sluice_upload(work.buffer, 0, source, 1, NULL, &work.done));
    ORPHANED(sluice_download(work.buffer, 0, copy, 1, NULL, &work.done));
    ORPHANED(sluice_buffer_get_info(work.buffer, &buffer_info));
    ORPHANED(sluice_pinned_get_info(work.pinned, &pinned_info));
    ORPHANED(sluice_stream_acquire(work.stream, 0, &slot));
    ORPHANED(sluice_stream_release(work.stream, 0, NULL));
    destroy(&work, BUFFER);
    destroy(&work, PINNED);
    destroy(&work, STREAM);
}

static int add_library(struct dl_phdr_info *library, size_t size, void *count) {
    (void)library, (void)size;
    ++*(int *)count;
    return 0;
}

// NVIDIA's driver can only be loaded some thirty times.
static void the_driver_stays_loaded(void) {
    int during = 0, after = 0;
    sluice_device *device = open_device(0);
    dl_iterate_phdr(add_library, &during);
    sluice_device_destroy(device);
    dl_iterate_phdr(add_library, &after);
    CHECK(after == during);
}

static void *come_and_go(void *unused) {
    for (int turn = 0; turn < 2; turn++) {
        sluice_device *device = open_device(0);
        check_usable(device);
        sluice_device_destroy(device);
    }
    return unused;
}

static void threads_make_devices_at_once(void) {
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++) {
        CHECK(pthread_create(&threads[i], NULL, come_and_go, NULL) == 0);
    }
    for (size_t i = 0; i < COUNT(threads); i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
    }
}

int main(void) {
    fill_random(source, SIZE, 1);
    the_driver_stays_loaded();
    threads_make_devices_at_once();
    every_order_works(0);
    every_order_works(SLUICE_FEATURE_UNIFIED_MEMORY);
    survivors_give_errors();
    return 0;
}
