// Cold reads of scattered experts, against the disk's best direct rate. `./dev bench disk` runs it.
// The argument is a folder on the disk, which gets a file of 2.8 GB while it runs.
#include "../c-tests/fixtures.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { LAYERS = 4, TENSORS = 3, EXPERTS = 256, CHOSEN = 64, ROUNDS = 5, PAGE = 4096 };
// One tensor of one expert of Qwen3-30B-A3B in Q4_K. A header puts it out of line with the pages.
enum { SLICE = 884736, HEADER = 1056, SLICES = LAYERS * TENSORS * CHOSEN, MOST_THREADS = 64 };

static int32_t chosen[LAYERS][EXPERTS];

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static double bytes_from_disk(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return 512.0 * (double)usage.ru_inblock;
}

static off_t offset_of(size_t tensor, int32_t expert) {
    return HEADER + ((off_t)tensor * EXPERTS + expert) * SLICE;
}

// Other experts for each measurement, so that no cache in the disk favours the later ones.
static void choose_experts(void) {
    static uint32_t state = 1;
    for (size_t layer = 0; layer < LAYERS; layer++) {
        for (int32_t id = 0; id < EXPERTS; id++) {
            const uint32_t place = next_random(&state) % (uint32_t)(id + 1);
            chosen[layer][id] = chosen[layer][place];
            chosen[layer][place] = id;
        }
    }
}

// Further layers, never fetched and a hole in the file, make the model larger than RAM.
static size_t all_layers(void) {
    const size_t ram = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    return LAYERS + ram / ((size_t)TENSORS * EXPERTS * SLICE);
}

static int write_experts(const char *folder) {
    char path[4096];
    snprintf(path, sizeof path, "%s/experts-XXXXXX", folder);
    const int file = mkstemp(path);
    CHECK(file >= 0 && unlink(path) == 0);
    uint8_t *bytes = random_bytes(SLICE, 1);
    for (off_t at = 0; at < offset_of((size_t)LAYERS * TENSORS, 1); at += SLICE) {
        CHECK(write(file, bytes, SLICE) == SLICE);
    }
    free(bytes);
    CHECK(ftruncate(file, offset_of(all_layers() * TENSORS, 1)) == 0);
    CHECK(fsync(file) == 0 && posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED) == 0);
    return file;
}

struct reading {
    int file;
    size_t request, next;
};

static void *read_requests(void *argument) {
    struct reading *reading = argument;
    const size_t request = reading->request, per_slice = SLICE / request;
    void *memory = NULL;
    CHECK(posix_memalign(&memory, PAGE, request) == 0);
    for (;;) {
        const size_t number = __atomic_fetch_add(&reading->next, 1, __ATOMIC_RELAXED);
        const size_t slice = number / per_slice, tensor = slice / CHOSEN;
        if (slice >= SLICES) {
            free(memory);
            return NULL;
        }
        const off_t start = offset_of(tensor, chosen[tensor / TENSORS][slice % CHOSEN]) - HEADER;
        const off_t at = start + (off_t)(number % per_slice * request);
        CHECK(pread(reading->file, memory, request, at) == (ssize_t)request);
    }
}

// Bytes a second from threads that do nothing but read past the page cache.
static double direct_rate(int file, size_t threads, size_t request) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    struct reading reading = {open(path, O_RDONLY | O_DIRECT), request, 0};
    if (reading.file < 0) {
        skip("this folder's file system has no direct reads");
    }
    pthread_t started[MOST_THREADS];
    choose_experts();
    const double begin = seconds();
    for (size_t i = 0; i < threads; i++) {
        CHECK(pthread_create(&started[i], NULL, read_requests, &reading) == 0);
    }
    for (size_t i = 0; i < threads; i++) {
        pthread_join(started[i], NULL);
    }
    const double rate = (double)SLICES * SLICE / (seconds() - begin);
    close(reading.file);
    return rate;
}

static void wait_for_ram_cache(const sluice_device *device) {
    sluice_ram_info ram = {.struct_size = sizeof ram};
    do {
        usleep(10000);
        OK(sluice_device_get_ram_info(device, &ram));
    } while (ram.is_filling);
}

