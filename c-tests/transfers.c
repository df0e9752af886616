// Uploads and downloads of ordinary memory, and their order.
#include "fixtures.h"
#include <pthread.h>

static void odd_ranges_leave_their_neighbours_alone(sluice_device *device) {
    enum { SIZE = MIB + 4200 };
    const size_t sizes[] = {1, 3, 63, 65, 4097, STAGING_SIZE - 1, MIB + 1};
    const size_t offsets[] = {0, 1, 31, 4095};
    uint8_t *expected = random_bytes(SIZE, 0);
    sluice_buffer *buffer = new_buffer(device, SIZE);
    write_buffer(device, buffer, 0, expected, SIZE);
    for (uint32_t i = 0; i < COUNT(sizes) * COUNT(offsets); i++) {
        size_t size = sizes[i / COUNT(offsets)], offset = offsets[i % COUNT(offsets)];
        size_t misalignment = i % 7;
        uint8_t *source = random_bytes(misalignment + size, i + 1);
        memcpy(expected + offset, source + misalignment, size);
        sluice_point uploaded;
        OK(sluice_upload(buffer, offset, source + misalignment, size, NULL, &uploaded));
        CHECK(holds(device, buffer, offset, expected + offset, size, &uploaded));
        CHECK(holds(device, buffer, 0, expected, SIZE, NULL));
        free(source);
    }
    sluice_buffer_destroy(buffer);
    free(expected);
}

static void size_zero_still_implies_after(sluice_device *device) {
    enum { SIZE = 4 * MIB };
    uint8_t *source = random_bytes(SIZE, 1), *copy = random_bytes(SIZE, 2);
    sluice_buffer *buffer = new_buffer(device, SIZE), *empty = new_buffer(device, 0);
    sluice_point point = {0};
    OK(sluice_upload(buffer, 0, source, SIZE, &point, &point));
    OK(sluice_download(buffer, 0, copy, SIZE, &point, &point));
    OK(sluice_upload(buffer, SIZE, NULL, 0, &point, &point));
    OK(sluice_download(empty, 0, NULL, 0, &point, &point));
    OK(sluice_upload_batch(device, NULL, 0, &point, &point));
    OK(sluice_download_batch(device, NULL, 0, &point, &point));
    OK(sluice_wait(device, &point, SLUICE_FOREVER));
    CHECK(memcmp(copy, source, SIZE) == 0);
    sluice_buffer_destroy(empty);
    sluice_buffer_destroy(buffer);
    free(copy);
    free(source);
}

// Each upload's source is only filled by the download before it.
static void one_variable_chains_many_calls(sluice_device *device) {
    enum { SIZE = 10007, HOPS = 20 };
    uint8_t *hops = random_bytes((HOPS + 1) * SIZE, 3);
    sluice_buffer *buffer = new_buffer(device, SIZE);
    sluice_point point = {0};
    for (size_t hop = 0; hop < HOPS; hop++) {
        OK(sluice_upload(buffer, 0, hops + hop * SIZE, SIZE, &point, &point));
        OK(sluice_download(buffer, 0, hops + (hop + 1) * SIZE, SIZE, &point, &point));
    }
    OK(sluice_flush(device, &point, SLUICE_FOREVER));
    finish(device, point);
    CHECK(memcmp(hops + HOPS * SIZE, hops, SIZE) == 0);
    sluice_buffer_destroy(buffer);
    free(hops);
}

static void a_batch_spans_buffers(sluice_device *device) {
    enum { REGIONS = 100, SIZE = 5003 };
    uint8_t *source = random_bytes(REGIONS * SIZE, 4), *copy = random_bytes(REGIONS * SIZE, 5);
    sluice_buffer *buffers[] = {new_buffer(device, MIB), new_buffer(device, MIB)};
    sluice_upload_region uploads[REGIONS];
    sluice_download_region downloads[REGIONS];
    for (size_t i = 0; i < REGIONS; i++) {
        uint64_t offset = (REGIONS - i) * SIZE;
        uploads[i] = (sluice_upload_region){buffers[i % 2], offset, source + i * SIZE, SIZE};
        downloads[i] = (sluice_download_region){buffers[i % 2], offset, copy + i * SIZE, SIZE};
    }
    sluice_point point;
    OK(sluice_upload_batch(device, uploads, REGIONS, NULL, &point));
    OK(sluice_download_batch(device, downloads, REGIONS, &point, &point));
    finish(device, point);
    CHECK(memcmp(copy, source, REGIONS * SIZE) == 0);
    CHECK(holds(device, buffers[1], SIZE, source + (REGIONS - 1) * SIZE, SIZE, NULL));
    sluice_buffer_destroy(buffers[0]);
    sluice_buffer_destroy(buffers[1]);
    free(copy);
    free(source);
}

