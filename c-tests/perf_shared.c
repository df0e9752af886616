// Threads that share a handle without a lock are refused, and spoil no run.
#include "perf_fixtures.h"
#include <pthread.h>

enum { THREADS = 4, TURNS = 100000 };

static sluice_perf *perf;
static uint64_t stops;

static void *start_stop_and_read(void *unused) {
    for (int turn = 0; turn < TURNS; turn++) {
        const sluice_status started = sluice_perf_start(perf), stopped = sluice_perf_stop(perf);
        CHECK(started == SLUICE_OK || started == SLUICE_ERROR_INVALID_STATE);
        CHECK(stopped == SLUICE_OK || stopped == SLUICE_ERROR_INVALID_STATE);
        __atomic_fetch_add(&stops, stopped == SLUICE_OK, __ATOMIC_RELAXED);
        sluice_perf_stats stats = {.struct_size = sizeof stats};
        if (turn % 1000 == 0 && sluice_perf_get_stats(perf, "duration_time", &stats) == SLUICE_OK) {
            CHECK(0 <= stats.min && stats.min <= stats.median && stats.median <= stats.max);
        }
    }
    return unused;
}

static void *only_read(void *unused) {
    for (int turn = 0; turn < 1000; turn++) {
        CHECK(statistics(perf, "duration_time").count == stops);
    }
    return unused;
}

static void on_all_threads(void *(*body)(void *)) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        CHECK(pthread_create(&threads[i], NULL, body, NULL) == 0);
    }
    for (int i = 0; i < THREADS; i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
    }
}

int main(void) {
    const char *const lists[] = {"", "page-faults"};
    for (size_t i = 0; i < COUNT(lists); i++) {
        perf = new_perf(lists[i]);
        stops = 0;
        on_all_threads(start_stop_and_read);
        CHECK(stops > 0 && statistics(perf, "duration_time").min >= 0);
        on_all_threads(only_read);
        sluice_perf_destroy(perf);
    }
    return 0;
}
