// The list of events agrees with the kernel, and with what a handle then does.
#include "perf_fixtures.h"

static void each_kind_is_listed_with_its_availability(void) {
    const bool has_cycles = kernel_counts(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES);
    const bool has_loads = kernel_counts(PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_L1D);
    CHECK(is_listed("duration_time", SLUICE_EVENT_SLUICE, NULL));
    CHECK(is_listed("page-faults", SLUICE_EVENT_SOFTWARE, NULL));
    CHECK(is_listed("cycles", SLUICE_EVENT_HARDWARE, has_cycles ? NULL : "; "));
    CHECK(is_listed("PAPI_TOT_CYC", SLUICE_EVENT_HARDWARE, has_cycles ? NULL : "; "));
    CHECK(is_listed("L1-dcache-loads", SLUICE_EVENT_CACHE, has_loads ? NULL : "; "));
}

static void check_a_handle_agrees(sluice_event_info info) {
    sluice_perf *perf = new_perf(info.name);
    run_writes(perf, 1);
    if (info.unavailable) {
        UNAVAILABLE(perf, info.name, info.unavailable);
    } else {
        CHECK(statistics(perf, info.name).count == 1);
    }
    sluice_perf_destroy(perf);
}

static void every_name_can_be_asked_for(void) {
    sluice_event_list *list;
    sluice_event_info info = {.struct_size = sizeof info};
    uint32_t count;
    OK(sluice_event_list_create(&list, &count));
    CHECK(count > 40);
    for (uint32_t i = 0; i < count; i++) {
        OK(sluice_event_list_get(list, i, &info));
        // There are thousands of tracepoints, and each is slow to close.
        if (info.kind != SLUICE_EVENT_TRACEPOINT) {
            check_a_handle_agrees(info);
        }
    }
    INVALID(sluice_event_list_get(list, count, &info), "there is no event");
    sluice_event_list_destroy(list);
}

int main(void) {
    each_kind_is_listed_with_its_availability();
    every_name_can_be_asked_for();
    return 0;
}
