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

void sluice_mlir_timer(sluice_mlir_handle handle, sluice_mlir_figures *out);
void sluice_mlir_cache_miss(sluice_mlir_handle handle, sluice_mlir_figures *out);
void sluice_mlir_tlb_miss(sluice_mlir_handle handle, sluice_mlir_figures *out);
void sluice_mlir_branch_miss(sluice_mlir_handle handle, sluice_mlir_figures *out);
void sluice_mlir_counter(sluice_mlir_handle handle, const char *event, sluice_mlir_figures *out);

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