static void a_join_waits_for_every_point(sluice_device *device) {
    enum { PARTS = 8, SIZE = 300007 };
    uint8_t *source = random_bytes(PARTS * SIZE, 6);
    sluice_buffer *buffer = new_buffer(device, PARTS * SIZE);
    sluice_point parts[PARTS], all;
    for (size_t i = 0; i < PARTS; i++) {
        OK(sluice_upload(buffer, i * SIZE, source + i * SIZE, SIZE, NULL, &parts[i]));
    }
    OK(sluice_join(device, parts, PARTS, &all));
    finish(device, all);
    for (size_t i = 0; i < PARTS; i++) {
        OK(sluice_wait(device, &parts[i], 0));
    }
    CHECK(holds(device, buffer, 0, source, PARTS * SIZE, NULL));
    sluice_buffer_destroy(buffer);
    free(source);
}

enum { THREADS = 6, SHARE = 100003 };

typedef struct {
    sluice_device *device;
    sluice_buffer *buffer;
    uint32_t number;
} thread_share;

static void *rewrite_share(void *argument) {
    const thread_share *share = argument;
    uint64_t offset = share->number * SHARE;
    for (uint32_t round = 0; round < 20; round++) {
        uint8_t *source = random_bytes(SHARE, round * THREADS + share->number);
        sluice_point uploaded;
        OK(sluice_upload(share->buffer, offset, source, SHARE, NULL, &uploaded));
        CHECK(holds(share->device, share->buffer, offset, source, SHARE, &uploaded));
        free(source);
    }
    return NULL;
}

static void threads_share_a_buffer(sluice_device *device) {
    sluice_buffer *buffer = new_buffer(device, THREADS * SHARE);
    pthread_t threads[THREADS];
    thread_share shares[THREADS];
    for (uint32_t i = 0; i < THREADS; i++) {
        shares[i] = (thread_share){device, buffer, i};
        CHECK(pthread_create(&threads[i], NULL, rewrite_share, &shares[i]) == 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
    }
    sluice_buffer_destroy(buffer);
}

static void the_stats_name_the_route(sluice_device *device) {
    sluice_device_stats before = stats_of(device);
    uint8_t *source = random_bytes(MIB, 7);
    sluice_buffer *buffer = new_buffer(device, MIB);
    write_buffer(device, buffer, 0, source, MIB);
    CHECK(holds(device, buffer, 0, source, KIB, NULL));
    sluice_device_stats after = stats_of(device);
    bool unified = info_of(device).features & SLUICE_FEATURE_UNIFIED_MEMORY;
    CHECK(after.uploaded_bytes - before.uploaded_bytes == MIB &&
          after.downloaded_bytes - before.downloaded_bytes == KIB);
    CHECK(after.in_place_bytes - before.in_place_bytes == (unified ? MIB + KIB : 0));
    CHECK(after.staged_bytes - before.staged_bytes == (unified ? 0 : MIB + KIB));
    CHECK(after.direct_bytes == before.direct_bytes);
    sluice_buffer_destroy(buffer);
    free(source);
}

int main(void) {
    const device_test tests[] = {
        odd_ranges_leave_their_neighbours_alone,
        size_zero_still_implies_after,
        one_variable_chains_many_calls,
        a_batch_spans_buffers,
        a_join_waits_for_every_point,
        threads_share_a_buffer,
        the_stats_name_the_route,
    };
    run_on_both_routes(tests, COUNT(tests));
    return 0;
}
