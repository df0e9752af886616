// The timer and the counters, all with no Vulkan driver.
#include "fixtures.h"
#include "perf_fixtures.h"

static void time_sleep(sluice_perf *perf, unsigned naps) {
    OK(sluice_perf_start(perf));
    for (unsigned i = 0; i < naps; i++) {
        usleep(2000);
    }
    OK(sluice_perf_stop(perf));
}

static void the_deviation_divides_by_one_less_than_the_runs(void) {
    enum { RUNS = 4 };
    sluice_perf *perf = new_perf("");
    double mean, stdev, sum = 0, squares = 0;
    time_sleep(perf, 1);
    OK(sluice_perf_timer(perf, &mean, &stdev));
    CHECK(mean >= 0.002 && mean < 2 && stdev == 0);

    for (unsigned naps = 2; naps <= RUNS; naps++) {
        time_sleep(perf, naps);
    }
    OK(sluice_perf_timer(perf, &mean, &stdev));
    const double *seconds = values_of(perf, "duration_time", RUNS);
    for (int run = 0; run < RUNS; run++) {
        CHECK(seconds[run] >= 0.002 * (run + 1));
        sum += seconds[run];
        squares += (seconds[run] - mean) * (seconds[run] - mean);
    }
    CHECK(fabs(mean - sum / RUNS) < 1e-12 && fabs(stdev - sqrt(squares / (RUNS - 1))) < 1e-12);
    sluice_perf_destroy(perf);
}

static void calls_out_of_turn_are_refused(void) {
    sluice_perf *perf = new_perf(",page-faults,,");
    double mean = -1;
    FAILS(sluice_perf_stop(perf), SLUICE_ERROR_INVALID_STATE, "no run");
    FAILS(sluice_perf_timer(perf, &mean, NULL), SLUICE_ERROR_INVALID_STATE, "no run");
    OK(sluice_perf_start(perf));
    FAILS(sluice_perf_start(perf), SLUICE_ERROR_INVALID_STATE, "already");
    OK(sluice_perf_stop(perf));
    FAILS(sluice_perf_stop(perf), SLUICE_ERROR_INVALID_STATE, "no run");
    OK(sluice_perf_start(perf));
    FAILS(sluice_perf_start(perf), SLUICE_ERROR_INVALID_STATE, "already");
    CHECK(statistics(perf, "page-faults").count == 1);
    OK(sluice_perf_stop(perf));
    CHECK(statistics(perf, "page-faults").count == 2);
    FAILS(sluice_perf_cycles(perf, &mean, NULL), SLUICE_ERROR_NOT_ENABLED, "cycles");
    INVALID(sluice_perf_counter(perf, "bicycles", &mean, NULL), "bicycles");
    CHECK(mean == -1);
    sluice_perf_destroy(perf);

    sluice_perf_desc desc = {.struct_size = sizeof desc, .events = "cycles,bicycles"};
    INVALID(sluice_perf_create(&desc, &perf), "bicycles");
}

static void a_hardware_counter_counts_or_is_unavailable(void) {
    const struct {
        const char *event;
        sluice_status (*read)(const sluice_perf *, double *, double *);
    } counters[] = {{"cycles", sluice_perf_cycles},
                    {"instructions", sluice_perf_instructions},
                    {"cache-misses", sluice_perf_cache_miss},
                    {"dTLB-load-misses", sluice_perf_tlb_miss},
                    {"branch-misses", sluice_perf_branch_miss}};
    // Scattered over more memory than caches and TLBs cover, so that every event occurs.
    enum { SIZE = 64 * MIB };
    uint8_t *bytes = random_bytes(SIZE, 1);
    sluice_perf *perf;
    OK(sluice_perf_create(NULL, &perf));
    OK(sluice_perf_start(perf));
    for (size_t i = 0; i < MIB; i++) {
        ((volatile uint8_t *)bytes)[i * 1000003 % SIZE] += 1;
    }
    OK(sluice_perf_stop(perf));
    if (!kernel_counts(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES)) {
        UNAVAILABLE(perf, "cycles", "; ");
        UNAVAILABLE(perf, "ipc", "cannot be counted");
    }
    for (size_t i = 0; i < COUNT(counters); i++) {
        double mean = -1, by_name = -1;
        sluice_status status = counters[i].read(perf, &mean, NULL);
        if (status == SLUICE_OK) {
            CHECK(mean > 0);
        } else {
            FAILS(status, SLUICE_ERROR_UNAVAILABLE, counters[i].event);
            CHECK(mean == -1);
        }
        CHECK(sluice_perf_counter(perf, counters[i].event, &by_name, NULL) == status);
        CHECK(by_name == mean);
    }
    sluice_perf_destroy(perf);
    free(bytes);
}

static void each_sleep_is_a_context_switch(void) {
    sluice_perf *perf = new_perf("context-switches");
    time_sleep(perf, 10);
    double switches = values_of(perf, "context-switches", 1)[0], mean;
    OK(sluice_perf_context_switches(perf, &mean, NULL));
    CHECK(switches >= 10 && switches < 1000 && mean == switches);
    sluice_perf_destroy(perf);
}

int main(void) {
    hide_drivers();
    the_deviation_divides_by_one_less_than_the_runs();
    calls_out_of_turn_are_refused();
    a_hardware_counter_counts_or_is_unavailable();
    each_sleep_is_a_context_switch();
    return 0;
}
