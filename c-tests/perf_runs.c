// What belongs to which run: nesting, overlap, warm-up and reset.
#include "perf_fixtures.h"

static void handles_nest(void) {
    sluice_perf *outer = new_perf(breakpoint(0)), *inner = new_perf(breakpoint(0));
    OK(sluice_perf_start(outer));
    write_word(0, 1);
    run_writes(inner, 20);
    write_word(0, 4);
    run_writes(inner, 300);
    EQUAL(values_of(inner, breakpoint(0), 2)[0], 20);
    EQUAL(values_of(inner, breakpoint(0), 2)[1], 300);
    const double inner_seconds = 2 * statistics(inner, "duration_time").mean;
    sluice_perf_destroy(inner);
    write_word(0, 2);
    OK(sluice_perf_stop(outer));
    EQUAL(latest(outer, breakpoint(0)), 327);
    CHECK(latest(outer, "duration_time") > inner_seconds);
    sluice_perf_destroy(outer);
}

static void handles_overlap(void) {
    sluice_perf *first = new_perf(breakpoint(0)), *second = new_perf(breakpoint(0));
    OK(sluice_perf_start(first));
    write_word(0, 1);
    OK(sluice_perf_start(second));
    write_word(0, 20);
    OK(sluice_perf_stop(first));
    write_word(0, 300);
    OK(sluice_perf_stop(second));
    EQUAL(latest(first, breakpoint(0)), 21);
    EQUAL(latest(second, breakpoint(0)), 320);
    sluice_perf_destroy(second);
    sluice_perf_destroy(first);
}

static void the_warm_up_is_dropped_after_each_reset_too(void) {
    sluice_perf *perf =
        new_perf_from((sluice_perf_desc){.events = breakpoint(0), .warm_up_runs = 2});
    double mean;
    for (unsigned unit = 3; unit > 0; unit--) {
        for (int run = 0; run < 2; run++) {
            run_writes(perf, 100);
            FAILS(sluice_perf_timer(perf, &mean, NULL), SLUICE_ERROR_INVALID_STATE, "warm-up");
        }
        run_writes(perf, 9 * unit);
        run_writes(perf, 1 * unit);
        run_writes(perf, 2 * unit);
        const sluice_perf_stats stats = statistics(perf, breakpoint(0));
        CHECK(stats.count == 3);
        EQUAL(stats.min, unit);
        EQUAL(stats.median, 2 * unit);
        EQUAL(stats.max, 9 * unit);
        EQUAL(stats.counted_share, 1);
        NEAR(stats.mean, 4 * unit, 1e-9);
        NEAR(stats.stdev, sqrt(19) * unit, 1e-9);
        OK(sluice_perf_reset(perf));
    }
    sluice_perf_destroy(perf);
}

static void a_refused_call_leaves_the_run_alone(void) {
    sluice_perf *perf = new_perf(breakpoint(0));
    run_writes(perf, 5);
    OK(sluice_perf_start(perf));
    write_word(0, 1);
    FAILS(sluice_perf_start(perf), SLUICE_ERROR_INVALID_STATE, "already");
    FAILS(sluice_perf_reset(perf), SLUICE_ERROR_INVALID_STATE, "under way");
    write_word(0, 20);
    OK(sluice_perf_stop(perf));
    EQUAL(values_of(perf, breakpoint(0), 2)[0], 5);
    EQUAL(values_of(perf, breakpoint(0), 2)[1], 21);
    sluice_perf_destroy(perf);
}

int main(void) {
    require_breakpoints();
    handles_nest();
    handles_overlap();
    the_warm_up_is_dropped_after_each_reset_too();
    a_refused_call_leaves_the_run_alone();
    return 0;
}
