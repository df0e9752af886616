// NULL for every pointer of every function: an error that names it, and no output written.
#include "fixtures.h"
#include <vulkan/vulkan_core.h>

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
    sluice_device_stats stats = {.struct_size = sizeof stats, .uploaded_bytes = 7};
    sluice_ram_info ram = {.struct_size = sizeof ram};
    REFUSES_NULL(sluice_device_create(NULL, NULL), "out");
    REFUSES_NULL(sluice_device_get_adapter(NULL, &adapter), "device");
    REFUSES_NULL(sluice_device_get_adapter(device, NULL), "info");
    REFUSES_NULL(sluice_device_get_info(NULL, &info), "device");
    REFUSES_NULL(sluice_device_get_info(device, NULL), "info");
    REFUSES_NULL(sluice_device_get_stats(NULL, &stats), "device");
    REFUSES_NULL(sluice_device_get_stats(device, NULL), "stats");
    REFUSES_NULL(sluice_device_get_ram_info(NULL, &ram), "device");
    REFUSES_NULL(sluice_device_get_ram_info(device, NULL), "info");
    REFUSES_NULL(sluice_device_set_transfer_queue(NULL, SLUICE_QUEUE_COMPUTE), "device");
    CHECK(adapter.name == NULL && info.workers == 0 && stats.uploaded_bytes == 7);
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
    REFUSES_NULL(sluice_pinned_wrap(NULL, 1, bytes, bytes, &pinned), "device");
    REFUSES_NULL(sluice_pinned_wrap(device, 1, NULL, bytes, &pinned), "create_info");
    REFUSES_NULL(sluice_pinned_wrap(device, 1, bytes, bytes, NULL), "out");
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
    REFUSES_NULL(sluice_copy(NULL, 0, buffer, 1, 1, NULL, &done), "dst");
    REFUSES_NULL(sluice_copy(buffer, 0, NULL, 1, 1, NULL, &done), "src");
    REFUSES_NULL(sluice_copy(buffer, 0, buffer, 1, 1, NULL, NULL), "done");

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
    CHECK(stats_of(device).uploaded_bytes == 0 && stats_of(device).downloaded_bytes == 0);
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
    desc.weights = &weight;
    desc.ring_buffer_count = 1;
    REFUSES_NULL(sluice_stream_create(device, &desc, &stream), "ring_buffers");
    desc.ring_buffers = (sluice_buffer *const[]){NULL};
    INVALID(sluice_stream_create(device, &desc, &stream), "is NULL");
    CHECK(stream == NULL);

    stream = new_stream(device, &weight, 1, MIB);
    sluice_slot slot = {.struct_size = sizeof slot};
    sluice_stream_info info = {.struct_size = sizeof info};
    REFUSES_NULL(sluice_stream_request(NULL, 0, NULL, 0), "stream");
    REFUSES_NULL(sluice_stream_request(stream, 0, NULL, 1), "ranges");
    REFUSES_NULL(sluice_stream_acquire(NULL, 0, &slot), "stream");
    REFUSES_NULL(sluice_stream_acquire(stream, 0, NULL), "slot");
    REFUSES_NULL(sluice_stream_release(NULL, 0, NULL), "stream");
    REFUSES_NULL(sluice_stream_get_info(NULL, &info), "stream");
    REFUSES_NULL(sluice_stream_get_info(stream, NULL), "info");
    // The refused call must not have taken the weight.
    OK(sluice_stream_acquire(stream, 0, &slot));
    sluice_stream_destroy(stream);
}

static void expert_caches(void) {
    const sluice_experts_desc layered = {.struct_size = sizeof layered, .layer_count = 1};
    sluice_experts *experts = NULL;
    REFUSES_NULL(sluice_experts_create(device, &layered, &experts), "tensors_per_layer");
    CHECK(experts == NULL);

    experts = experts_of(device, bytes, sizeof bytes, 2);
    int32_t id = 0;
    sluice_expert_bank bank = {.struct_size = sizeof bank};
    sluice_fetch_result result = {.struct_size = sizeof result};
    sluice_fetch_desc desc = {.struct_size = sizeof desc, .batch = 1, .experts_per_token = 1};
    INVALID(sluice_experts_fetch(experts, &desc, NULL, &result), "ids: the pointer is NULL");
    desc.ids = &id;
    INVALID(sluice_experts_fetch(experts, &desc, NULL, &result), "slots: the pointer is NULL");
    desc.slots = &id;
    REFUSES_NULL(sluice_experts_fetch(NULL, &desc, NULL, &result), "experts");
    REFUSES_NULL(sluice_experts_fetch(experts, NULL, NULL, &result), "desc");
    REFUSES_NULL(sluice_experts_fetch(experts, &desc, NULL, NULL), "result");
    REFUSES_NULL(sluice_experts_release(NULL, 0, NULL), "experts");
    REFUSES_NULL(sluice_experts_get_bank(NULL, 0, &bank), "experts");
    REFUSES_NULL(sluice_experts_get_bank(experts, 0, NULL), "bank");
    REFUSES_NULL(sluice_experts_get_stats(experts, NULL), "stats");
    FAILS(sluice_experts_release(experts, 0, NULL), SLUICE_ERROR_INVALID_STATE, "no fetch");
    CHECK(result.ready.semaphore == 0 && bank.buffer == NULL);
    sluice_experts_destroy(experts);
}

