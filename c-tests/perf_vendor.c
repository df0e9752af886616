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

static void check_unavailable(const char *name, const char *reason) {
    sluice_perf *perf = new_perf(name);
    run_faults(perf, 1);
    UNAVAILABLE(perf, name, reason);
    sluice_perf_destroy(perf);
}

static void skylake(void) {
    CHECK(setenv("LIBPFM_FORCE_PMU", "skl", 1) == 0);
    // libpfm4 lacks these here.
    sluice_perf_destroy(
        new_perf("CPU_CLK_UNHALTED.THREAD,INST_RETIRED:ANY,CPU_CLK_UNHALTED.REF_TSC:u"));
}

static void ice_lake(void) {
    CHECK(setenv("LIBPFM_FORCE_PMU", "icx", 1) == 0);
    check_encoding("MEM_LOAD_RETIRED.L3_MISS", 0x20d1);
    check_encoding(" mem_load_retired:l3_miss ", 0x20d1);
    check_encoding("icx::UOPS_ISSUED.ANY:c=2:u", 0x200010e);
    CHECK(asked.exclude_kernel && !asked.exclude_user);
    check_encoding("UOPS_ISSUED.ANY:c=1:i", 0x180010e);
    check_encoding("UOPS_ISSUED.ANY:i", 0x80010e);
    check_encoding("UOPS_ISSUED:ANY:i:u", 0x80010e);

    check_unavailable("L2_RQSTS.MISS", "no event of that name; did you mean L2_RQSTS.");
    check_unavailable("L2_RQSTS:MISS:c=1", "this CPU has no event");
    check_unavailable("MEM_LOAD_UOPS_RETIRED.L3_MISS", "mean MEM_LOAD_RETIRED.L3_MISS?");
    check_unavailable("LS_DISPATCH:STORE_DISPATCH", "this CPU has no event");

    INVALID(try_events("MEM_LOAD_RETIRED.L3_MIS"), "mean MEM_LOAD_RETIRED.L3_MISS?");
    INVALID(try_events("MEM_LOAD_RETRIED.L3_MISS"), "mean MEM_LOAD_RETIRED.L3_MISS?");
    INVALID(try_events("MEM_LOAD_RETIRED"), "unit mask");
    INVALID(try_events("UOPS_ISSUED.ANY:u=1"), ":u or :k");
    INVALID(try_events("UOPS_ISSUED.ANY:zz"), "libpfm4 refuses");
    INVALID(try_events("sched:sched_switch:p"), "not :p");
}

static void zen_2(void) {
    CHECK(setenv("LIBPFM_FORCE_PMU", "amd64_fam17h_zen2", 1) == 0);
    check_encoding("RETIRED_TAKEN_BRANCH_INSTRUCTIONS", 0xc4);
    check_encoding("LS_DISPATCH.STORE_DISPATCH", 0x229);
    check_unavailable("MEM_LOAD_RETIRED.L3_MISS", "this CPU has no event");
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
    CHECK(passes_in_child(skylake));
    CHECK(passes_in_child(ice_lake));
    CHECK(passes_in_child(zen_2));
    return 0;
}
