// The feed-forward block against the CPU, and what it refuses. null_pointers.c has its NULLs.
#include "fixtures.h"
#include <math.h>

enum { EXPERTS = 3, WIDTH = 5, HIDDEN = 7, CHOICES = 3 };
// A slot holds an expert's fused matrix, its down and their biases, each padded to 16 bytes.
enum { ONE_SLOT = 288 + 144 + 64 + 32 };

static float up[EXPERTS][2 * HIDDEN][WIDTH], up_bias[EXPERTS][2 * HIDDEN];
static float down[EXPERTS][WIDTH][HIDDEN], down_bias[EXPERTS][WIDTH];

// One buffer holds all four arrays.
typedef struct {
    float x[WIDTH], weights[CHOICES], y[WIDTH];
    int32_t ids[CHOICES];
} token;

static const token input = {{1, -2, 0.5F, 3, -1}, {0.5F, 0.25F, 2}, {0}, {2, 0, 2}};

static sluice_tensor_info tensor_of(void *values, size_t size, const uint64_t *shape, size_t rank) {
    uint32_t seed = (uint32_t)size;
    for (size_t i = 0; i < size / sizeof(float); i++) {
        ((float *)values)[i] = (float)next_random(&seed) / 128 - 1;
    }
    return (sluice_tensor_info){.struct_size = sizeof(sluice_tensor_info),
                                .weight_type = SLUICE_TYPE_F32,
                                .shape = shape,
                                .dimension_count = rank,
                                .data = values,
                                .size = size};
}

static const uint64_t up_shape[] = {EXPERTS, 2 * HIDDEN, WIDTH};
static const uint64_t down_shape[] = {EXPERTS, WIDTH, HIDDEN};
static sluice_tensor_info tensors[4];
static const sluice_feed_forward_layer layer = {
    .up = &tensors[0], .down = &tensors[1], .up_bias = &tensors[2], .down_bias = &tensors[3]};
static const sluice_feed_forward_desc good = {.struct_size = sizeof good,
                                              .flags = SLUICE_FEED_FORWARD_INTERLEAVED,
                                              .layers = &layer,
                                              .layer_count = 1,
                                              .activation = SLUICE_ACTIVATION_CLAMPED_SWIGLU,
                                              .limit = 2};

static double projected(int expert, int row) {
    double sum = up_bias[expert][row];
    for (int k = 0; k < WIDTH; k++) {
        sum += up[expert][row][k] * input.x[k];
    }
    return sum;
}

static double expected(int row) {
    double y = 0;
    for (int choice = 0; choice < CHOICES; choice++) {
        const int expert = input.ids[choice];
        double sum = down_bias[expert][row];
        for (int k = 0; k < HIDDEN; k++) {
            const double g = fmin(projected(expert, 2 * k), good.limit);
            const double u = fmax(fmin(projected(expert, 2 * k + 1), good.limit), -good.limit);
            sum += down[expert][row][k] * g / (1 + exp(-1.702 * g)) * (u + 1);
        }
        y += input.weights[choice] * sum;
    }
    return y;
}

static sluice_feed_forward *new_block(sluice_device *device, uint64_t budget) {
    sluice_feed_forward_desc desc = good;
    sluice_feed_forward *block = NULL;
    desc.budget = budget;
    OK(sluice_feed_forward_create(device, &desc, &block));
    return block;
}

static sluice_feed_forward_batch batch_in(sluice_buffer *buffer) {
    return (sluice_feed_forward_batch){.struct_size = sizeof(sluice_feed_forward_batch),
                                       .batch = 1,
                                       .experts_per_token = CHOICES,
                                       .x = buffer,
                                       .x_offset = offsetof(token, x),
                                       .ids = buffer,
                                       .ids_offset = offsetof(token, ids),
                                       .weights = buffer,
                                       .weights_offset = offsetof(token, weights),
                                       .y = buffer,
                                       .y_offset = offsetof(token, y)};
}