static void adoption(void) {
    sluice_vulkan_info vulkan = {.struct_size = sizeof vulkan};
    REFUSES_NULL(sluice_device_get_vulkan(NULL, &vulkan), "device");
    REFUSES_NULL(sluice_device_get_vulkan(device, NULL), "info");
    CHECK(vulkan.instance == NULL);
    OK(sluice_device_get_vulkan(device, &vulkan));
    const VkDeviceCreateInfo create_info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO};
    const sluice_host_desc whole = {.struct_size = sizeof whole,
                                    .get_instance_proc_addr = vulkan.get_instance_proc_addr,
                                    .instance = vulkan.instance,
                                    .physical_device = vulkan.physical_device,
                                    .compute_queue = {info_of(device).compute_family, 0},
                                    .device = vulkan.device,
                                    .create_info = &create_info,
                                    .flags = SLUICE_HOST_UNSHARED_QUEUES};
    sluice_requirements *requirements = NULL;
    sluice_device *adopted = NULL;
    REFUSES_NULL(sluice_requirements_create(NULL, NULL, NULL, &requirements), "host");
    REFUSES_NULL(sluice_requirements_create(&whole, NULL, NULL, NULL), "out");
    REFUSES_NULL(sluice_device_adopt(NULL, NULL, &adopted), "host");
    REFUSES_NULL(sluice_device_adopt(&whole, NULL, NULL), "out");

    sluice_host_desc host = whole;
    host.get_instance_proc_addr = NULL;
    REFUSES_NULL(sluice_requirements_create(&host, NULL, NULL, &requirements), "proc_addr");
    REFUSES_NULL(sluice_device_adopt(&host, NULL, &adopted), "proc_addr");
    host = whole;
    host.instance = NULL;
    INVALID(sluice_requirements_create(&host, NULL, NULL, &requirements), "VkInstance is NULL");
    INVALID(sluice_device_adopt(&host, NULL, &adopted), "VkInstance is NULL");
    host = whole;
    host.physical_device = NULL;
    INVALID(sluice_requirements_create(&host, NULL, NULL, &requirements), "physical device");
    INVALID(sluice_device_adopt(&host, NULL, &adopted), "physical device");
    host = whole;
    host.device = NULL;
    INVALID(sluice_device_adopt(&host, NULL, &adopted), "VkDevice is NULL");
    host = whole;
    host.create_info = NULL;
    REFUSES_NULL(sluice_device_adopt(&host, NULL, &adopted), "create_info");
    host = whole;
    host.transfer_queue_count = 1;
    REFUSES_NULL(sluice_device_adopt(&host, NULL, &adopted), "transfer_queues");
    CHECK(requirements == NULL && adopted == NULL);

    sluice_requirements_info info = {.struct_size = sizeof info};
    OK(sluice_requirements_create(&whole, NULL, NULL, &requirements));
    REFUSES_NULL(sluice_requirements_get_info(NULL, &info), "requirements");
    REFUSES_NULL(sluice_requirements_get_info(requirements, NULL), "info");
    CHECK(info.create_info == NULL);
    sluice_requirements_destroy(requirements);
}

static void sharing(void) {
    const sluice_queue compute = {info_of(device).compute_family, info_of(device).compute_index};
    void *queue = NULL;
    REFUSES_NULL(sluice_device_lock_queue(NULL, compute, &queue), "device");
    REFUSES_NULL(sluice_device_lock_queue(device, compute, NULL), "vk_queue");
    // The refused call must not have taken the lock.
    FAILS(sluice_device_unlock_queue(device, compute), SLUICE_ERROR_INVALID_STATE, "not locked");
    REFUSES_NULL(sluice_device_unlock_queue(NULL, compute), "device");
    REFUSES_NULL(sluice_device_pause(NULL, 0), "device");
    REFUSES_NULL(sluice_device_resume(NULL), "device");
    REFUSES_NULL(sluice_device_calibrate(NULL, NULL), "device");

    sluice_buffer_info info = {.struct_size = sizeof info};
    OK(sluice_buffer_get_info(buffer, &info));
    const VkBufferCreateInfo made_with = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = 1};
    sluice_buffer *wrapped = NULL;
    REFUSES_NULL(sluice_buffer_wrap(NULL, info.vk_buffer, &made_with, 0, &wrapped), "device");
    INVALID(sluice_buffer_wrap(device, 0, &made_with, 0, &wrapped), "VkBuffer is NULL");
    REFUSES_NULL(sluice_buffer_wrap(device, info.vk_buffer, NULL, 0, &wrapped), "create_info");
    REFUSES_NULL(sluice_buffer_wrap(device, info.vk_buffer, &made_with, 0, NULL), "out");
    INVALID(sluice_cmd_acquire(NULL, buffer, 0, 1), "VkCommandBuffer is NULL");
    INVALID(sluice_cmd_release(NULL, buffer, 0, 1), "VkCommandBuffer is NULL");
    REFUSES_NULL(sluice_cmd_acquire(bytes, NULL, 0, 1), "buffer");
    REFUSES_NULL(sluice_cmd_release(bytes, NULL, 0, 1), "buffer");
    CHECK(queue == NULL && wrapped == NULL);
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

