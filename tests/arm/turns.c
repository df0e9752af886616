// More events than the PMU has counters.
#include "guest.h"

// One more counts only cycles.
enum { COUNTERS = 6, COPIES = 2 * COUNTERS };

static const char *copy(int index) {
    static char name[16];
    snprintf(name, sizeof name, "copy%d", index);
    return name;
}

// Copies of one event under different names, since QEMU has so few.
static const char *list_copies(char events[COPIES * 100]) {
    char *end = events, terms[40];
    for (int i = 0; i < COPIES; i++) {
        snprintf(terms, sizeof terms, "event=0x8,name=%s", copy(i));
        end += sprintf(end, "%s,", on_pmu(terms));
    }
    sprintf(end, "page-faults");
    return events;
}

static sluice_perf *new_copies(void) {
    char events[COPIES * 100];
    return new_perf(list_copies(events));
}

void events_take_turns_and_are_scaled(void) {
    enum { INSTRUCTIONS = 100000000, RUNS = 2 };
    sluice_perf *perf = new_copies();
    double shares = 0;
    for (int run = 0; run < RUNS; run++) {
        run_instructions(perf, INSTRUCTIONS);
    }
    for (int i = 0; i < COPIES; i++) {
        for (int run = 0; run < RUNS; run++) {
            NEAR(values_of(perf, copy(i), RUNS)[run], INSTRUCTIONS, 0.005 * INSTRUCTIONS);
        }
        const double share = statistics(perf, copy(i)).counted_share;
        NEAR(share, (double)COUNTERS / COPIES, 0.1);
        shares += share;
    }
    NEAR(shares, COUNTERS, 0.1);
    EQUAL(statistics(perf, "page-faults").counted_share, 1);
    sluice_perf_destroy(perf);
}

// A turn takes milliseconds, so this run sees one at most, or the change to the next.
void an_event_with_no_turn_is_no_zero(void) {
    enum { INSTRUCTIONS = 100000 };
    sluice_perf *perf = new_copies();
    int counted = 0;
    run_instructions(perf, INSTRUCTIONS);
    for (int i = 0; i < COPIES; i++) {
        double mean;
        if (sluice_perf_counter(perf, copy(i), &mean, NULL) == SLUICE_OK) {
            CHECK(mean > 0 || statistics(perf, copy(i)).counted_share < 1);
            counted++;
        } else {
            UNAVAILABLE(perf, copy(i), "count fewer events");
        }
    }
    CHECK(counted >= COUNTERS && counted < COPIES);
    sluice_perf_destroy(perf);
}

static int32_t count_down(void *user, uint64_t calls) {
    (void)user;
    // Two instructions for each call. With no calls, the loop still runs once.
    __asm__ volatile("1: subs %0, %0, #1\n b.hs 1b" : "+r"(calls) : : "cc");
    return 0;
}

// Another handle wants all the counters meanwhile.
void a_benchmark_counts_them_all_exactly(void) {
    char events[COPIES * 100];
    const sluice_bench_desc desc = {
        .struct_size = sizeof desc, .events = list_copies(events), .seconds = 0.02};
    sluice_perf *other = new_copies(), *perf;
    OK(sluice_bench(&desc, &(sluice_bench_variant){.function = count_down}, 1, &perf));
    for (int i = 0; i < COPIES; i++) {
        const sluice_perf_stats stats = statistics(perf, copy(i));
        EQUAL(stats.median, 2);
        EQUAL(stats.counted_share, 1);
    }
    sluice_perf_destroy(perf);
    sluice_perf_destroy(other);
}
