// Wrong ranges, sizes and settings: an error that names the cause, and nothing changed.
#include "fixtures.h"

enum { SIZE = 4096 };

static uint8_t bytes[SIZE];
static sluice_point done = {7, 7};

static void ranges_must_lie_in_the_buffer(sluice_device *device) {
    const struct {
        uint64_t offset, size;
        const char *cause;
    } ranges[] = {{0, SIZE + 1, "past the end"},
                  {SIZE, 1, "past the end"},
                  {SIZE + 1, 0, "past the end"},
                  {UINT64_MAX, 2, "overflow"},
                  {2, UINT64_MAX, "overflow"}};
    sluice_buffer *buffer = new_buffer(device, SIZE);
    for (size_t i = 0; i < COUNT(ranges); i++) {
        uint64_t offset = ranges[i].offset, size = ranges[i].size;
        INVALID(sluice_upload(buffer, offset, bytes, size, NULL, &done), ranges[i].cause);
        INVALID(sluice_download(buffer, offset, bytes, size, NULL, &done), ranges[i].cause);
    }
    sluice_buffer_destroy(buffer);
}

static void one_bad_region_stops_its_whole_batch(sluice_device *device) {
    sluice_device *other = open_device(0);
    sluice_buffer *buffer = new_buffer(device, SIZE), *foreign = new_buffer(other, SIZE);
    write_buffer(device, buffer, 0, bytes, SIZE);
    sluice_upload_region regions[] = {{buffer, 0, "changed", 7}, {buffer, SIZE, bytes, 1}};
    INVALID(sluice_upload_batch(device, regions, 2, NULL, &done), "past the end");
    regions[1].offset = 6;
    INVALID(sluice_upload_batch(device, regions, 2, NULL, &done), "same bytes");
    regions[1].dst = foreign;
    INVALID(sluice_upload_batch(device, regions, 2, NULL, &done), "another device");
    INVALID(sluice_upload_batch(device, regions, SIZE_MAX, NULL, &done), "elements");
    CHECK(holds(device, buffer, 0, bytes, SIZE, NULL));
    sluice_buffer_destroy(buffer);
    sluice_buffer_destroy(foreign);
    sluice_device_destroy(other);
}

static void absurd_sizes_are_refused(sluice_device *device) {
    const uint64_t sizes[] = {UINT64_C(1) << 50, UINT64_C(1) << 63, UINT64_MAX};
    sluice_buffer *buffer = NULL;
    sluice_pinned *pinned = NULL;
    void *data = NULL;
    INVALID(sluice_buffer_create(device, info_of(device).max_buffer_size + 1, &buffer), "limit");
    for (size_t i = 0; i < COUNT(sizes); i++) {
        INVALID(sluice_buffer_create(device, sizes[i], &buffer), "limit");
        FAILS(sluice_pinned_create(device, sizes[i], &data, &pinned), SLUICE_ERROR_OUT_OF_MEMORY,
              "pinned memory");
    }
    INVALID(sluice_pinned_register(device, bytes, UINT64_MAX, &pinned), "overflow");
    CHECK(buffer == NULL && pinned == NULL && data == NULL);
}

static void points_must_be_real(sluice_device *device) {
    sluice_point point = {0, 5};
    INVALID(sluice_wait(device, &point, 0), "no semaphore");
    sluice_buffer *buffer = new_buffer(device, SIZE);
    OK(sluice_upload(buffer, 0, bytes, SIZE, NULL, &point));
    finish(device, point);
    point.value += 1000000;
    INVALID(sluice_wait(device, &point, 0), "never gave out");
    INVALID(sluice_upload(buffer, 0, bytes, SIZE, &point, &done), "never gave out");
    sluice_buffer_destroy(buffer);
}

// Spoils one field of `good`, and expects `call` to refuse the resulting `desc`.
#define SPOILED(field, value, call, cause)                                                         \
    do {                                                                                           \
        desc = good;                                                                               \
        desc.field = (value);                                                                      \
        INVALID(call, cause);                                                                      \
    } while (0)