static void a_layer_runs_again_after_a_bad_id(sluice_device *device) {
    const uint64_t budgets[] = {0, ONE_SLOT};
    for (size_t i = 0; i < COUNT(budgets); i++) {
        sluice_feed_forward *block = new_block(device, budgets[i]);
        sluice_feed_forward_shape shape = {.struct_size = sizeof shape};
        OK(sluice_feed_forward_get_shape(block, 0, &shape));
        CHECK(shape.expert_count == EXPERTS && shape.width == WIDTH && shape.hidden == HIDDEN);

        sluice_buffer *buffer = new_buffer(device, sizeof(token));
        const sluice_feed_forward_batch batch = batch_in(buffer);
        sluice_point point;
        token bad = input;
        bad.ids[1] = EXPERTS;
        OK(sluice_upload(buffer, 0, &bad, sizeof bad, NULL, &point));
        OK(sluice_feed_forward_run(block, &batch, &point, &point));
        INVALID(sluice_wait(device, &point, SLUICE_FOREVER), "token 0 names expert 3");

        float y[WIDTH];
        OK(sluice_upload(buffer, 0, &input, sizeof input, NULL, &point));
        OK(sluice_feed_forward_run(block, &batch, &point, &point));
        OK(sluice_download(buffer, batch.y_offset, y, sizeof y, &point, &point));
        sluice_buffer_destroy(buffer);
        finish(device, point);
        for (int row = 0; row < WIDTH; row++) {
            CHECK(fabs(y[row] - expected(row)) < 1e-4);
        }
        sluice_experts_stats stats = {.struct_size = sizeof stats};
        OK(sluice_feed_forward_get_stats(block, &stats));
        CHECK(stats.gpu_bytes == (budgets[i] ? 1 : EXPERTS) * ONE_SLOT && stats.misses > 0);
        sluice_feed_forward_destroy(block);
    }
}

#define REFUSES_DESC(change, cause)                                                                \
    (desc = good, (change), INVALID(sluice_feed_forward_create(device, &desc, &block), cause))

static void a_block_checks_its_descriptor(sluice_device *device) {
    sluice_feed_forward_desc desc;
    sluice_feed_forward *block = NULL;
    REFUSES_DESC(desc.struct_size = 0, "struct_size");
    REFUSES_DESC(desc.flags = 2, "flags");
    REFUSES_DESC(desc.reserved = 1, "reserved");
    REFUSES_DESC(desc.layer_count = 0, "needs a layer");
    REFUSES_DESC(desc.layer_count = SIZE_MAX, "elements");
    REFUSES_DESC(desc.first_block = 1, "only for a model");
    REFUSES_DESC(desc.budget = ONE_SLOT - 1, "an expert of desc->layers[0].down takes 528 bytes");
    REFUSES_DESC(desc.activation = 4, "activation 4");
    REFUSES_DESC(desc.activation = SLUICE_ACTIVATION_GEGLU, "only for the clamped");
    REFUSES_DESC(desc.alpha = -1, "alpha is -1");
    CHECK(block == NULL);
}

#define REFUSES_TENSOR(change, status, cause)                                                      \
    (tensors[0] = named, (change),                                                                 \
     FAILS(sluice_feed_forward_create(device, &good, &block), status, cause))

static void a_bad_tensor_is_named(sluice_device *device) {
    const sluice_status invalid = SLUICE_ERROR_INVALID_ARGUMENT;
    const sluice_tensor_info nameless = tensors[0];
    sluice_tensor_info named = nameless, *const it = &tensors[0];
    sluice_feed_forward *block = NULL;
    named.name = "w";
    named.type_name = "F64";
    REFUSES_TENSOR(it->weight_type = 0, SLUICE_ERROR_UNSUPPORTED, "w has the type F64");
    REFUSES_TENSOR(it->weight_type = 63, invalid, "w: the weight type 63");
    REFUSES_TENSOR(it->weight_type = SLUICE_TYPE_Q8_0, invalid, "w: a row of Q8_0");
    REFUSES_TENSOR(it->shape = down_shape, invalid, "w has the shape [3, 5, 7]");
    REFUSES_TENSOR(it->dimension_count = 0, invalid, "w has the shape []");
    REFUSES_TENSOR(it->size--, invalid, "w has 839 bytes");
    REFUSES_TENSOR(it->size = UINT64_MAX, invalid, "w: ");
    REFUSES_TENSOR(it->data = NULL, invalid, "w: the host pointer is NULL");
    tensors[0] = nameless;
    CHECK(block == NULL);
}

