// NULL for every pointer of every function: an error that names it, and no output written.
#include "fixtures.h"

#define REFUSES_NULL(call, name) INVALID(call, name "` is NULL")

static uint8_t bytes[64];
static sluice_device *device;
static sluice_buffer *buffer;
static const sluice_point reached;
static sluice_point done = {7, 7};

static void adapters_and_devices(void) {
    sluice_adapter_list *list = NULL;
    uint32_t count = 777;
    sluice_adapter_info adapter = {.struct_size = sizeof adapter};
    REFUSES_NULL(sluice_adapter_list_create(NULL, &count), "list");
    REFUSES_NULL(sluice_adapter_list_create(&list, NULL), "count");
    CHECK(list == NULL && count == 777);
    OK(sluice_adapter_list_create(&list, &count));
    REFUSES_NULL(sluice_adapter_list_get(NULL, 0, &adapter), "list");
    REFUSES_NULL(sluice_adapter_list_get(list, 0, NULL), "info");
    sluice_adapter_list_destroy(list);

    sluice_device_info info = {.struct_size = sizeof info};
    sluice_device_stats stats = {.struct_size = sizeof stats, .uploaded = 7};
    REFUSES_NULL(sluice_device_create(NULL, NULL), "out");
    REFUSES_NULL(sluice_device_get_adapter(NULL, &adapter), "device");
    REFUSES_NULL(sluice_device_get_adapter(device, NULL), "info");
    REFUSES_NULL(sluice_device_get_info(NULL, &info), "device");
    REFUSES_NULL(sluice_device_get_info(device, NULL), "info");
    REFUSES_NULL(sluice_device_get_stats(NULL, &stats), "device");
    REFUSES_NULL(sluice_device_get_stats(device, NULL), "stats");
    REFUSES_NULL(sluice_device_set_transfer_queue(NULL, SLUICE_QUEUE_COMPUTE), "device");
    CHECK(adapter.name == NULL && info.workers == 0 && stats.uploaded == 7);
}

static void buffers_and_pinned_memory(void) {
    sluice_buffer *made = NULL;
    sluice_buffer_info buffer_info = {.struct_size = sizeof buffer_info};
    REFUSES_NULL(sluice_buffer_create(NULL, 1, &made), "device");
    REFUSES_NULL(sluice_buffer_create(device, 1, NULL), "out");
    REFUSES_NULL(sluice_buffer_get_info(NULL, &buffer_info), "buffer");
    REFUSES_NULL(sluice_buffer_get_info(buffer, NULL), "info");
    CHECK(made == NULL && buffer_info.size == 0);

    void *data = NULL;
    sluice_pinned *pinned = NULL;
    sluice_pinned_info pinned_info = {.struct_size = sizeof pinned_info};
    REFUSES_NULL(sluice_pinned_create(NULL, 1, &data, &pinned), "device");
    REFUSES_NULL(sluice_pinned_create(device, 1, NULL, &pinned), "data");
    REFUSES_NULL(sluice_pinned_create(device, 1, &data, NULL), "out");
    REFUSES_NULL(sluice_pinned_register(NULL, bytes, 1, &pinned), "device");
    INVALID(sluice_pinned_register(device, NULL, 1, &pinned), "host pointer is NULL");
    REFUSES_NULL(sluice_pinned_register(device, bytes, 1, NULL), "out");
    CHECK(data == NULL && pinned == NULL);
    OK(sluice_pinned_create(device, 1, &data, &pinned));
    REFUSES_NULL(sluice_pinned_get_info(NULL, &pinned_info), "pinned");
    REFUSES_NULL(sluice_pinned_get_info(pinned, NULL), "info");
    sluice_pinned_destroy(pinned);
}

static void transfers(void) {
    REFUSES_NULL(sluice_upload(NULL, 0, bytes, 1, NULL, &done), "dst");
    INVALID(sluice_upload(buffer, 0, NULL, 1, NULL, &done), "host pointer is NULL");
    REFUSES_NULL(sluice_upload(buffer, 0, bytes, 1, NULL, NULL), "done");
    REFUSES_NULL(sluice_download(NULL, 0, bytes, 1, NULL, &done), "src");
    INVALID(sluice_download(buffer, 0, NULL, 1, NULL, &done), "host pointer is NULL");
    REFUSES_NULL(sluice_download(buffer, 0, bytes, 1, NULL, NULL), "done");

    sluice_upload_region up[] = {{buffer, 0, bytes, 1}, {NULL, 0, bytes, 1}, {buffer, 0, NULL, 1}};
    REFUSES_NULL(sluice_upload_batch(NULL, up, 1, NULL, &done), "device");
    REFUSES_NULL(sluice_upload_batch(device, NULL, 1, NULL, &done), "regions");
    REFUSES_NULL(sluice_upload_batch(device, up, 1, NULL, NULL), "done");
    REFUSES_NULL(sluice_upload_batch(device, up + 1, 1, NULL, &done), "dst");
    INVALID(sluice_upload_batch(device, up + 2, 1, NULL, &done), "host pointer is NULL");

    sluice_download_region down[] = {
        {buffer, 0, bytes, 1}, {NULL, 0, bytes, 1}, {buffer, 0, NULL, 1}};
    REFUSES_NULL(sluice_download_batch(NULL, down, 1, NULL, &done), "device");
    REFUSES_NULL(sluice_download_batch(device, NULL, 1, NULL, &done), "regions");
    REFUSES_NULL(sluice_download_batch(device, down, 1, NULL, NULL), "done");
    REFUSES_NULL(sluice_download_batch(device, down + 1, 1, NULL, &done), "src");
    INVALID(sluice_download_batch(device, down + 2, 1, NULL, &done), "host pointer is NULL");
    CHECK(stats_of(device).uploaded == 0 && stats_of(device).downloaded == 0);
}

