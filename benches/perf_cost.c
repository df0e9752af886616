// What measuring costs, as ratios. `./dev bench perf` runs it.
#include "../c-tests/perf_fixtures.h"
#include <papi.h>
#include <time.h>

enum { ROUNDS = 101, EVENTS = 3 };

typedef struct event_set {
    const char *names;
    const char *papi_names[EVENTS];
} event_set;

static const event_set hardware = {"cycles:u,instructions:u,branches:u",
                                   {"perf::CYCLES", "perf::INSTRUCTIONS", "perf::BRANCHES"}};
// Both libraries count these in user mode, which needs no privilege.
static const event_set software = {"page-faults:u,minor-faults:u,task-clock:u",
                                   {"perf::PAGE-FAULTS", "perf::MINOR-FAULTS", "perf::TASK-CLOCK"}};

// One side of a ratio. It sets itself up anew in each round, so that its counters are closed
// while the other side runs, and gives its time in nanoseconds.
typedef double (*contender)(const event_set *events);

static double clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

// It leaves out the time in which other processes had the core.
static double cpu_ns(void) {
    return clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

static double time_start_and_stop(const char *events, int runs) {
    sluice_perf *perf = new_perf(events);
    sluice_status failures = SLUICE_OK;
    const double begin = cpu_ns();
    for (int run = 0; run < runs; run++) {
        failures |= sluice_perf_start(perf);
        failures |= sluice_perf_stop(perf);
    }
    const double elapsed = cpu_ns() - begin;
    OK(failures);
    sluice_perf_destroy(perf);
    return elapsed / runs;
}

enum { COUNTED_RUNS = 1000, TIMED_RUNS = 20000 };

static double sluice_counters(const event_set *events) {
    return time_start_and_stop(events->names, COUNTED_RUNS);
}

static double papi_counters(const event_set *events) {
    int set = PAPI_NULL, failures = PAPI_OK;
    long long values[EVENTS];
    CHECK(PAPI_create_eventset(&set) == PAPI_OK);
    for (int i = 0; i < EVENTS; i++) {
        CHECK(PAPI_add_named_event(set, events->papi_names[i]) == PAPI_OK);
    }
    const double begin = cpu_ns();
    for (int run = 0; run < COUNTED_RUNS; run++) {
        failures |= PAPI_start(set);
        failures |= PAPI_stop(set, values);
    }
    const double elapsed = cpu_ns() - begin;
    CHECK(failures == PAPI_OK);
    CHECK(PAPI_cleanup_eventset(set) == PAPI_OK && PAPI_destroy_eventset(&set) == PAPI_OK);
    return elapsed / COUNTED_RUNS;
}

static double sluice_timer(const event_set *events) {
    (void)events;
    return time_start_and_stop("", TIMED_RUNS);
}

static double two_clock_reads(const event_set *events) {
    (void)events;
    struct timespec start, stop;
    const double begin = cpu_ns();
    for (int run = 0; run < TIMED_RUNS; run++) {
        clock_gettime(CLOCK_MONOTONIC, &start);
        clock_gettime(CLOCK_MONOTONIC, &stop);
    }
    return (cpu_ns() - begin) / TIMED_RUNS;
}

// As a live display does, it asks for the statistics after each run.
static double time_statistics(int earlier_runs) {
    enum { CALLS = 200 };
    sluice_perf *perf = new_perf("");
    double begin = 0;
    for (int run = -earlier_runs; run < CALLS; run++) {
        begin = run == 0 ? cpu_ns() : begin;
        OK(sluice_perf_start(perf));
        OK(sluice_perf_stop(perf));
        if (run >= -1) {
            statistics(perf, "duration_time");
        }
    }
    const double elapsed = cpu_ns() - begin;
    sluice_perf_destroy(perf);
    return elapsed / CALLS;
}

static double time_region(const event_set *events, uint64_t sample_interval_ns) {
    sluice_perf *perf = new_perf_from(
        (sluice_perf_desc){.events = events->names, .sample_interval_ns = sample_interval_ns});
    uint64_t state = 1;
    const double begin = clock_ns(CLOCK_MONOTONIC);
    OK(sluice_perf_start(perf));
    for (int step = 0; step < 30000000; step++) {
        state = state * 6364136223846793005U + 1;
        // Keeps the compiler from shortening the chain.
        __asm__ volatile("" : "+r"(state));
    }
    OK(sluice_perf_stop(perf));
    const double elapsed = clock_ns(CLOCK_MONOTONIC) - begin;
    sluice_perf_destroy(perf);
    return elapsed;
}

static double sampled_region(const event_set *events) {
    return time_region(events, 1000000);
}

static double plain_region(const event_set *events) {
    return time_region(events, 0);
}

static int ascending(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void compare(const char *title, contender ours, contender baseline, const event_set *events,
                    double target) {
    double our_times[ROUNDS], baseline_times[ROUNDS], ratios[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        if (round % 2 == 0) {
            our_times[round] = ours(events);
            baseline_times[round] = baseline(events);
        } else {
            baseline_times[round] = baseline(events);
            our_times[round] = ours(events);
        }
        ratios[round] = our_times[round] / baseline_times[round];
    }
    qsort(our_times, ROUNDS, sizeof(double), ascending);
    qsort(baseline_times, ROUNDS, sizeof(double), ascending);
    qsort(ratios, ROUNDS, sizeof(double), ascending);
    printf("%-32s %10.0f %12.0f %6.3f  %.3f-%.3f %7.2f  %s\n", title, our_times[ROUNDS / 2],
           baseline_times[ROUNDS / 2], ratios[ROUNDS / 2], ratios[ROUNDS / 4],
           ratios[3 * ROUNDS / 4], target, ratios[ROUNDS / 2] <= target ? "met" : "MISSED");
}

// An event that is not counted costs nothing, and would flatter the figures.
static bool counts_all(const event_set *events) {
    sluice_perf *perf = new_perf(events->names);
    char names[100];
    bool is_counted = true;
    run_faults(perf, 1);
    snprintf(names, sizeof names, "%s", events->names);
    for (const char *name = strtok(names, ","); name; name = strtok(NULL, ",")) {
        is_counted &= sluice_perf_counter(perf, name, &(double){0}, NULL) == SLUICE_OK;
    }
    sluice_perf_destroy(perf);
    return is_counted;
}

int main(void) {
    const event_set *events = counts_all(&hardware) ? &hardware : &software;
    if (!counts_all(events)) {
        skip(sluice_last_error());
    }
    CHECK(PAPI_library_init(PAPI_VER_CURRENT) == PAPI_VER_CURRENT);
    printf("%s; medians of %d alternating rounds\n", events->names, ROUNDS);
    printf("%-32s %10s %12s %6s  %-11s %7s\n", "", "Sluice, ns", "Baseline, ns", "Ratio",
           "Quartiles", "Target");
    // PAPI turns itself off on a CPU that is newer than its tables.
    const PAPI_component_info_t *papi = PAPI_get_component_info(0);
    CHECK(papi != NULL);
    if (papi->disabled) {
        printf("Start and stop are not compared, since PAPI is off here: %s\n",
               papi->disabled_reason);
    } else {
        compare("Start and stop / PAPI's", sluice_counters, papi_counters, events, 0.5);
    }
    compare("Timer alone / two clock reads", sluice_timer, two_clock_reads, events, 2);
    compare("Sampled at 1 kHz / not sampled", sampled_region, plain_region, events, 1.02);
    for (int runs = 6000; runs <= 6000000; runs *= 10) {
        double least = INFINITY;
        for (int round = 0; round < 5; round++) {
            least = fmin(least, time_statistics(runs));
        }
        printf("A run and its statistics, after %d runs: %.0f ns at best\n", runs, least);
    }
    return 0;
}
