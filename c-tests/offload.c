// Row sizes, the expert matmul and the offload decision, through the C structs.
#include "fixtures.h"

static void rows_have_whole_blocks(void) {
    uint64_t size = 7;
    INVALID(sluice_row_size(SLUICE_TYPE_Q4_K, 128, &size), "multiple of 256");
    INVALID(sluice_row_size(99, 256, &size), "99");
    INVALID(sluice_row_size(SLUICE_TYPE_F32, UINT64_MAX, &size), "overflows");
    INVALID(sluice_row_size(SLUICE_TYPE_F32, 1, NULL), "`size` is NULL");
    CHECK(size == 7);
    OK(sluice_row_size(SLUICE_TYPE_Q6_K, 512, &size));
    CHECK(size == 420);
}

static void experts_multiply_and_outlive_their_handle(sluice_device *device) {
    static const float weights[3][2] = {{1, 2}, {10, 20}, {100, 200}}, input[2] = {3, 4};
    sluice_expert_tensor tensor = {weights, sizeof weights, 3};
    sluice_experts_desc desc = {.struct_size = sizeof desc, .tensor_count = 1};
    sluice_experts *experts;
    INVALID(sluice_experts_create(device, &desc, &experts), "`desc->tensors` is NULL");
    desc.tensors = &tensor;
    INVALID(sluice_experts_create(NULL, &desc, &experts), "`device` is NULL");
    INVALID(sluice_experts_create(device, NULL, &experts), "`desc` is NULL");
    INVALID(sluice_experts_create(device, &desc, NULL), "`out` is NULL");
    OK(sluice_experts_create(device, &desc, &experts));

    float output[2];
    int32_t ids[2] = {2, 3};
    sluice_buffer *x = new_buffer(device, sizeof input), *y = new_buffer(device, sizeof output);
    sluice_expert_matmul_desc op = {.struct_size = sizeof op,
                                    .weight_type = SLUICE_TYPE_F32,
                                    .experts_per_token = 2,
                                    .rows = 1,
                                    .columns = 2,
                                    .batch = 1,
                                    .x = x,
                                    .y = y};
    sluice_point point;
    OK(sluice_upload(x, 0, input, sizeof input, NULL, &point));
    INVALID(sluice_expert_matmul(device, &op, &point, &point), "`desc->experts` is NULL");
    op.experts = experts;
    INVALID(sluice_expert_matmul(device, &op, &point, &point), "`desc->ids` is NULL");
    op.ids = ids;
    INVALID(sluice_expert_matmul(device, &op, &point, &point), "expert 3");
    op.batch = UINT64_MAX;
    INVALID(sluice_expert_matmul(device, &op, &point, &point), "desc->ids");
    op.batch = 1;
    ids[1] = 0;
    OK(sluice_expert_matmul(device, &op, &point, &point));
    ids[0] = 1;

    sluice_experts_stats stats = {.struct_size = sizeof stats};
    INVALID(sluice_experts_get_stats(NULL, &stats), "`experts` is NULL");
    OK(sluice_experts_get_stats(experts, &stats));
    CHECK(stats.misses == 2 && stats.hits == 0 && stats.sent_bytes == 16 && stats.saved_bytes == 8);
    sluice_experts_destroy(experts);
    sluice_experts_destroy(NULL);
    OK(sluice_download(y, 0, output, sizeof output, &point, &point));
    OK(sluice_wait(device, &point, SLUICE_FOREVER));
    CHECK(output[0] == 1100 && output[1] == 11);
    sluice_buffer_destroy(x);
    sluice_buffer_destroy(y);
}

static sluice_offload_decision decide(sluice_device *device, uint64_t batch, double cpu_gflops) {
    sluice_offload_desc desc = {.struct_size = sizeof desc,
                                .weight_type = SLUICE_TYPE_Q4_K,
                                .rows = 4096,
                                .columns = 4096,
                                .batch = batch,
                                .cpu_gflops = cpu_gflops};
    sluice_offload_decision decision = {.struct_size = sizeof decision};
    OK(sluice_should_offload(device, &desc, &decision));
    return decision;
}

static void the_batch_decides_until_there_are_rates(sluice_device *device) {
    const double crawling = 1e-6, flying = 1e12;
    CHECK(!decide(device, 31, crawling).offload && decide(device, 32, flying).offload);
    OK(sluice_device_calibrate(device, NULL));
    CHECK(!decide(device, 31, 0).offload && decide(device, 32, 0).gpu_seconds == 0);
    CHECK(decide(device, 1, crawling).offload && !decide(device, 512, flying).offload);
    CHECK(decide(device, 1, 1).cpu_seconds == 2.0 * 4096 * 4096 / 1e9);

    sluice_offload_desc desc = {
        .struct_size = sizeof desc, .op = SLUICE_OP_ROW_LOOKUP, .batch = 99};
    sluice_offload_decision decision = {.struct_size = sizeof decision, .offload = 1};
    OK(sluice_should_offload(device, &desc, &decision));
    CHECK(!decision.offload);
    desc.op = SLUICE_OP_MATMUL;
    OK(sluice_should_offload(device, &desc, &decision));
    CHECK(!decision.offload);
    INVALID(sluice_should_offload(device, &desc, NULL), "`decision` is NULL");
    desc.location = 9;
    INVALID(sluice_should_offload(device, &desc, &decision), "SLUICE_LOCATION_");
    desc.op = 9;
    INVALID(sluice_should_offload(device, &desc, &decision), "SLUICE_OP_");
}

int main(void) {
    sluice_device *device = open_device(0);
    rows_have_whole_blocks();
    experts_multiply_and_outlive_their_handle(device);
    the_batch_decides_until_there_are_rates(device);
    sluice_device_destroy(device);
    return 0;
}
