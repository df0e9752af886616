// Vendors' names, for CPUs that libpfm4 is told to assume. A stand-in for `syscall` sees what the
// kernel would be asked, and counts page faults in its place.
#include "perf_fixtures.h"
#include <dlfcn.h>
#include <stdarg.h>

static struct perf_event_attr asked;

long syscall(long number, ...) {
    long (*real)(long, ...), words[6];
    va_list list;
    *(void **)&real = dlsym(RTLD_NEXT, "syscall");
    va_start(list, number);
    struct perf_event_attr *event = va_arg(list, struct perf_event_attr *), stand_in;
    for (size_t i = 1; i < COUNT(words); i++) {
        words[i] = va_arg(list, long);
    }
    va_end(list);
    if (number == SYS_perf_event_open && event->type == PERF_TYPE_RAW) {
        stand_in = asked = *event;
        stand_in.size = sizeof stand_in;
        stand_in.type = PERF_TYPE_SOFTWARE;
        stand_in.config = PERF_COUNT_SW_PAGE_FAULTS;
        event = &stand_in;
    }
    return real(number, event, words[1], words[2], words[3], words[4], words[5]);
}

static void check_encoding(const char *name, uint64_t config) {
    sluice_perf *perf = new_perf(name);
    EQUAL(faults_counted(perf, name, 10), 10);
    EQUAL((double)asked.config, (double)config);
    sluice_perf_destroy(perf);
}

static sluice_status try_events(const char *events) {
    sluice_perf *perf;
    return sluice_perf_create(
        &(sluice_perf_desc){.struct_size = sizeof(sluice_perf_desc), .events = events}, &perf);
}

static void ice_lake(void) {
    CHECK(setenv("LIBPFM_FORCE_PMU", "icx", 1) == 0);
    check_encoding("MEM_LOAD_RETIRED.L3_MISS", 0x20d1);
    check_encoding(" mem_load_retired:l3_miss ", 0x20d1);
    check_encoding("icx::UOPS_ISSUED.ANY:c=2:u", 0x200010e);
    CHECK(asked.exclude_kernel && !asked.exclude_user);

    INVALID(try_events("MEM_LOAD_RETIRED.L3_MIS"), "mean MEM_LOAD_RETIRED.L3_MISS?");
    INVALID(try_events("MEM_LOAD_RETRIED.L3_MISS"), "mean MEM_LOAD_RETIRED.L3_MISS?");
    INVALID(try_events("MEM_LOAD_RETIRED"), "unit mask");
    INVALID(try_events("UOPS_ISSUED.ANY:u=1"), ":u or :k");
}

static void zen_2(void) {
    CHECK(setenv("LIBPFM_FORCE_PMU", "amd64_fam17h_zen2", 1) == 0);
    check_encoding("RETIRED_TAKEN_BRANCH_INSTRUCTIONS", 0xc4);
    check_encoding("LS_DISPATCH.STORE_DISPATCH", 0x229);

    sluice_perf *perf = new_perf("MEM_LOAD_RETIRED.L3_MISS");
    run_faults(perf, 1);
    UNAVAILABLE(perf, "MEM_LOAD_RETIRED.L3_MISS", "this CPU has no event");
    sluice_perf_destroy(perf);
}

int main(void) {
#ifndef __x86_64__
    skip("libpfm4 has only the tables of its own architecture");
#endif
    if (!dlopen("libpfm.so.4", RTLD_LAZY)) {
        skip("it needs libpfm4");
    }
    if (!kernel_counts(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS)) {
        skip("the kernel counts nothing for this process");
    }
    CHECK(passes_in_child(ice_lake));
    CHECK(passes_in_child(zen_2));
    return 0;
}
