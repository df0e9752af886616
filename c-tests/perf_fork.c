// A forked child cannot use its parent's handle, or harm it.
#include "perf_fixtures.h"

static sluice_perf *parents;

static void the_child_needs_a_handle_of_its_own(void) {
    double mean;
    size_t count;
    FAILS(sluice_perf_stop(parents), SLUICE_ERROR_INVALID_STATE, "fork");
    FAILS(sluice_perf_start(parents), SLUICE_ERROR_INVALID_STATE, "fork");
    FAILS(sluice_perf_add(parents, "bytes", 1), SLUICE_ERROR_INVALID_STATE, "fork");
    FAILS(sluice_perf_reset(parents), SLUICE_ERROR_INVALID_STATE, "fork");
    FAILS(sluice_perf_timer(parents, &mean, NULL), SLUICE_ERROR_INVALID_STATE, "fork");
    FAILS(sluice_perf_samples(parents, breakpoint(0), NULL, 0, &count, NULL),
          SLUICE_ERROR_INVALID_STATE, "fork");
    sluice_perf_destroy(parents);

    sluice_perf *own = new_perf(breakpoint(0));
    run_writes(own, 300);
    EQUAL(latest(own, breakpoint(0)), 300);
    sluice_perf_destroy(own);
}

static void the_parents_run_goes_on(sluice_perf_desc desc) {
    desc.events = breakpoint(0);
    parents = new_perf_from(desc);
    run_writes(parents, 5);
    OK(sluice_perf_start(parents));
    write_word(0, 1);
    CHECK(passes_in_child(the_child_needs_a_handle_of_its_own));
    write_word(0, 20);
    OK(sluice_perf_stop(parents));
    EQUAL(values_of(parents, breakpoint(0), 2)[0], 5);
    EQUAL(values_of(parents, breakpoint(0), 2)[1], 21);
    sluice_perf_destroy(parents);
}

int main(void) {
    require_breakpoints();
    the_parents_run_goes_on((sluice_perf_desc){.scope = SLUICE_SCOPE_THREAD});
    the_parents_run_goes_on((sluice_perf_desc){.scope = SLUICE_SCOPE_PROCESS});
    the_parents_run_goes_on((sluice_perf_desc){.sample_interval_ns = 100000});
    return 0;
}
