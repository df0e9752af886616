// Runs layers whose weights do not fit in the GPU memory that they are given.
//
//   cargo build --release
//   cc examples/stream_matmul.c -Iinclude -Ltarget/release -lsluice -lm -o target/stream_matmul
//   LD_LIBRARY_PATH=target/release target/stream_matmul
#include <math.h>
#include <sluice.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LAYERS = 16, WIDTH = 256, BATCH = 4, PASSES = 5 };

// An engine would map these from its model file.
static float weights[LAYERS][WIDTH][WIDTH];
static float input[BATCH][WIDTH], output[BATCH][WIDTH];

static void check(sluice_status status) {
    if (status != SLUICE_OK) {
        fprintf(stderr, "stream_matmul: %s\n", sluice_last_error());
        exit(EXIT_FAILURE);
    }
}

// The variance is 1 / WIDTH, so activations keep their size from layer to layer.
static float random_value(void) {
    return (2 * (float)rand() / (float)RAND_MAX - 1) * sqrtf(3.0F / WIDTH);
}

// Queues the whole pass and waits once. Activations alternate between two buffers on the GPU.
static void run_pass(sluice_device *device, sluice_stream *stream, sluice_buffer *activations[2]) {
    sluice_point point;
    check(sluice_upload(activations[0], 0, input, sizeof input, NULL, &point));
    for (size_t layer = 0; layer < LAYERS; layer++) {
        sluice_matmul_desc matmul = {
            .struct_size = sizeof matmul,
            .weight_type = SLUICE_TYPE_F32,
            .rows = WIDTH,
            .columns = WIDTH,
            .batch = BATCH,
            .stream = stream,
            .weight_index = layer,
            .x = activations[layer % 2],
            .y = activations[(layer + 1) % 2],
        };
        check(sluice_matmul(device, &matmul, &point, &point));
    }
    check(sluice_download(activations[LAYERS % 2], 0, output, sizeof output, &point, &point));
    check(sluice_wait(device, &point, SLUICE_FOREVER));
}

static int count_wrong_values(void) {
    int wrong = 0;
    for (int token = 0; token < BATCH; token++) {
        float x[WIDTH];
        memcpy(x, input[token], sizeof x);
        for (int layer = 0; layer < LAYERS; layer++) {
            float y[WIDTH] = {0};
            for (int row = 0; row < WIDTH; row++) {
                for (int k = 0; k < WIDTH; k++) {
                    y[row] += weights[layer][row][k] * x[k];
                }
            }
            memcpy(x, y, sizeof x);
        }
        for (int row = 0; row < WIDTH; row++) {
            wrong += !(fabsf(output[token][row] - x[row]) < 1e-5F);
        }
    }
    return wrong;
}

int main(void) {
    sluice_weight in_order_of_use[LAYERS];
    for (int layer = 0; layer < LAYERS; layer++) {
        for (int i = 0; i < WIDTH * WIDTH; i++) {
            weights[layer][i / WIDTH][i % WIDTH] = random_value();
        }
        in_order_of_use[layer] = (sluice_weight){weights[layer], sizeof weights[layer]};
    }
    for (int i = 0; i < BATCH * WIDTH; i++) {
        input[i / WIDTH][i % WIDTH] = random_value();
    }

    sluice_device *device;
    sluice_stream *stream;
    sluice_buffer *activations[2];
    sluice_perf *perf;
    sluice_stream_desc desc = {
        .struct_size = sizeof desc,
        .weights = in_order_of_use,
        .weight_count = LAYERS,
        .budget = sizeof weights / 4,
    };
    check(sluice_device_create(NULL, &device));
    check(sluice_stream_create(device, &desc, &stream));
    check(sluice_buffer_create(device, sizeof input, &activations[0]));
    check(sluice_buffer_create(device, sizeof input, &activations[1]));
    check(sluice_perf_create(NULL, &perf));

    run_pass(device, stream, activations); // Not timed: it compiles the shader.
    for (int pass = 0; pass < PASSES; pass++) {
        check(sluice_perf_start(perf));
        run_pass(device, stream, activations);
        check(sluice_perf_stop(perf));
    }

    double mean, stdev;
    check(sluice_perf_timer(perf, &mean, &stdev));
    int wrong = count_wrong_values();
    printf("%zu KiB of weights through %zu KiB of GPU memory: %.2f +- %.2f ms per pass\n",
           sizeof weights / 1024, (size_t)desc.budget / 1024, mean * 1e3, stdev * 1e3);
    printf("%d of %d values match the CPU's\n", BATCH * WIDTH - wrong, BATCH * WIDTH);

    sluice_perf_destroy(perf);
    sluice_buffer_destroy(activations[0]);
    sluice_buffer_destroy(activations[1]);
    sluice_stream_destroy(stream);
    sluice_device_destroy(device);
    return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
