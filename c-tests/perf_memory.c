// The first 65,536 runs allocate nothing, and later ones only what the range of their values needs.
#include "perf_fixtures.h"
#include <errno.h>
#include <sys/resource.h>

static unsigned long allocations;

static void note_allocation(void) {
    __atomic_fetch_add(&allocations, 1, __ATOMIC_RELAXED);
}

static unsigned long allocations_so_far(void) {
    return __atomic_load_n(&allocations, __ATOMIC_RELAXED);
}

// NOLINTBEGIN(bugprone-reserved-identifier): these are the allocators' own ways in.
#ifdef __SANITIZE_ADDRESS__
void __sanitizer_malloc_hook(const volatile void *block, size_t size) {
    (void)block, (void)size;
    note_allocation();
}
#else
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size) {
    note_allocation();
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    note_allocation();
    return __libc_calloc(count, size);
}

void *realloc(void *block, size_t size) {
    note_allocation();
    return __libc_realloc(block, size);
}

int posix_memalign(void **block, size_t alignment, size_t size) {
    note_allocation();
    *block = __libc_memalign(alignment, size);
    return *block ? 0 : ENOMEM;
}
#endif
// NOLINTEND(bugprone-reserved-identifier)

static void run_adding(sluice_perf *perf, double bytes) {
    OK(sluice_perf_start(perf));
    OK(sluice_perf_add(perf, "bytes", bytes));
    OK(sluice_perf_stop(perf));
}

static void later_runs_allocate_nothing(sluice_perf_desc desc) {
    const unsigned long at_first = allocations_so_far();
    sluice_perf *perf = new_perf_from(desc);
    run_adding(perf, 1);
    // The sampler's thread allocates once, when it first waits.
    OK(sluice_perf_start(perf));
    for (size_t count = 0; desc.sample_interval_ns && count < 3; usleep(100)) {
        OK(sluice_perf_samples(perf, "page-faults", NULL, 0, &count, NULL));
    }
    OK(sluice_perf_stop(perf));
    const unsigned long when_steady = allocations_so_far();
    CHECK(when_steady > at_first);
    for (int run = 0; run < 5000; run++) {
        run_adding(perf, run);
    }
    OK(sluice_perf_reset(perf));
    run_adding(perf, 1);
    EQUAL((double)(allocations_so_far() - when_steady), 0);
    sluice_perf_destroy(perf);
}

static long pages_touched(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_minflt;
}

static void memory_is_flat_while_the_statistics_stay_exact(void) {
    enum { KEPT = 65536, RUNS = 4 * KEPT };
    // A sum of squares would lose the deviation beside a mean this large.
    const double base = 1e12;
    sluice_perf *perf = new_perf("");
    for (int run = 0; run < KEPT; run++) {
        run_adding(perf, base + run);
    }
    const long pages_when_full = pages_touched();
    const unsigned long allocations_when_full = allocations_so_far();
    for (int run = KEPT; run < RUNS; run++) {
        run_adding(perf, base + run);
    }
    // To keep these runs would take over 1,000 pages. The sketches of their percentiles take a few.
    NEAR((double)pages_touched(), (double)pages_when_full, 200);
    CHECK(allocations_so_far() - allocations_when_full < 30);

    const sluice_perf_stats stats = statistics(perf, "bytes");
    CHECK(stats.count == RUNS);
    EQUAL(stats.min, base);
    EQUAL(stats.max, base + RUNS - 1);
    NEAR(stats.median, base + (RUNS - 1) / 2.0, 1e-3 * base);
    CHECK(stats.min <= stats.median && stats.median <= stats.p99 && stats.p99 <= stats.max);
    NEAR(stats.mean, base + (RUNS - 1) / 2.0, 1e-3);
    NEAR(stats.stdev, sqrt(RUNS * (RUNS + 1.0) / 12), 1e-3);
    EQUAL(values_of(perf, "bytes", KEPT)[KEPT - 1], base + KEPT - 1);
    sluice_perf_destroy(perf);
}

int main(void) {
    memory_is_flat_while_the_statistics_stay_exact();
    later_runs_allocate_nothing((sluice_perf_desc){.events = ""});
    later_runs_allocate_nothing((sluice_perf_desc){.events = NULL});
    later_runs_allocate_nothing((sluice_perf_desc){.scope = SLUICE_SCOPE_PROCESS});
    later_runs_allocate_nothing((sluice_perf_desc){
        .scope = SLUICE_SCOPE_PROCESS, .sample_interval_ns = 100000, .max_samples = 1000});
    return 0;
}
