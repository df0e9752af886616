// Pinned memory is copied without staging, and memory that cannot be pinned still arrives.
#include "fixtures.h"
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = MIB };

// Uploads `source`, checks that it arrived, and gives the number of bytes that were staged.
static uint64_t staged_by_upload(sluice_device *device, const uint8_t *source, size_t size) {
    sluice_buffer *buffer = new_buffer(device, size + 1);
    sluice_device_stats before = stats_of(device);
    write_buffer(device, buffer, 1, source, size);
    sluice_device_stats after = stats_of(device);
    uint64_t staged = after.staged_bytes - before.staged_bytes,
             direct = after.direct_bytes - before.direct_bytes;
    uint64_t in_place = after.in_place_bytes - before.in_place_bytes;
    CHECK(staged + direct + in_place == size);
    CHECK(in_place == 0 || (info_of(device).features & SLUICE_FEATURE_UNIFIED_MEMORY));
    CHECK(holds(device, buffer, 1, source, size, NULL));
    sluice_buffer_destroy(buffer);
    return staged;
}

// Where memory is unified, the CPU copies what would have been staged.
static uint64_t unless_unified(const sluice_device *device, uint64_t staged) {
    return info_of(device).features & SLUICE_FEATURE_UNIFIED_MEMORY ? 0 : staged;
}

static const char *refusal_of(const sluice_pinned *pinned, const void *data, uint64_t size) {
    sluice_pinned_info info = {.struct_size = sizeof info};
    OK(sluice_pinned_get_info(pinned, &info));
    CHECK(info.data == data && info.size == size);
    return info.refusal;
}

static uint8_t *map_random_pages(void) {
    uint8_t *pages = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    fill_random(pages, SIZE, 1);
    return pages;
}

static void allocated_memory_goes_direct_both_ways(sluice_device *device) {
    void *data;
    sluice_pinned *pinned;
    OK(sluice_pinned_create(device, 2 * SIZE, &data, &pinned));
    CHECK(refusal_of(pinned, data, 2 * SIZE) == NULL);
    uint8_t *source = data, *copy = source + SIZE;
    fill_random(source, 2 * SIZE, 2);
    CHECK(staged_by_upload(device, source + 3, SIZE - 7) == 0);

    sluice_buffer *buffer = new_buffer(device, SIZE);
    write_buffer(device, buffer, 0, source, SIZE);
    uint64_t staged = stats_of(device).staged_bytes;
    sluice_point done;
    OK(sluice_download(buffer, 0, copy, SIZE, NULL, &done));
    finish(device, done);
    CHECK(memcmp(copy, source, SIZE) == 0 && stats_of(device).staged_bytes == staged);
    sluice_buffer_destroy(buffer);
    sluice_pinned_destroy(pinned);
}

static void registered_memory_goes_direct_until_it_is_given_up(sluice_device *device) {
    if (!(info_of(device).features & SLUICE_FEATURE_HOST_IMPORT)) {
        skip("the device cannot pin the host's memory");
    }
    uint8_t *pages = map_random_pages();
    sluice_pinned *pinned;
    OK(sluice_pinned_register(device, pages, SIZE, &pinned));
    CHECK(refusal_of(pinned, pages, SIZE) == NULL);
    CHECK(staged_by_upload(device, pages, SIZE) == 0);
    sluice_pinned_destroy(pinned);
    CHECK(staged_by_upload(device, pages, SIZE) == unless_unified(device, SIZE));
    CHECK(munmap(pages, SIZE) == 0);
}

static void only_the_partial_pages_are_staged(sluice_device *device) {
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    uint8_t *pages = map_random_pages();
    sluice_pinned *pinned;
    OK(sluice_pinned_register(device, pages + 1, SIZE - 2, &pinned));
    CHECK(staged_by_upload(device, pages + 1, SIZE - 2) == unless_unified(device, 2 * (page - 1)));
    sluice_pinned_destroy(pinned);
    CHECK(munmap(pages, SIZE) == 0);
}

static void a_refused_file_mapping_spoils_nothing(sluice_device *device) {
    uint8_t *contents = random_bytes(SIZE, 3);
    FILE *file = tmpfile();
    CHECK(file && fwrite(contents, SIZE, 1, file) == 1 && fflush(file) == 0);
    uint8_t *mapping = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, fileno(file), 0);
    CHECK(mapping != MAP_FAILED);

    sluice_pinned *refused;
    OK(sluice_pinned_register(device, mapping, SIZE, &refused));
    const char *refusal = refusal_of(refused, mapping, SIZE);
    CHECK(refusal && strstr(refusal, "staging"));
    CHECK(staged_by_upload(device, mapping, SIZE) == unless_unified(device, SIZE));
    registered_memory_goes_direct_until_it_is_given_up(device);

    sluice_pinned_destroy(refused);
    CHECK(munmap(mapping, SIZE) == 0 && fclose(file) == 0);
    free(contents);
}

int main(void) {
    const device_test tests[] = {
        allocated_memory_goes_direct_both_ways,
        registered_memory_goes_direct_until_it_is_given_up,
        only_the_partial_pages_are_staged,
        a_refused_file_mapping_spoils_nothing,
    };
    run_on_both_routes(tests, COUNT(tests));
    return 0;
}