static sluice_experts *open_experts(sluice_device *device, const char *data) {
    const size_t layers = all_layers();
    sluice_expert_tensor *tensors = calloc(layers * TENSORS, sizeof *tensors);
    size_t *per_layer = calloc(layers, sizeof *per_layer);
    CHECK(tensors && per_layer);
    for (size_t i = 0; i < layers * TENSORS; i++) {
        tensors[i] =
            (sluice_expert_tensor){data + offset_of(i, 0), (uint64_t)EXPERTS * SLICE, EXPERTS};
        per_layer[i / TENSORS] = TENSORS;
    }
    const sluice_experts_desc desc = {.struct_size = sizeof desc,
                                      .tensors = tensors,
                                      .tensor_count = layers * TENSORS,
                                      .budget = (uint64_t)CHOSEN * TENSORS * SLICE,
                                      .tensors_per_layer = per_layer,
                                      .layer_count = layers};
    sluice_experts *experts = NULL;
    OK(sluice_experts_create(device, &desc, &experts));
    free(tensors);
    free(per_layer);
    wait_for_ram_cache(device);
    return experts;
}

struct traffic {
    double wanted, read;
};

// Bytes a second from the disk to the GPU, when each fetch is waited for before the next is made.
static double fetch_rate(sluice_device *device, sluice_experts *experts, uint32_t per_fetch,
                         struct traffic *sum) {
    choose_experts();
    const uint64_t wanted_before = stats_of(device).disk_bytes;
    const double begin = seconds(), read_before = bytes_from_disk();
    for (size_t first = 0; first < CHOSEN; first += per_fetch) {
        for (uint32_t layer = 0; layer < LAYERS; layer++) {
            int32_t slots[CHOSEN];
            const sluice_fetch_desc fetch = {.struct_size = sizeof fetch,
                                             .layer = layer,
                                             .batch = 1,
                                             .experts_per_token = per_fetch,
                                             .ids = &chosen[layer][first],
                                             .slots = slots};
            sluice_fetch_result result = {.struct_size = sizeof result};
            OK(sluice_experts_fetch(experts, &fetch, NULL, &result));
            finish(device, result.ready);
            OK(sluice_experts_release(experts, layer, NULL));
        }
    }
    const double time = seconds() - begin;
    const double wanted = (double)(stats_of(device).disk_bytes - wanted_before);
    sum->wanted += wanted;
    sum->read += bytes_from_disk() - read_before;
    return wanted / time;
}

static int by_value(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double rates[ROUNDS]) {
    qsort(rates, ROUNDS, sizeof rates[0], by_value);
    return rates[ROUNDS / 2];
}

int main(int count, char **arguments) {
    static const struct {
        size_t threads, request;
    } peers[] = {{4, SLICE}, {16, SLICE}, {MOST_THREADS, SLICE}, {MOST_THREADS, SLICE / 8}};
    static const uint32_t fetches[] = {2, 8, CHOSEN};
    CHECK(count == 2);
    // So small that it holds hardly any of the chosen experts.
    const sluice_device_desc desc = {.struct_size = sizeof desc, .ram_size = (uint64_t)16 * MIB};
    sluice_device *device = NULL;
    OK(sluice_device_create(&desc, &device));
    const int file = write_experts(arguments[1]);
    const void *data = NULL;
    sluice_file *source = NULL;
    OK(sluice_file_create(file, 0, 0, &data, &source));
    double direct[COUNT(peers)][ROUNDS], fetched[COUNT(fetches)][ROUNDS], best = 0;
    struct traffic traffic[COUNT(fetches)] = {0};
    sluice_experts *experts = open_experts(device, data);
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < COUNT(peers); i++) {
            direct[i][round] = direct_rate(file, peers[i].threads, peers[i].request);
        }
        for (size_t i = 0; i < COUNT(fetches); i++) {
            fetched[i][round] = fetch_rate(device, experts, fetches[i], &traffic[i]);
        }
    }
    for (size_t i = 0; i < COUNT(peers); i++) {
        const double rate = median(direct[i]);
        best = rate > best ? rate : best;
        printf("direct reads of %3zu KiB, %2zu threads  %6.2f GB/s\n", peers[i].request / KIB,
               peers[i].threads, rate / 1e9);
    }
    for (size_t i = 0; i < COUNT(fetches); i++) {
        const double rate = median(fetched[i]);
        printf("Sluice, %2u experts at a time          %6.2f GB/s, %.2f of the best, reading %.3f "
               "times the bytes\n",
               fetches[i], rate / 1e9, rate / best, traffic[i].read / traffic[i].wanted);
    }
    sluice_experts_destroy(experts);
    sluice_file_destroy(source);
    sluice_device_destroy(device);
    return 0;
}
