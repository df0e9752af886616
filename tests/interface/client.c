// The main job, for building against a header whose structs are smaller or larger than the
// library's. Each struct is followed by bytes that the library must neither read nor write.
#include "../../c-tests/check.h"

enum { GUARD = 64, PATTERN = 0xa5, STRUCTS = 8 };

static struct {
    unsigned char *bytes;
    size_t size;
} made[STRUCTS];
static size_t made_count;

static void *guarded(uint32_t size) {
    unsigned char *bytes = calloc(1, size + GUARD);
    CHECK(bytes != NULL && made_count < STRUCTS);
    memcpy(bytes, &size, sizeof size);
    memset(bytes + size, PATTERN, GUARD);
    made[made_count].bytes = bytes;
    made[made_count++].size = size;
    return bytes;
}

#define GUARDED(type, name) type *name = guarded(sizeof(type))

static void multiply(sluice_device *device) {
    static const float matrix[2][2] = {{1, 2}, {3, 4}}, input[2] = {10, 100};
    const sluice_weight weight = {matrix, sizeof matrix};
    GUARDED(sluice_stream_desc, desc);
    GUARDED(sluice_stream_info, info);
    GUARDED(sluice_matmul_desc, op);
    desc->weights = &weight;
    desc->weight_count = 1;
    desc->budget = 4096;
    OK(sluice_stream_create(device, desc, &op->stream));
    OK(sluice_stream_get_info(op->stream, info));
    CHECK(info->budget == 4096 && info->struct_size == sizeof *info);

    float output[2];
    sluice_point point;
    op->weight_type = SLUICE_TYPE_F32;
    op->rows = op->columns = 2;
    op->batch = 1;
    OK(sluice_buffer_create(device, sizeof input, &op->x));
    OK(sluice_buffer_create(device, sizeof output, &op->y));
    OK(sluice_upload(op->x, 0, input, sizeof input, NULL, &point));
    OK(sluice_matmul(device, op, &point, &point));
    OK(sluice_download(op->y, 0, output, sizeof output, &point, &point));
    OK(sluice_wait(device, &point, SLUICE_FOREVER));
    CHECK(output[0] == 210 && output[1] == 430);
    sluice_buffer_destroy(op->x);
    sluice_buffer_destroy(op->y);
    sluice_stream_destroy(op->stream);
}

int main(void) {
    GUARDED(sluice_device_desc, desc);
    GUARDED(sluice_device_info, info);
    GUARDED(sluice_perf_desc, perf_desc);
    GUARDED(sluice_perf_stats, stats);
    sluice_device *device;
    sluice_perf *perf;
    desc->workers = 1;
    OK(sluice_device_create(desc, &device));
    OK(sluice_device_get_info(device, info));
    CHECK(info->workers == 1);
    OK(sluice_perf_create(perf_desc, &perf));
    OK(sluice_perf_start(perf));
    multiply(device);
    OK(sluice_perf_stop(perf));
    OK(sluice_perf_get_stats(perf, "duration_time", stats));
    CHECK(stats->count == 1 && stats->mean > 0);
    sluice_perf_destroy(perf);
    sluice_device_destroy(device);
#ifdef LARGER
    info->later = 1;
    OK(sluice_device_create(desc, &device));
    OK(sluice_device_get_info(device, info));
    CHECK(info->later == 0);
    sluice_device_destroy(device);
    desc->later = 1;
    FAILS(sluice_device_create(desc, &device), SLUICE_ERROR_UNSUPPORTED, "update the library");
#endif
    for (size_t i = 0; i < made_count; i++) {
        for (size_t at = 0; at < GUARD; at++) {
            CHECK(made[i].bytes[made[i].size + at] == PATTERN);
        }
        free(made[i].bytes);
    }
    return 0;
}