static void a_stream_checks_its_descriptor(sluice_device *device) {
    const sluice_weight weight = {bytes, SIZE};
    sluice_stream_desc desc,
        good = {.struct_size = sizeof good, .weights = &weight, .weight_count = 1};
    sluice_stream *stream = NULL;
    SPOILED(budget, SIZE - 1, sluice_stream_create(device, &desc, &stream), "raise the budget");
    SPOILED(alignment, 48, sluice_stream_create(device, &desc, &stream), "power of two");
    SPOILED(flags, 0x80, sluice_stream_create(device, &desc, &stream), "0x80");
    SPOILED(weight_count, SIZE_MAX, sluice_stream_create(device, &desc, &stream), "elements");
    SPOILED(struct_size, 0, sluice_stream_create(device, &desc, &stream), "struct_size");
    CHECK(stream == NULL);

    OK(sluice_stream_create(device, &good, &stream));
    sluice_slot slot = {.struct_size = sizeof slot};
    INVALID(sluice_stream_acquire(stream, 1, &slot), "no weight 1");
    INVALID(sluice_stream_release(stream, SIZE_MAX, NULL), "no weight");
    CHECK(slot.buffer == NULL);
    sluice_stream_destroy(stream);
}

static void a_matmul_checks_its_descriptor(sluice_device *device) {
    sluice_buffer *buffer = new_buffer(device, SIZE);
    sluice_matmul_desc desc, good = {.struct_size = sizeof good,
                                     .weight_type = SLUICE_TYPE_F32,
                                     .rows = 4,
                                     .columns = 4,
                                     .batch = 1,
                                     .weights = buffer,
                                     .x = buffer,
                                     .x_offset = KIB,
                                     .y = buffer,
                                     .y_offset = 2 * KIB};
    SPOILED(weight_type, 99, sluice_matmul(device, &desc, NULL, &done), "weight type 99");
    SPOILED(flags, 0x80, sluice_matmul(device, &desc, NULL, &done), "0x80");
    SPOILED(batch, UINT64_MAX, sluice_matmul(device, &desc, NULL, &done), "overflow");
    SPOILED(rows, SIZE, sluice_matmul(device, &desc, NULL, &done), "past the end");
    SPOILED(x_offset, KIB + 2, sluice_matmul(device, &desc, NULL, &done), "multiple of 4");
    SPOILED(y_offset, KIB + 4, sluice_matmul(device, &desc, NULL, &done), "y overlaps x");
    SPOILED(y_offset, 4, sluice_matmul(device, &desc, NULL, &done), "y overlaps the weights");
    SPOILED(weight_index, 1, sluice_matmul(device, &desc, NULL, &done), "weight_index");
    const sluice_weight weight = {bytes, 64};
    good.weights = NULL;
    good.stream = new_stream(device, &weight, 1, SIZE);
    SPOILED(weights_offset, 16, sluice_matmul(device, &desc, NULL, &done), "weights_offset");
    sluice_stream_destroy(good.stream);
    sluice_buffer_destroy(buffer);
}

static void experts_check_their_descriptor(sluice_device *device) {
    const sluice_expert_tensor tensor = {bytes, SIZE, 4};
    const size_t two = 2;
    sluice_experts_desc desc, good = {.struct_size = sizeof good,
                                      .tensors = &tensor,
                                      .tensor_count = 1,
                                      .tensors_per_layer = &two};
    sluice_experts *made = NULL;
    SPOILED(flags, 0x80, sluice_experts_create(device, &desc, &made), "0x80");
    SPOILED(layer_count, 1, sluice_experts_create(device, &desc, &made), "2 tensors in all");
    SPOILED(budget, 1, sluice_experts_create(device, &desc, &made), "budget of 1");
    SPOILED(largest_bank, 1, sluice_experts_create(device, &desc, &made), "largest bank of 1");
    CHECK(made == NULL);
}