static void feed_forward_blocks(void) {
    const uint64_t ones[] = {1, 1};
    sluice_tensor_info tensor = {.struct_size = sizeof tensor,
                                 .weight_type = SLUICE_TYPE_F32,
                                 .dimension_count = COUNT(ones),
                                 .size = sizeof(float)};
    sluice_feed_forward_layer layer = {.gate = NULL};
    sluice_feed_forward_desc desc = {.struct_size = sizeof desc, .layer_count = 1};
    sluice_feed_forward *block = NULL;
    REFUSES_NULL(sluice_feed_forward_create(device, &desc, &block), "desc->layers");
    desc.layers = &layer;
    REFUSES_NULL(sluice_feed_forward_create(device, &desc, &block), "layers[0].up");
    layer.gate = layer.up = &tensor;
    REFUSES_NULL(sluice_feed_forward_create(device, &desc, &block), "layers[0].gate->shape");
    tensor.shape = ones;
    REFUSES_NULL(sluice_feed_forward_create(device, &desc, &block), "layers[0].down");
    layer.down = &tensor;
    INVALID(sluice_feed_forward_create(device, &desc, &block), "host pointer is NULL");
    tensor.data = bytes;
    REFUSES_NULL(sluice_feed_forward_create(NULL, &desc, &block), "device");
    REFUSES_NULL(sluice_feed_forward_create(device, NULL, &block), "desc");
    REFUSES_NULL(sluice_feed_forward_create(device, &desc, NULL), "out");
    CHECK(block == NULL);

    OK(sluice_feed_forward_create(device, &desc, &block));
    sluice_feed_forward_shape shape = {.struct_size = sizeof shape};
    sluice_experts_stats stats = {.struct_size = sizeof stats};
    REFUSES_NULL(sluice_feed_forward_get_shape(NULL, 0, &shape), "feed_forward");
    REFUSES_NULL(sluice_feed_forward_get_shape(block, 0, NULL), "shape");
    REFUSES_NULL(sluice_feed_forward_get_stats(NULL, &stats), "feed_forward");
    REFUSES_NULL(sluice_feed_forward_get_stats(block, NULL), "stats");
    CHECK(shape.width == 0 && stats.gpu_bytes == 0);

    sluice_feed_forward_batch batch = {.struct_size = sizeof batch, .experts_per_token = 1};
    REFUSES_NULL(sluice_feed_forward_run(block, &batch, NULL, &done), "batch->ids");
    batch.ids = buffer;
    REFUSES_NULL(sluice_feed_forward_run(block, &batch, NULL, &done), "batch->weights");
    batch.weights = buffer;
    REFUSES_NULL(sluice_feed_forward_run(block, &batch, NULL, &done), "batch->x");
    batch.x = buffer;
    REFUSES_NULL(sluice_feed_forward_run(block, &batch, NULL, &done), "batch->y");
    batch.y = buffer;
    REFUSES_NULL(sluice_feed_forward_run(NULL, &batch, NULL, &done), "feed_forward");
    REFUSES_NULL(sluice_feed_forward_run(block, NULL, NULL, &done), "batch");
    REFUSES_NULL(sluice_feed_forward_run(block, &batch, NULL, NULL), "done");
    sluice_feed_forward_destroy(block);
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

    sluice_perf_stats stats = {.struct_size = sizeof stats};
    sluice_perf_sample sample;
    const char *text = NULL;
    REFUSES_NULL(sluice_perf_get_stats(NULL, "cs", &stats), "perf");
    REFUSES_NULL(sluice_perf_get_stats(perf, NULL, &stats), "name");
    REFUSES_NULL(sluice_perf_get_stats(perf, "cs", NULL), "stats");
    REFUSES_NULL(sluice_perf_samples(NULL, "cs", &sample, 1, &count, NULL), "perf");
    REFUSES_NULL(sluice_perf_samples(perf, NULL, &sample, 1, &count, NULL), "name");
    REFUSES_NULL(sluice_perf_samples(perf, "cs", NULL, 1, &count, NULL), "samples");
    REFUSES_NULL(sluice_perf_samples(perf, "cs", &sample, 1, NULL, NULL), "count");
    REFUSES_NULL(sluice_perf_add(NULL, "bytes", 1), "perf");
    REFUSES_NULL(sluice_perf_add(perf, NULL, 1), "name");
    REFUSES_NULL(sluice_perf_define_rate(NULL, "a", "b", "c", 1), "perf");
    REFUSES_NULL(sluice_perf_define_rate(perf, NULL, "b", "c", 1), "name");
    REFUSES_NULL(sluice_perf_define_rate(perf, "a", NULL, "c", 1), "numerator");
    REFUSES_NULL(sluice_perf_define_rate(perf, "a", "b", NULL, 1), "denominator");
    REFUSES_NULL(sluice_perf_reset(NULL), "perf");
    sluice_perf *both[] = {perf, NULL};
    REFUSES_NULL(sluice_perf_report(NULL, 1, SLUICE_REPORT_CSV, &text), "perfs");
    REFUSES_NULL(sluice_perf_report(both, 2, SLUICE_REPORT_CSV, &text), "perfs[i]");
    REFUSES_NULL(sluice_perf_report(both, 1, SLUICE_REPORT_CSV, NULL), "text");
    REFUSES_NULL(sluice_perf_report_comparison(both, 2, 0, SLUICE_REPORT_CSV, &text), "perfs[i]");
    sluice_perf_comparison comparison = {.struct_size = sizeof comparison};
    REFUSES_NULL(sluice_perf_compare(NULL, perf, "cs", 0, &comparison), "baseline");
    REFUSES_NULL(sluice_perf_compare(perf, NULL, "cs", 0, &comparison), "candidate");
    REFUSES_NULL(sluice_perf_compare(perf, perf, NULL, 0, &comparison), "name");
    REFUSES_NULL(sluice_perf_compare(perf, perf, "cs", 0, NULL), "comparison");
    REFUSES_NULL(sluice_perf_load(NULL, NULL, &both[1]), "path");
    REFUSES_NULL(sluice_perf_load("report.json", NULL, NULL), "out");
    CHECK(stats.count == 0 && count == 7 && text == NULL);
    sluice_perf_destroy(perf);
}

