// Page faults and breakpoints are counted exactly, for root and for an ordinary user.
#include "perf_fixtures.h"

static void page_faults_are_exact(void) {
    sluice_perf *perf = new_perf_from(
        (sluice_perf_desc){.events = "page-faults,minor-faults,major-faults", .warm_up_runs = 1});
    run_faults(perf, 1);
    for (size_t pages = 100; pages <= 300; pages += 100) {
        run_faults(perf, pages);
    }
    for (int run = 0; run < 3; run++) {
        EQUAL(values_of(perf, "page-faults", 3)[run], 100 * (run + 1));
        EQUAL(values_of(perf, "minor-faults", 3)[run], 100 * (run + 1));
        EQUAL(values_of(perf, "major-faults", 3)[run], 0);
    }
    double mean, stdev;
    OK(sluice_perf_page_faults(perf, &mean, &stdev));
    NEAR(mean, 200, 1e-9);
    NEAR(stdev, 100, 1e-9);
    EQUAL(statistics(perf, "page-faults").counted_share, 1);
    sluice_perf_destroy(perf);
}

static void only_writes_to_the_word_within_a_run_count(void) {
    sluice_perf *perf = new_perf(breakpoint(0));
    write_word(0, 7);
    OK(sluice_perf_start(perf));
    write_word(0, 1000);
    write_word(1, 7);
    CHECK(*watched_word(0) == 999);
    OK(sluice_perf_stop(perf));
    write_word(0, 7);
    run_writes(perf, 0);
    EQUAL(values_of(perf, breakpoint(0), 2)[0], 1000);
    EQUAL(values_of(perf, breakpoint(0), 2)[1], 0);
    sluice_perf_destroy(perf);
}

// On x86, that is the fifth.
static void one_breakpoint_too_many_spares_the_others(void) {
    const size_t registers = free_debug_registers();
    char events[1024], *end = events;
    CHECK(registers < WATCHED_WORDS);
    for (size_t i = 0; i <= registers; i++) {
        end += sprintf(end, "%s,", breakpoint(i));
    }
    sprintf(end, "page-faults");
    sluice_perf *perf = new_perf(events);
    OK(sluice_perf_start(perf));
    for (unsigned i = 0; i <= registers; i++) {
        write_word(i, 10 + i);
    }
    OK(sluice_perf_stop(perf));
    for (unsigned i = 0; i < registers; i++) {
        EQUAL(latest(perf, breakpoint(i)), 10 + i);
    }
    UNAVAILABLE(perf, breakpoint(registers), "fewer breakpoints");
    EQUAL(faults_counted(perf, "page-faults", 50), 50);
    sluice_perf_destroy(perf);
    CHECK(free_debug_registers() == registers);
}

static void breakpoints_are_exact(void) {
    only_writes_to_the_word_within_a_run_count();
    one_breakpoint_too_many_spares_the_others();
}

static void an_ordinary_user_gets_the_same_counts(void) {
    become_ordinary_user();
    page_faults_are_exact();
    if (free_debug_registers() > 0) {
        breakpoints_are_exact();
        return;
    }
    // Debian and Ubuntu refuse such a user every event by default.
    sluice_perf *perf = new_perf(breakpoint(0));
    run_writes(perf, 1);
    UNAVAILABLE(perf, breakpoint(0), "CAP_PERFMON");
    sluice_perf_destroy(perf);
}

int main(void) {
    page_faults_are_exact();
    require_breakpoints();
    breakpoints_are_exact();
    if (geteuid() == 0) {
        CHECK(passes_in_child(an_ordinary_user_gets_the_same_counts));
    }
    return 0;
}
