// The weight stream: right bytes on every pass, within the budget.
#include "fixtures.h"

enum { WEIGHTS = 12, LARGEST = 50001, TIGHT_BUDGET = 128 * KIB, PASSES = 3 };

static uint8_t bytes[WEIGHTS][LARGEST];
static sluice_weight weights[WEIGHTS];
static uint64_t total_size;

static sluice_stream_info stream_info(const sluice_stream *stream) {
    sluice_stream_info info = {.struct_size = sizeof info};
    OK(sluice_stream_get_info(stream, &info));
    CHECK(info.ring_bytes + info.resident_bytes <= info.budget);
    return info;
}

static sluice_slot acquire(sluice_stream *stream, size_t index) {
    sluice_slot slot = {.struct_size = sizeof slot};
    OK(sluice_stream_acquire(stream, index, &slot));
    sluice_buffer_info buffer = {.struct_size = sizeof buffer};
    OK(sluice_buffer_get_info(slot.buffer, &buffer));
    CHECK(slot.size == weights[index].size && slot.offset + slot.size <= buffer.size);
    CHECK(slot.vk_buffer != 0 && slot.vk_buffer == buffer.vk_buffer);
    return slot;
}

// Nothing waits until the end, so only the release points keep a weight from being overwritten.
static void check_pass(sluice_device *device, sluice_stream *stream, size_t stride) {
    static uint8_t copies[WEIGHTS][LARGEST];
    memset(copies, 0, sizeof copies);
    sluice_point read[WEIGHTS];
    for (size_t step = 0; step < WEIGHTS; step++) {
        size_t i = step * stride % WEIGHTS;
        sluice_slot slot = acquire(stream, i);
        OK(sluice_download(slot.buffer, slot.offset, copies[i], slot.size, &slot.ready, &read[i]));
        OK(sluice_stream_release(stream, i, &read[i]));
    }
    for (size_t i = 0; i < WEIGHTS; i++) {
        finish(device, read[i]);
        CHECK(memcmp(copies[i], weights[i].data, weights[i].size) == 0);
    }
}

static void passes_repeat_under_a_tight_budget(sluice_device *device) {
    uint64_t uploaded = stats_of(device).uploaded_bytes;
    sluice_stream *stream = new_stream(device, weights, WEIGHTS, TIGHT_BUDGET);
    sluice_stream_info info = stream_info(stream);
    CHECK(info.budget == TIGHT_BUDGET && info.resident_bytes == 0);
    CHECK(info.bytes_per_pass == total_size);
    for (int pass = 0; pass < PASSES; pass++) {
        check_pass(device, stream, 1);
    }
    uploaded = stats_of(device).uploaded_bytes - uploaded;
    CHECK(uploaded >= PASSES * total_size && uploaded <= PASSES * total_size + TIGHT_BUDGET);
    sluice_stream_destroy(stream);
}

static void any_order_works(sluice_device *device) {
    sluice_stream *stream = new_stream(device, weights, WEIGHTS, TIGHT_BUDGET);
    check_pass(device, stream, 5);
    check_pass(device, stream, WEIGHTS - 1);
    sluice_stream_destroy(stream);
}

static void resident_weights_are_sent_once(sluice_device *device) {
    sluice_stream_desc desc = {.struct_size = sizeof desc,
                               .weights = weights,
                               .weight_count = WEIGHTS,
                               .budget = 2 * total_size,
                               .alignment = 4096};
    uint64_t uploaded = stats_of(device).uploaded_bytes;
    sluice_stream *stream;
    OK(sluice_stream_create(device, &desc, &stream));
    CHECK(stream_info(stream).bytes_per_pass == 0);
    for (int pass = 0; pass < PASSES; pass++) {
        check_pass(device, stream, 1);
    }
    CHECK(stats_of(device).uploaded_bytes - uploaded == total_size);
    CHECK(acquire(stream, 1).offset % desc.alignment == 0);
    sluice_stream_destroy(stream);
}

static void spare_budget_keeps_some_weights(sluice_device *device) {
    sluice_stream_desc desc = {.struct_size = sizeof desc,
                               .weights = weights,
                               .weight_count = WEIGHTS,
                               .budget = 2 * TIGHT_BUDGET,
                               .ring_size = TIGHT_BUDGET};
    sluice_stream *stream;
    OK(sluice_stream_create(device, &desc, &stream));
    sluice_stream_info info = stream_info(stream);
    CHECK(info.resident_bytes > 0 && info.bytes_per_pass > 0 && info.bytes_per_pass < total_size);
    check_pass(device, stream, 1);
    check_pass(device, stream, 1);
    sluice_stream_destroy(stream);
}

static void held_weights_are_never_overwritten(sluice_device *device) {
    sluice_stream *stream = new_stream(device, weights, WEIGHTS, TIGHT_BUDGET);
    sluice_slot held[] = {acquire(stream, 0), acquire(stream, 1)};
    sluice_slot third = {.struct_size = sizeof third};
    FAILS(sluice_stream_acquire(stream, 2, &third), SLUICE_ERROR_INVALID_STATE, "does not fit");
    FAILS(sluice_stream_acquire(stream, 0, &third), SLUICE_ERROR_INVALID_STATE, "already");
    FAILS(sluice_stream_release(stream, 2, NULL), SLUICE_ERROR_INVALID_STATE, "not acquired");
    for (size_t i = 0; i < COUNT(held); i++) {
        sluice_buffer_destroy(held[i].buffer); // The stream's own: this does nothing.
        CHECK(holds(device, held[i].buffer, held[i].offset, weights[i].data, weights[i].size,
                    &held[i].ready));
        OK(sluice_stream_release(stream, i, NULL));
    }
    check_pass(device, stream, 1);
    sluice_stream_destroy(stream);
}

static void only_requested_ranges_are_sent(sluice_device *device) {
    const size_t first = 0;
    const sluice_stream_desc desc = {.struct_size = sizeof desc,
                                     .flags = SLUICE_STREAM_NO_RESIDENT,
                                     .weights = weights,
                                     .weight_count = 1,
                                     .on_demand = &first,
                                     .on_demand_count = 1};
    const uint64_t uploaded = stats_of(device).uploaded_bytes;
    sluice_stream *stream;
    OK(sluice_stream_create(device, &desc, &stream));
    const sluice_range part = {1001, 777}, overflowing = {2, UINT64_MAX};
    FAILS(sluice_stream_request(stream, 0, &overflowing, 1), SLUICE_ERROR_INVALID_ARGUMENT,
          "no range in weight 0");
    OK(sluice_stream_request(stream, 0, &part, 1));
    sluice_slot slot = acquire(stream, 0);
    CHECK(holds(device, slot.buffer, slot.offset + part.offset, bytes[0] + part.offset, part.size,
                &slot.ready));
    CHECK(stats_of(device).uploaded_bytes - uploaded == part.size);
    sluice_stream_destroy(stream);
}

int main(void) {
    for (uint32_t i = 0; i < WEIGHTS; i++) {
        fill_random(bytes[i], LARGEST, i);
        weights[i] = (sluice_weight){bytes[i], LARGEST - i * 3001};
        total_size += weights[i].size;
    }
    const device_test tests[] = {
        passes_repeat_under_a_tight_budget, any_order_works,
        resident_weights_are_sent_once,     spare_budget_keeps_some_weights,
        held_weights_are_never_overwritten, only_requested_ranges_are_sent,
    };
    run_on_both_routes(tests, COUNT(tests));
    return 0;
}