#define REFUSES_BATCH(change, cause)                                                               \
    (batch = batch_in(buffer), (change),                                                           \
     INVALID(sluice_feed_forward_run(block, &batch, NULL, &done), cause))

static void a_call_checks_its_batch(sluice_device *device) {
    sluice_device *other = open_device(0);
    sluice_buffer *buffer = new_buffer(device, sizeof(token));
    sluice_buffer *foreign = new_buffer(other, sizeof(token));
    sluice_feed_forward *block = new_block(device, ONE_SLOT);
    sluice_feed_forward_shape shape = {.struct_size = sizeof shape};
    sluice_feed_forward_batch batch;
    sluice_point done = {7, 7};
    INVALID(sluice_feed_forward_get_shape(block, 1, &shape), "no layer 1");
    REFUSES_BATCH(batch.struct_size = 0, "struct_size");
    REFUSES_BATCH(batch.flags = 1U << 31, "flags");
    REFUSES_BATCH(batch.reserved = 1, "reserved");
    REFUSES_BATCH(batch.layer = SIZE_MAX, "no layer");
    REFUSES_BATCH(batch.batch = UINT64_MAX, "overflows");
    REFUSES_BATCH(batch.experts_per_token = 0, "each token is 0");
    REFUSES_BATCH(batch.ids_offset += 4, "past the end");
    REFUSES_BATCH(batch.x_offset = UINT64_MAX, "overflow");
    REFUSES_BATCH(batch.weights_offset++, "multiple of 4");
    REFUSES_BATCH(batch.y_offset += 4, "y overlaps the ids");
    REFUSES_BATCH(batch.ids = foreign, "another device");
    CHECK(shape.width == 0 && done.semaphore == 7 && done.value == 7);
    sluice_feed_forward_destroy(block);
    sluice_buffer_destroy(buffer);
    sluice_buffer_destroy(foreign);
    sluice_device_destroy(other);
}

static void a_block_outlives_its_device(uint64_t budget) {
    sluice_device *device = open_device(0);
    sluice_feed_forward *block = new_block(device, budget);
    sluice_buffer *buffer = new_buffer(device, sizeof(token));
    const sluice_feed_forward_batch batch = batch_in(buffer);
    sluice_experts_stats stats = {.struct_size = sizeof stats};
    sluice_point point;
    OK(sluice_upload(buffer, 0, &input, sizeof input, NULL, &point));
    OK(sluice_feed_forward_run(block, &batch, &point, &point));
    sluice_device_destroy(device);
    const sluice_status state = SLUICE_ERROR_INVALID_STATE;
    FAILS(sluice_feed_forward_run(block, &batch, NULL, &point), state, "destroyed");
    FAILS(sluice_feed_forward_get_stats(block, &stats), state, "destroyed");
    sluice_buffer_destroy(buffer);
    sluice_feed_forward_destroy(block);
}

int main(void) {
    tensors[0] = tensor_of(up, sizeof up, up_shape, 3);
    tensors[1] = tensor_of(down, sizeof down, down_shape, 3);
    tensors[2] = tensor_of(up_bias, sizeof up_bias, up_shape, 2);
    tensors[3] = tensor_of(down_bias, sizeof down_bias, down_shape, 2);
    const device_test tests[] = {a_layer_runs_again_after_a_bad_id, a_block_checks_its_descriptor,
                                 a_bad_tensor_is_named, a_call_checks_its_batch, check_usable};
    run_on_both_routes(tests, COUNT(tests));
    a_block_outlives_its_device(0);
    a_block_outlives_its_device(ONE_SLOT);
    return 0;
}
