#include "linear.h"

#include "fail.h"
#include <sluice.h>
#include <stdio.h>
#include <stdlib.h>

struct Offload {
    sluice_device *device;
    sluice_stream *stream;
    sluice_buffer *x, *y;
    bool always;
    size_t calls, calls_on_gpu;
};

Offload *offload_create(const Model *model, uint64_t budget, size_t max_batch, bool always) {
    sluice_weight weights[LINEARS];
    uint64_t row_sizes[LINEARS];
    for (size_t i = 0; i < LINEARS; i++) {
        const Matrix *matrix = &model->linears[i];
        check(sluice_row_size(SLUICE_TYPE_BF16, matrix->columns, &row_sizes[i]));
        weights[i] = (sluice_weight){matrix->values, matrix->rows * row_sizes[i]};
    }
    sluice_stream_desc desc = {
        .struct_size = sizeof desc,
        .weights = weights,
        .weight_count = LINEARS,
        .budget = budget,
        // With these the stream may split a matrix, so the logits' 54 MiB can exceed the budget.
        .row_sizes = row_sizes,
    };
    size_t most_inputs = max_batch * FEED_FORWARD_WIDTH;
    size_t most_outputs = most_inputs > VOCABULARY ? most_inputs : VOCABULARY;

    Offload *offload = allocate(1, sizeof *offload);
    offload->always = always;
    check(sluice_device_create(NULL, &offload->device));
    check(sluice_stream_create(offload->device, &desc, &offload->stream));
    check(sluice_buffer_create(offload->device, most_inputs * sizeof(float), &offload->x));
    check(sluice_buffer_create(offload->device, most_outputs * sizeof(float), &offload->y));
    return offload;
}

static bool is_worth_offloading(const Offload *offload, const Matrix *matrix, size_t batch) {
    sluice_offload_desc desc = {
        .struct_size = sizeof desc,
        .op = SLUICE_OP_MATMUL,
        .location = SLUICE_LOCATION_HOST,
        .weight_type = SLUICE_TYPE_BF16,
        .rows = matrix->rows,
        .columns = matrix->columns,
        .batch = batch,
    };
    sluice_offload_decision decision = {.struct_size = sizeof decision};
    check(sluice_should_offload(offload->device, &desc, &decision));
    return decision.offload;
}

// While the CPU works between two of these calls, the stream sends the next weights.
static void linear_on_gpu(const Offload *offload, const Matrix *matrix, size_t index,
                          const float *x, float *y, size_t batch) {
    sluice_matmul_desc matmul = {
        .struct_size = sizeof matmul,
        // Rounding x to BF16 is faster, but would tip a close choice between two tokens.
        .flags = SLUICE_MATMUL_FULL_PRECISION,
        .weight_type = SLUICE_TYPE_BF16,
        .rows = matrix->rows,
        .columns = matrix->columns,
        .batch = batch,
        .stream = offload->stream,
        .weight_index = index,
        .x = offload->x,
        .y = offload->y,
    };
    sluice_point point;
    check(sluice_upload(offload->x, 0, x, batch * matrix->columns * sizeof *x, NULL, &point));
    check(sluice_matmul(offload->device, &matmul, &point, &point));
    check(sluice_download(offload->y, 0, y, batch * matrix->rows * sizeof *y, &point, &point));
    check(sluice_wait(offload->device, &point, SLUICE_FOREVER));
}

// Separate sums let the compiler use vectors. Every width in the model is a multiple of LANES.
static float row_product(const bf16 *row, const float *x, size_t columns) {
    enum { LANES = 16 };
    float sums[LANES] = {0}, total = 0;
    for (size_t column = 0; column < columns; column += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            sums[lane] += widen(row[column + lane]) * x[column + lane];
        }
    }
    for (size_t lane = 0; lane < LANES; lane++) {
        total += sums[lane];
    }
    return total;
}

static void linear_on_cpu(const Matrix *matrix, const float *x, float *y, size_t batch) {
    size_t rows = matrix->rows, columns = matrix->columns;
    for (size_t row = 0; row < rows; row++) {
        for (size_t token = 0; token < batch; token++) {
            y[token * rows + row] =
                row_product(matrix->values + row * columns, x + token * columns, columns);
        }
    }
}

void linear(const Model *model, Offload *offload, size_t index, const float *x, float *y,
            size_t batch) {
    const Matrix *matrix = &model->linears[index];
    if (offload && (offload->always || is_worth_offloading(offload, matrix, batch))) {
        linear_on_gpu(offload, matrix, index, x, y, batch);
        offload->calls_on_gpu++;
    } else {
        linear_on_cpu(matrix, x, y, batch);
    }
    if (offload) {
        offload->calls++;
    }
}

void offload_report(const Offload *offload) {
    const double mib = 1 << 20;
    sluice_adapter_info adapter = {.struct_size = sizeof adapter};
    sluice_stream_info stream = {.struct_size = sizeof stream};
    sluice_device_stats moved = {.struct_size = sizeof moved};
    check(sluice_device_get_adapter(offload->device, &adapter));
    check(sluice_stream_get_info(offload->stream, &stream));
    check(sluice_device_get_stats(offload->device, &moved));
    printf("%zu of %zu matmuls ran on %s\n", offload->calls_on_gpu, offload->calls, adapter.name);
    printf("%.1f MiB went up and %.1f MiB came down; weights took %.1f MiB of GPU memory\n",
           (double)moved.uploaded_bytes / mib, (double)moved.downloaded_bytes / mib,
           (double)(stream.ring_bytes + stream.resident_bytes) / mib);
}

void offload_destroy(Offload *offload) {
    sluice_buffer_destroy(offload->x);
    sluice_buffer_destroy(offload->y);
    sluice_stream_destroy(offload->stream);
    sluice_device_destroy(offload->device);
    free(offload);
}
