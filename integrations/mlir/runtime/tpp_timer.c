// tpp-mlir's timer. Its callers never free a timestamp, and may stop one twice or on another
// thread, so it is a reading of the clock that Sluice uses rather than a handle.

#include "sluice_mlir.h"

#include <time.h>

enum { NANOSECONDS_PER_SECOND = 1000000000 };

static int64_t nanoseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NANOSECONDS_PER_SECOND + now.tv_nsec;
}

static double seconds_since(int64_t timestamp) {
    return (double)(nanoseconds_now() - timestamp) / NANOSECONDS_PER_SECOND;
}

int64_t perf_start_timer(void) {
    return nanoseconds_now();
}

double perf_stop_timer(int64_t timestamp) {
    return seconds_since(timestamp);
}

// These must not call the two above: a module that calls these defines those names itself.
int64_t _mlir_ciface_perf_start_timer(void) {
    return nanoseconds_now();
}

double _mlir_ciface_perf_stop_timer(int64_t timestamp) {
    return seconds_since(timestamp);
}