static void points(void) {
    REFUSES_NULL(sluice_wait(NULL, &reached, 0), "device");
    REFUSES_NULL(sluice_wait(device, NULL, 0), "point");
    REFUSES_NULL(sluice_flush(NULL, &reached, 0), "device");
    REFUSES_NULL(sluice_flush(device, NULL, 0), "point");
    REFUSES_NULL(sluice_join(NULL, &reached, 1, &done), "device");
    REFUSES_NULL(sluice_join(device, NULL, 1, &done), "points");
    REFUSES_NULL(sluice_join(device, &reached, 1, NULL), "done");
}

static void streams(void) {
    const sluice_weight weight = {bytes, sizeof bytes}, nowhere = {NULL, 1};
    sluice_stream_desc desc = {.struct_size = sizeof desc, .weights = &weight, .weight_count = 1};
    sluice_stream *stream = NULL;
    REFUSES_NULL(sluice_stream_create(NULL, &desc, &stream), "device");
    REFUSES_NULL(sluice_stream_create(device, NULL, &stream), "desc");
    REFUSES_NULL(sluice_stream_create(device, &desc, NULL), "out");
    desc.weights = NULL;
    REFUSES_NULL(sluice_stream_create(device, &desc, &stream), "weights");
    desc.weights = &nowhere;
    INVALID(sluice_stream_create(device, &desc, &stream), "host pointer is NULL");
    CHECK(stream == NULL);

    stream = new_stream(device, &weight, 1, MIB);
    sluice_slot slot = {.struct_size = sizeof slot};
    sluice_stream_info info = {.struct_size = sizeof info};
    REFUSES_NULL(sluice_stream_acquire(NULL, 0, &slot), "stream");
    REFUSES_NULL(sluice_stream_acquire(stream, 0, NULL), "slot");
    REFUSES_NULL(sluice_stream_release(NULL, 0, NULL), "stream");
    REFUSES_NULL(sluice_stream_get_info(NULL, &info), "stream");
    REFUSES_NULL(sluice_stream_get_info(stream, NULL), "info");
    // The refused call must not have taken the weight.
    OK(sluice_stream_acquire(stream, 0, &slot));
    sluice_stream_destroy(stream);
}

static void matmuls(void) {
    sluice_matmul_desc desc = {.struct_size = sizeof desc, .weight_type = SLUICE_TYPE_F32};
    REFUSES_NULL(sluice_matmul(NULL, &desc, NULL, &done), "device");
    REFUSES_NULL(sluice_matmul(device, NULL, NULL, &done), "desc");
    INVALID(sluice_matmul(device, &desc, NULL, &done), "desc->weights");
    desc.weights = buffer;
    REFUSES_NULL(sluice_matmul(device, &desc, NULL, &done), "desc->x");
    desc.x = buffer;
    REFUSES_NULL(sluice_matmul(device, &desc, NULL, &done), "desc->y");
    desc.y = buffer;
    REFUSES_NULL(sluice_matmul(device, &desc, NULL, NULL), "done");
}

static void measurements(void) {
    sluice_perf *perf;
    REFUSES_NULL(sluice_perf_create(NULL, NULL), "out");
    REFUSES_NULL(sluice_perf_start(NULL), "perf");
    REFUSES_NULL(sluice_perf_stop(NULL), "perf");
    OK(sluice_perf_create(NULL, &perf));
    OK(sluice_perf_start(perf));
    OK(sluice_perf_stop(perf));

    sluice_status (*const accessors[])(const sluice_perf *, double *, double *) = {
        sluice_perf_timer,       sluice_perf_cycles,          sluice_perf_instructions,
        sluice_perf_cache_miss,  sluice_perf_tlb_miss,        sluice_perf_branch_miss,
        sluice_perf_page_faults, sluice_perf_context_switches};
    double mean = -1, stdev = -1;
    for (size_t i = 0; i < COUNT(accessors); i++) {
        REFUSES_NULL(accessors[i](NULL, &mean, &stdev), "perf");
        REFUSES_NULL(accessors[i](perf, NULL, &stdev), "mean");
    }
    const double *values = NULL;
    size_t count = 7;
    REFUSES_NULL(sluice_perf_counter(NULL, "duration_time", &mean, &stdev), "perf");
    REFUSES_NULL(sluice_perf_counter(perf, NULL, &mean, &stdev), "name");
    REFUSES_NULL(sluice_perf_counter(perf, "duration_time", NULL, &stdev), "mean");
    REFUSES_NULL(sluice_perf_values(NULL, "duration_time", &values, &count), "perf");
    REFUSES_NULL(sluice_perf_values(perf, NULL, &values, &count), "name");
    REFUSES_NULL(sluice_perf_values(perf, "duration_time", NULL, &count), "values");
    REFUSES_NULL(sluice_perf_values(perf, "duration_time", &values, NULL), "count");
    CHECK(mean == -1 && stdev == -1 && values == NULL && count == 7);
    sluice_perf_destroy(perf);
}

int main(void) {
    CHECK(sluice_last_error() != NULL);
    sluice_adapter_list_destroy(NULL);
    sluice_buffer_destroy(NULL);
    sluice_device_destroy(NULL);
    sluice_perf_destroy(NULL);
    sluice_pinned_destroy(NULL);
    sluice_stream_destroy(NULL);

    device = open_device(0);
    buffer = new_buffer(device, sizeof bytes);
    adapters_and_devices();
    buffers_and_pinned_memory();
    transfers();
    points();
    streams();
    matmuls();
    measurements();
    CHECK(done.semaphore == 7 && done.value == 7);
    check_usable(device);
    sluice_buffer_destroy(buffer);
    sluice_device_destroy(device);
    return 0;
}
