// What libsluice_mlir_runtime.so exports. `perf.NAME` is lowered to `sluice_mlir_NAME`.
//
// No function returns an error. A failure prints its cause on stderr, once, and figures that
// cannot be trusted are NaN. One thread may use a handle at a time.

#ifndef SLUICE_MLIR_H
#define SLUICE_MLIR_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// A number that is never reused, so that use after destruction is noticed.
typedef int64_t sluice_mlir_handle;

typedef struct sluice_mlir_figures {
    double mean;
    double stdev;
} sluice_mlir_figures;

// `events` is as in `sluice_perf_desc`: a comma-separated list, or NULL for the default.
sluice_mlir_handle sluice_mlir_create(const char *events);
void sluice_mlir_destroy(sluice_mlir_handle handle);

void sluice_mlir_start(sluice_mlir_handle handle);
void sluice_mlir_stop(sluice_mlir_handle handle);

// One of the functions of a benchmark. `loop` is a `sluice_bench_fn`.
typedef struct sluice_mlir_function {
    const char *name;
    int32_t (*loop)(void *arguments, uint64_t calls);
} sluice_mlir_function;

// Puts a handle for each function in `out`. `events` and `seconds` are as in `sluice_bench_desc`.
void sluice_mlir_bench(const sluice_mlir_function *functions, int64_t count, void *arguments,
                       const char *events, double seconds, sluice_mlir_handle *out);

// Prints the handles' tables on stdout, and how each later handle differs from the first.
void sluice_mlir_report(const sluice_mlir_handle *handles, int64_t count);

void sluice_mlir_timer(sluice_mlir_handle handle, sluice_mlir_figures *out);
void sluice_mlir_cache_miss(sluice_mlir_handle handle, sluice_mlir_figures *out);
void sluice_mlir_tlb_miss(sluice_mlir_handle handle, sluice_mlir_figures *out);
void sluice_mlir_branch_miss(sluice_mlir_handle handle, sluice_mlir_figures *out);
void sluice_mlir_counter(sluice_mlir_handle handle, const char *event, sluice_mlir_figures *out);
double sluice_mlir_median(sluice_mlir_handle handle, const char *event);

// tpp-mlir's timer: a timestamp, and the seconds since one.
int64_t perf_start_timer(void);
double perf_stop_timer(int64_t timestamp);

// The same, under the names that its earlier releases call.
// NOLINTBEGIN(bugprone-reserved-identifier)
int64_t _mlir_ciface_perf_start_timer(void);
double _mlir_ciface_perf_stop_timer(int64_t timestamp);
// NOLINTEND(bugprone-reserved-identifier)

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