static void events_and_traces(void) {
    sluice_event_list *list = NULL;
    uint32_t count = 777;
    sluice_event_info event = {.struct_size = sizeof event};
    REFUSES_NULL(sluice_event_list_create(NULL, &count), "list");
    REFUSES_NULL(sluice_event_list_create(&list, NULL), "count");
    CHECK(list == NULL && count == 777);
    OK(sluice_event_list_create(&list, &count));
    REFUSES_NULL(sluice_event_list_get(NULL, 0, &event), "list");
    REFUSES_NULL(sluice_event_list_get(list, 0, NULL), "info");
    sluice_event_list_destroy(list);

    sluice_trace *trace = NULL;
    sluice_trace_desc desc = {.struct_size = sizeof desc};
    REFUSES_NULL(sluice_trace_create(NULL, &trace), "desc");
    REFUSES_NULL(sluice_trace_create(&desc, NULL), "out");
    REFUSES_NULL(sluice_trace_create_file(NULL, &trace), "path");
    REFUSES_NULL(sluice_trace_create_file("unwritten.json", NULL), "out");
    REFUSES_NULL(sluice_trace_flush(NULL), "trace");
    CHECK(trace == NULL);
}

int main(void) {
    CHECK(sluice_last_error() != NULL);
    sluice_adapter_list_destroy(NULL);
    sluice_buffer_destroy(NULL);
    sluice_device_destroy(NULL);
    sluice_event_list_destroy(NULL);
    sluice_feed_forward_destroy(NULL);
    sluice_file_destroy(NULL);
    sluice_model_destroy(NULL);
    sluice_perf_destroy(NULL);
    sluice_trace_destroy(NULL);
    sluice_pinned_destroy(NULL);
    sluice_requirements_destroy(NULL);
    sluice_stream_destroy(NULL);

    device = open_device(0);
    buffer = new_buffer(device, sizeof bytes);
    adapters_and_devices();
    buffers_and_pinned_memory();
    transfers();
    points();
    streams();
    expert_caches();
    adoption();
    sharing();
    matmuls();
    feed_forward_blocks();
    measurements();
    events_and_traces();
    CHECK(done.semaphore == 7 && done.value == 7);
    check_usable(device);
    sluice_buffer_destroy(buffer);
    sluice_device_destroy(device);
    return 0;
}
