// The perf dialect's operations, over Sluice.

#include "handles.h"
#include "report.h"
#include "sluice_mlir.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef sluice_status boundary_function(sluice_perf *perf);
typedef sluice_status accessor_function(const sluice_perf *perf, double *mean, double *stdev);

static const sluice_mlir_figures no_figures = {NAN, NAN};

static struct slot *live_slot(const char *operation, sluice_mlir_handle handle) {
    struct slot *slot = handles_find(handle);
    if (!slot && handle != FAILED_HANDLE) {
        report_once(operation, "the handle has been destroyed, or is not from perf.create");
    }
    return slot;
}

// After a start or stop out of turn, the runs are not the ones that the program meant to measure.
static void mark_boundary(const char *operation, sluice_mlir_handle handle,
                          boundary_function *boundary) {
    struct slot *slot = live_slot(operation, handle);
    if (slot && slot->perf && boundary(slot->perf) != SLUICE_OK) {
        report_once(operation, sluice_last_error());
        sluice_perf_destroy(slot->perf);
        slot->perf = NULL;
    }
}

static sluice_perf *readable_perf(const char *operation, sluice_mlir_handle handle) {
    const struct slot *slot = live_slot(operation, handle);
    return slot ? slot->perf : NULL;
}

static void read_figures(const char *operation, sluice_mlir_handle handle,
                         accessor_function *accessor, sluice_mlir_figures *out) {
    const sluice_perf *perf = readable_perf(operation, handle);
    *out = no_figures;
    if (perf && accessor(perf, &out->mean, &out->stdev) != SLUICE_OK) {
        report_once(operation, sluice_last_error());
    }
}

static sluice_mlir_handle adopt(const char *operation, sluice_perf *perf) {
    sluice_mlir_handle handle = handles_add(perf);
    if (handle == FAILED_HANDLE) {
        report_once(operation, "too many handles are alive; free them with perf.destroy");
        sluice_perf_destroy(perf);
    }
    return handle;
}

sluice_mlir_handle sluice_mlir_create(const char *events) {
    // An initialiser may skip the padding, which a later Sluice may give a meaning.
    sluice_perf_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.struct_size = sizeof desc;
    desc.events = events;
    sluice_perf *perf;
    if (sluice_perf_create(&desc, &perf) != SLUICE_OK) {
        report_once("perf.create", sluice_last_error());
        return FAILED_HANDLE;
    }
    return adopt("perf.create", perf);
}

void sluice_mlir_bench(const sluice_mlir_function *functions, int64_t count, void *arguments,
                       const char *events, double seconds, sluice_mlir_handle *out) {
    if (count < 1) {
        report_once("perf.bench", "it needs at least one function");
        return;
    }
    const sluice_bench_desc desc = {
        .struct_size = sizeof desc, .events = events, .seconds = seconds};
    sluice_bench_variant variants[count];
    sluice_perf *perfs[count];
    for (int64_t i = 0; i < count; i++) {
        variants[i] = (sluice_bench_variant){
            .name = functions[i].name, .function = functions[i].loop, .user = arguments};
    }
    const sluice_status status = sluice_bench(&desc, variants, count, perfs);
    if (status != SLUICE_OK) {
        report_once("perf.bench", sluice_last_error());
    }
    for (int64_t i = 0; i < count; i++) {
        out[i] = status == SLUICE_OK ? adopt("perf.bench", perfs[i]) : FAILED_HANDLE;
    }
}

void sluice_mlir_report(const sluice_mlir_handle *handles, int64_t count) {
    if (count < 1) {
        report_once("perf.report", "it needs at least one handle");
        return;
    }
    sluice_perf *perfs[count];
    for (int64_t i = 0; i < count; i++) {
        perfs[i] = readable_perf("perf.report", handles[i]);
        if (!perfs[i]) {
            return;
        }
    }
    const char *text;
    sluice_status status = sluice_perf_report(perfs, count, SLUICE_REPORT_TABLE, &text);
    if (status == SLUICE_OK && count > 1) {
        puts(text);
        status = sluice_perf_report_comparison(perfs, count, 0, SLUICE_REPORT_TABLE, &text);
    }
    if (status == SLUICE_OK) {
        fputs(text, stdout);
    } else {
        report_once("perf.report", sluice_last_error());
    }
}

void sluice_mlir_destroy(sluice_mlir_handle handle) {
    struct slot *slot = live_slot("perf.destroy", handle);
    if (slot) {
        sluice_perf_destroy(slot->perf);
        handles_remove(slot);
    }
}

void sluice_mlir_start(sluice_mlir_handle handle) {
    mark_boundary("perf.start", handle, sluice_perf_start);
}

void sluice_mlir_stop(sluice_mlir_handle handle) {
    mark_boundary("perf.stop", handle, sluice_perf_stop);
}

void sluice_mlir_timer(sluice_mlir_handle handle, sluice_mlir_figures *out) {
    read_figures("perf.timer", handle, sluice_perf_timer, out);
}

void sluice_mlir_cache_miss(sluice_mlir_handle handle, sluice_mlir_figures *out) {
    read_figures("perf.cache_miss", handle, sluice_perf_cache_miss, out);
}

void sluice_mlir_tlb_miss(sluice_mlir_handle handle, sluice_mlir_figures *out) {
    read_figures("perf.tlb_miss", handle, sluice_perf_tlb_miss, out);
}

void sluice_mlir_branch_miss(sluice_mlir_handle handle, sluice_mlir_figures *out) {
    read_figures("perf.branch_miss", handle, sluice_perf_branch_miss, out);
}

void sluice_mlir_counter(sluice_mlir_handle handle, const char *event, sluice_mlir_figures *out) {
    const sluice_perf *perf = readable_perf("perf.counter", handle);
    *out = no_figures;
    if (perf && sluice_perf_counter(perf, event, &out->mean, &out->stdev) != SLUICE_OK) {
        report_once("perf.counter", sluice_last_error());
    }
}

double sluice_mlir_median(sluice_mlir_handle handle, const char *event) {
    const sluice_perf *perf = readable_perf("perf.median", handle);
    sluice_perf_stats stats = {.struct_size = sizeof stats, .median = NAN};
    if (perf && sluice_perf_get_stats(perf, event, &stats) != SLUICE_OK) {
        report_once("perf.median", sluice_last_error());
    }
    return stats.median;
}
