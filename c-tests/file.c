// A range of a file as the source of uploads and streams.
#include "fixtures.h"
#include <fcntl.h>
#include <unistd.h>

// Neither is a multiple of a page, and the range goes round the staging ring.
enum { OFFSET = 1001, SIZE = MIB + 77 };

static char path[] = "/tmp/sluice-file-XXXXXX";
static uint8_t *contents;

// Writes the file anew, and gives the address of the range's first byte.
static const uint8_t *new_source(sluice_file **file) {
    const int descriptor = open(path, O_RDWR);
    CHECK(descriptor >= 0 && write(descriptor, contents, OFFSET + SIZE) == OFFSET + SIZE);
    const void *data = NULL;
    OK(sluice_file_create(descriptor, OFFSET, 0, &data, file));
    CHECK(close(descriptor) == 0);
    return data;
}

static uint64_t bytes_from_files(const sluice_device *device) {
    const sluice_device_stats stats = stats_of(device);
    return stats.ram_cache_bytes + stats.page_cache_bytes + stats.disk_bytes;
}

static void an_upload_reads_the_file_even_after_its_handle_is_gone(sluice_device *device) {
    sluice_file *file = NULL;
    const uint8_t *data = new_source(&file);
    sluice_buffer *buffer = new_buffer(device, SIZE);
    const uint64_t before = bytes_from_files(device);
    sluice_point done;
    OK(sluice_upload(buffer, 0, data + 5, SIZE - 5, NULL, &done));
    sluice_file_destroy(file);
    CHECK(holds(device, buffer, 0, contents + OFFSET + 5, SIZE - 5, &done));
    CHECK(bytes_from_files(device) - before == SIZE - 5);
    sluice_buffer_destroy(buffer);
}

static void a_file_cut_short_fails_only_the_work_that_needs_it(sluice_device *device) {
    sluice_file *file = NULL;
    const uint8_t *data = new_source(&file);
    sluice_buffer *buffer = new_buffer(device, SIZE);
    CHECK(truncate(path, OFFSET + SIZE / 2) == 0);
    sluice_point done;
    OK(sluice_upload(buffer, 0, data, SIZE, NULL, &done));
    FAILS(sluice_wait(device, &done, SLUICE_FOREVER), SLUICE_ERROR_IO, path);
    CHECK(strstr(sluice_last_error(), "cut short") != NULL);

    check_usable(device);
    write_buffer(device, buffer, 0, data, SIZE / 2);
    CHECK(holds(device, buffer, 0, contents + OFFSET, SIZE / 2, NULL));
    sluice_buffer_destroy(buffer);
    sluice_file_destroy(file);
}

static void what_a_stream_sends_is_kept_in_ram(sluice_device *device) {
    sluice_file *file = NULL;
    const sluice_weight weight = {new_source(&file), SIZE};
    sluice_stream *stream = new_stream(device, &weight, 1, UINT64_C(2) * MIB);
    sluice_ram_info ram = {.struct_size = sizeof ram};
    do {
        usleep(1000);
        OK(sluice_device_get_ram_info(device, &ram));
    } while (ram.is_filling);
    // An integrated GPU has no such cache by default.
    const uint64_t kept = info_of(device).features & SLUICE_FEATURE_RAM_CACHE ? SIZE : 0;
    CHECK(ram.wanted_bytes == kept && ram.cached_bytes == kept && ram.pinned_bytes >= kept);

    sluice_buffer *buffer = new_buffer(device, SIZE);
    const uint64_t before = stats_of(device).ram_cache_bytes;
    write_buffer(device, buffer, 0, weight.data, SIZE);
    CHECK(holds(device, buffer, 0, contents + OFFSET, SIZE, NULL));
    CHECK(stats_of(device).ram_cache_bytes - before >= kept);
    sluice_buffer_destroy(buffer);
    sluice_stream_destroy(stream);
    sluice_file_destroy(file);
}

static void what_cannot_be_a_source_is_refused(int descriptor) {
    const void *data = NULL;
    sluice_file *file = NULL;
    CHECK(ftruncate(descriptor, 10) == 0);
    INVALID(sluice_file_create(descriptor, 4, 7, &data, &file), "has 10 bytes, too few for 7");
    INVALID(sluice_file_create(descriptor, 11, 0, &data, &file), path);
    INVALID(sluice_file_create(-1, 0, 0, &data, &file), "no file descriptor");
    INVALID(sluice_file_create(descriptor, 0, 0, NULL, &file), "`data` is NULL");
    INVALID(sluice_file_create(descriptor, 0, 0, &data, NULL), "`out` is NULL");

    int ends[2];
    const int write_only = open(path, O_WRONLY);
    CHECK(write_only >= 0 && pipe(ends) == 0);
    FAILS(sluice_file_create(write_only, 0, 0, &data, &file), SLUICE_ERROR_IO, "for reading");
    FAILS(sluice_file_create(ends[0], 0, 0, &data, &file), SLUICE_ERROR_IO, "not a regular file");
    CHECK(close(write_only) == 0 && close(ends[0]) == 0 && close(ends[1]) == 0);
    CHECK(data == NULL && file == NULL);
}

int main(void) {
    const int descriptor = mkstemp(path);
    CHECK(descriptor >= 0);
    what_cannot_be_a_source_is_refused(descriptor);
    contents = random_bytes(OFFSET + SIZE, 1);
    const device_test tests[] = {an_upload_reads_the_file_even_after_its_handle_is_gone,
                                 a_file_cut_short_fails_only_the_work_that_needs_it,
                                 what_a_stream_sends_is_kept_in_ram};
    run_on_both_routes(tests, COUNT(tests));
    free(contents);
    CHECK(close(descriptor) == 0 && unlink(path) == 0);
    return 0;
}
