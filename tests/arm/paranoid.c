// An ordinary user, at each level of kernel.perf_event_paranoid that holds something back.
#include "guest.h"

static sluice_perf *new_perf_at(int level) {
    char events[160];
    set_sysctl("perf_event_paranoid", level);
    become_ordinary_user();
    snprintf(events, sizeof events, "instructions,cycles:k,page-faults,context-switches,%s",
             breakpoint(0));
    return new_perf(events);
}

static void check_what_always_works(sluice_perf *perf) {
    EQUAL(faults_counted(perf, "page-faults", 100), 100);
    OK(sluice_perf_start(perf));
    for (int nap = 0; nap < 10; nap++) {
        usleep(1000);
    }
    OK(sluice_perf_stop(perf));
    // Counted in user mode alone, there would be none.
    CHECK(latest(perf, "context-switches") >= 10);
    CHECK(latest(perf, "duration_time") >= 0.01);
}

void paranoid_2_leaves_user_mode(void) {
    sluice_perf *perf = new_perf_at(2);
    check_what_always_works(perf);
    check_exact_instructions(perf, "instructions");
    CHECK(statistics(perf, "instructions").flags == SLUICE_PERF_USER_ONLY);
    run_writes(perf, 100);
    EQUAL(latest(perf, breakpoint(0)), 100);
    UNAVAILABLE(perf, "cycles:k", "perf_event_paranoid from 2");
    sluice_perf_destroy(perf);
}

static void check_every_event_is_refused(int level, const char *cure) {
    sluice_perf *perf = new_perf_at(level);
    check_what_always_works(perf);
    UNAVAILABLE(perf, "instructions", cure);
    UNAVAILABLE(perf, "cycles:k", cure);
    UNAVAILABLE(perf, breakpoint(0), cure);
    CHECK(is_listed("instructions", SLUICE_EVENT_HARDWARE, cure));
    sluice_perf_destroy(perf);
}

void paranoid_3_leaves_what_a_process_knows_of_itself(void) {
    check_every_event_is_refused(3, "perf_event_paranoid from 3");
}

void paranoid_4_leaves_the_same(void) {
    check_every_event_is_refused(4, "perf_event_paranoid from 4");
}