static void a_fetch_checks_its_descriptor(sluice_device *device) {
    sluice_experts *experts = experts_of(device, bytes, SIZE, 4);
    sluice_buffer *buffer = new_buffer(device, 8);
    int32_t ids[2] = {0, 1};
    sluice_fetch_result result = {.struct_size = sizeof result};
    sluice_fetch_desc desc, good = {.struct_size = sizeof good,
                                    .batch = 1,
                                    .experts_per_token = 2,
                                    .ids = ids,
                                    .slots_buffer = buffer};
#define FETCH sluice_experts_fetch(experts, &desc, NULL, &result)
    SPOILED(flags, 1, FETCH, "0x1");
    SPOILED(layer, SIZE_MAX, FETCH, "no layer");
    SPOILED(experts_per_token, 0, FETCH, "is 0");
    SPOILED(batch, 2, FETCH, "past the end");
    SPOILED(ids_stride, 1, FETCH, "stride");
    SPOILED(ids_offset, 4, FETCH, "only for a buffer");
    SPOILED(ids_buffer, buffer, FETCH, "only one of");
    SPOILED(slots, ids, FETCH, "only one of");
    SPOILED(slots_offset, 2, FETCH, "multiple of 4");
    SPOILED(slots_offset, UINT64_MAX - 3, FETCH, "overflow");
    SPOILED(early_tensors, 2, FETCH, "early");
    sluice_expert_bank bank = {.struct_size = sizeof bank};
    INVALID(sluice_experts_get_bank(experts, 1, &bank), "no tensor 1");
    INVALID(sluice_experts_release(experts, 1, NULL), "no layer 1");
    CHECK(result.ready.semaphore == 0 && bank.buffer == NULL);
    sluice_buffer_destroy(buffer);
    sluice_experts_destroy(experts);
}

static void a_device_checks_its_descriptor(sluice_device *device) {
    sluice_device_desc desc, good = {.struct_size = sizeof good};
    sluice_device *made = NULL;
    SPOILED(struct_size, 0, sluice_device_create(&desc, &made), "struct_size");
    SPOILED(struct_size, UINT32_MAX, sluice_device_create(&desc, &made), "struct_size");
    SPOILED(struct_size, offsetof(sluice_device_desc, adapter) + 4,
            sluice_device_create(&desc, &made), "struct_size");
    SPOILED(staging_size, 1, sluice_device_create(&desc, &made), "too small");
    SPOILED(transfer_queue, 99, sluice_device_create(&desc, &made), "queue 99");
    SPOILED(adapter, "\xff", sluice_device_create(&desc, &made), "UTF-8");
    INVALID(sluice_device_set_transfer_queue(device, 99), "queue 99");
    CHECK(made == NULL);
}

static void no_driver_is_an_error_with_a_cure(void) {
    hide_drivers();
    sluice_device *device = NULL;
    sluice_adapter_list *list = NULL;
    uint32_t count = 7;
    FAILS(sluice_device_create(NULL, &device), SLUICE_ERROR_NO_DEVICE, "install");
    FAILS(sluice_adapter_list_create(&list, &count), SLUICE_ERROR_NO_DEVICE, "Vulkan");
    CHECK(device == NULL && list == NULL && count == 7);
}

int main(void) {
    const device_test tests[] = {
        ranges_must_lie_in_the_buffer,  one_bad_region_stops_its_whole_batch,
        absurd_sizes_are_refused,       points_must_be_real,
        a_stream_checks_its_descriptor, a_matmul_checks_its_descriptor,
        experts_check_their_descriptor, a_fetch_checks_its_descriptor,
        a_device_checks_its_descriptor, check_usable,
    };
    run_on_both_routes(tests, COUNT(tests));
    CHECK(done.semaphore == 7 && done.value == 7);
    no_driver_is_an_error_with_a_cure();
    return 0;
}
