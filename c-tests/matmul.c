// y = W x against the CPU. All values are small integers, so every sum is exact in any order.
#include "fixtures.h"

typedef struct {
    uint32_t type;
    size_t rows, columns, size;
    float *values;
    uint8_t *encoded;
} matrix;

// Each is -1, 0 or 1.
static float *random_values(size_t count, uint32_t seed) {
    float *values = calloc(count, sizeof(float));
    CHECK(values != NULL);
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)(next_random(&seed) % 3) - 1;
    }
    return values;
}

static matrix random_matrix(uint32_t type, size_t rows, size_t columns, uint32_t seed) {
    size_t count = rows * columns, size = count * (type == SLUICE_TYPE_F32 ? 4 : 2);
    matrix w = {type, rows, columns, size, random_values(count, seed), random_bytes(size, 0)};
    if (type == SLUICE_TYPE_F32) {
        memcpy(w.encoded, w.values, size);
        return w;
    }
    const uint16_t one = type == SLUICE_TYPE_F16 ? 0x3c00 : 0x3f80, sign = 0x8000;
    for (size_t i = 0; i < count; i++) {
        uint16_t bits = (w.values[i] != 0 ? one : 0) | (w.values[i] < 0 ? sign : 0);
        memcpy(w.encoded + 2 * i, &bits, 2);
    }
    return w;
}

static void free_matrix(matrix w) {
    free(w.values);
    free(w.encoded);
}

// Frees x and gives y.
static float *multiply(matrix w, float *x, size_t batch) {
    float *y = calloc(batch * w.rows, sizeof(float));
    CHECK(y != NULL);
    for (size_t i = 0; i < batch * w.rows; i++) {
        for (size_t k = 0; k < w.columns; k++) {
            y[i] += w.values[i % w.rows * w.columns + k] * x[i / w.rows * w.columns + k];
        }
    }
    free(x);
    return y;
}

// By value, since a GPU may give -0 where the CPU gives 0.
static void check_values(sluice_device *device, sluice_buffer *buffer, uint64_t offset,
                         const float *expected, size_t count, sluice_point after) {
    float *actual = random_values(count, 0);
    OK(sluice_download(buffer, offset, actual, count * sizeof(float), &after, &after));
    finish(device, after);
    for (size_t i = 0; i < count; i++) {
        CHECK(actual[i] == expected[i]);
    }
    free(actual);
}

static void check_shape(sluice_device *device, matrix w, size_t batch) {
    enum { GUARD = 12 };
    size_t x_size = batch * w.columns * sizeof(float), y_size = batch * w.rows * sizeof(float);
    sluice_matmul_desc desc = {.struct_size = sizeof desc,
                               .weight_type = w.type,
                               .rows = w.rows,
                               .columns = w.columns,
                               .batch = batch,
                               .weights = new_buffer(device, w.size + 4),
                               .weights_offset = w.type == SLUICE_TYPE_F32 ? 4 : 2,
                               .x = new_buffer(device, x_size + 4),
                               .x_offset = 4,
                               .y = new_buffer(device, y_size + 2 * GUARD),
                               .y_offset = GUARD};
    float *values = random_values(batch * w.columns, 1);
    uint8_t *guards = random_bytes(y_size + 2 * GUARD, 2);
    write_buffer(device, desc.weights, desc.weights_offset, w.encoded, w.size);
    write_buffer(device, desc.x, desc.x_offset, values, x_size);
    write_buffer(device, desc.y, 0, guards, y_size + 2 * GUARD);
    sluice_point done;
    OK(sluice_matmul(device, &desc, NULL, &done));

    values = multiply(w, values, batch);
    check_values(device, desc.y, GUARD, values, batch * w.rows, done);
    CHECK(holds(device, desc.y, 0, guards, GUARD, NULL));
    CHECK(holds(device, desc.y, GUARD + y_size, guards + GUARD + y_size, GUARD, NULL));
    sluice_buffer_destroy(desc.weights);
    sluice_buffer_destroy(desc.x);
    sluice_buffer_destroy(desc.y);
    free(guards);
    free(values);
}

static void every_type_and_odd_shape_at_an_offset(sluice_device *device) {
    const size_t shapes[][3] = {{1, 1, 1}, {33, 71, 1}, {67, 129, 19}};
    for (uint32_t type = SLUICE_TYPE_F32; type <= SLUICE_TYPE_BF16; type++) {
        for (uint32_t i = 0; i < COUNT(shapes); i++) {
            matrix w = random_matrix(type, shapes[i][0], shapes[i][1], type + i);
            check_shape(device, w, shapes[i][2]);
            free_matrix(w);
        }
    }
}

static void streamed_layers_chain_on_the_gpu(sluice_device *device) {
    enum { LAYERS = 4, BATCH = 3, WIDEST = 41 };
    const size_t widths[LAYERS + 1] = {37, WIDEST, 29, 35, 31};
    matrix layers[LAYERS];
    sluice_weight weights[LAYERS];
    for (uint32_t i = 0; i < LAYERS; i++) {
        layers[i] = random_matrix(SLUICE_TYPE_F32 + i % 3, widths[i + 1], widths[i], i + 7);
        weights[i] = (sluice_weight){layers[i].encoded, layers[i].size};
    }
    sluice_stream *stream = new_stream(device, weights, LAYERS, 8 * KIB);
    sluice_buffer *activations[] = {new_buffer(device, BATCH * WIDEST * sizeof(float)),
                                    new_buffer(device, BATCH * WIDEST * sizeof(float))};
    for (uint32_t pass = 0; pass < 3; pass++) {
        float *values = random_values(BATCH * widths[0], pass);
        write_buffer(device, activations[0], 0, values, BATCH * widths[0] * sizeof(float));
        sluice_point point = {0};
        for (size_t i = 0; i < LAYERS; i++) {
            sluice_matmul_desc desc = {.struct_size = sizeof desc,
                                       .flags = SLUICE_MATMUL_FULL_PRECISION,
                                       .weight_type = layers[i].type,
                                       .rows = layers[i].rows,
                                       .columns = layers[i].columns,
                                       .batch = BATCH,
                                       .stream = stream,
                                       .weight_index = i,
                                       .x = activations[i % 2],
                                       .y = activations[(i + 1) % 2]};
            OK(sluice_matmul(device, &desc, &point, &point));
            values = multiply(layers[i], values, BATCH);
        }
        check_values(device, activations[LAYERS % 2], 0, values, BATCH * widths[LAYERS], point);
        free(values);
    }
    sluice_stream_destroy(stream);
    sluice_buffer_destroy(activations[0]);
    sluice_buffer_destroy(activations[1]);
    for (size_t i = 0; i < LAYERS; i++) {
        free_matrix(layers[i]);
    }
}

int main(void) {
    const device_test tests[] = {every_type_and_odd_shape_at_an_offset,
                                 streamed_layers_chain_on_the_gpu};
    run_on_both_routes(tests, COUNT(tests));
    return 0;
}
