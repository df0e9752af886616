// The host's own values, and rates.
#include "perf_fixtures.h"

static void run_adding(sluice_perf *perf, const char *name, double amount) {
    OK(sluice_perf_start(perf));
    OK(sluice_perf_add(perf, name, amount));
    OK(sluice_perf_stop(perf));
}

static void a_value_has_the_statistics_of_an_event(void) {
    sluice_perf *perf = new_perf_from((sluice_perf_desc){.events = "", .warm_up_runs = 1});
    const double amounts[] = {1000, 16, 4, 13, 7};
    for (size_t run = 0; run < COUNT(amounts); run++) {
        OK(sluice_perf_start(perf));
        OK(sluice_perf_add(perf, "tokens", amounts[run] - 1));
        OK(sluice_perf_add(perf, " Tokens ", 1));
        OK(sluice_perf_stop(perf));
    }
    for (size_t run = 0; run < 4; run++) {
        EQUAL(values_of(perf, "tokens", 4)[run], amounts[run + 1]);
    }
    const sluice_perf_stats stats = statistics(perf, "tokens");
    CHECK(stats.count == 4 && stats.min == 4 && stats.median == 10 && stats.max == 16);
    NEAR(stats.mean, 10, 1e-12);
    NEAR(stats.stdev, sqrt(30), 1e-12);
    sluice_perf_destroy(perf);
}

static void a_run_that_adds_nothing_is_no_zero(void) {
    sluice_perf *perf = new_perf("");
    run_adding(perf, "tokens", 6);
    run_adding(perf, "rows", 1);
    EQUAL(values_of(perf, "tokens", 1)[0], 6);
    OK(sluice_perf_reset(perf));
    run_adding(perf, "rows", 1);
    UNAVAILABLE(perf, "tokens", "no run has added");
    sluice_perf_destroy(perf);
}

static void bytes_and_flops_give_their_rates(void) {
    sluice_perf *perf = new_perf("");
    for (int run = 1; run <= 3; run++) {
        OK(sluice_perf_start(perf));
        OK(sluice_perf_add(perf, "bytes", 2e9 * run));
        OK(sluice_perf_add(perf, "FLOPs", 5e9 * run));
        usleep(100);
        OK(sluice_perf_stop(perf));
        const double seconds = latest(perf, "duration_time");
        NEAR(latest(perf, "GB/s") * seconds, 2 * run, 1e-9);
        NEAR(latest(perf, "GFLOP/s") * seconds, 5 * run, 1e-9);
    }
    sluice_perf_destroy(perf);
}

static void a_rate_may_divide_an_event_by_a_value(void) {
    sluice_perf *perf =
        new_perf_from((sluice_perf_desc){.events = "page-faults", .warm_up_runs = 1});
    OK(sluice_perf_define_rate(perf, "faults per 100 rows", "page-faults", "rows", 100));
    const double rows[] = {1, 8, 0, 400};
    for (size_t run = 0; run < COUNT(rows); run++) {
        char *pages = fresh_pages(40);
        const sluice_status started = sluice_perf_start(perf);
        fault_in(pages, 40);
        OK(sluice_perf_add(perf, "rows", rows[run]));
        OK(sluice_perf_stop(perf));
        OK(started);
    }
    // The run with no rows has no rate.
    NEAR(values_of(perf, "faults per 100 rows", 2)[0], 500, 1e-9);
    NEAR(values_of(perf, "faults per 100 rows", 2)[1], 10, 1e-9);
    sluice_perf_destroy(perf);
}

static void bad_values_and_rates_are_refused(void) {
    sluice_perf *perf = new_perf("page-faults");
    double mean;
    FAILS(sluice_perf_add(perf, "rows", 1), SLUICE_ERROR_INVALID_STATE, "no run");
    OK(sluice_perf_start(perf));
    OK(sluice_perf_add(perf, "rows", 3));
    INVALID(sluice_perf_add(perf, "rows", NAN), "rows");
    INVALID(sluice_perf_add(perf, "page-faults", 1), "taken");
    INVALID(sluice_perf_add(perf, " ", 1), "no name");
    OK(sluice_perf_stop(perf));
    EQUAL(latest(perf, "rows"), 3);
    INVALID(sluice_perf_counter(perf, "rowz", &mean, NULL), "rows");
    INVALID(sluice_perf_define_rate(perf, "rows", "page-faults", "duration_time", 1), "taken");
    INVALID(sluice_perf_define_rate(perf, "speed", "rows", "duration_time", 0), "scale");
    FAILS(sluice_perf_define_rate(perf, "speed", "rows", "cycles", 1), SLUICE_ERROR_NOT_ENABLED,
          "cycles");
    FAILS(sluice_perf_counter(perf, "GB/s", &mean, NULL), SLUICE_ERROR_NOT_ENABLED, "bytes");
    sluice_perf_destroy(perf);
}

int main(void) {
    a_value_has_the_statistics_of_an_event();
    a_run_that_adds_nothing_is_no_zero();
    bytes_and_flops_give_their_rates();
    a_rate_may_divide_an_event_by_a_value();
    bad_values_and_rates_are_refused();
    return 0;
}
