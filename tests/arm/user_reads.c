// Counters read from their registers, where kernel.perf_user_access allows it.
#include "guest.h"
#include <fcntl.h>
#include <pthread.h>

static const char *const instructions = "instructions:u";

static sluice_perf *new_perf_with_access(int is_allowed, const char *events) {
    set_sysctl("perf_user_access", is_allowed);
    return new_perf(events);
}

// To find out takes one read, which shows the next time.
static double reads_so_far(void) {
    char text[256] = "";
    const int file = open("/proc/self/io", O_RDONLY);
    CHECK(file >= 0 && read(file, text, sizeof text - 1) > 0 && close(file) == 0);
    const char *field = strstr(text, "syscr:");
    CHECK(field != NULL);
    return strtod(field + strlen("syscr:"), NULL);
}

static double reads_in_100_runs(int is_allowed) {
    sluice_perf *perf = new_perf_with_access(is_allowed, "instructions:u,cycles:u");
    const double before = reads_so_far();
    for (int run = 0; run < 100; run++) {
        run_instructions(perf, 10000);
    }
    const double reads = reads_so_far() - before - 1;
    NEAR(statistics(perf, instructions).median, 10000, MOST_OVERHEAD);
    NEAR(statistics(perf, "cycles:u").median, 10000, MOST_OVERHEAD);
    sluice_perf_destroy(perf);
    return reads;
}

void user_space_reads_make_no_system_call(void) {
    EQUAL(reads_in_100_runs(false), 200);
    EQUAL(reads_in_100_runs(true), 0);
}

void user_space_reads_agree_with_the_kernels(void) {
    for (int is_allowed = 0; is_allowed <= 1; is_allowed++) {
        sluice_perf *perf = new_perf_with_access(is_allowed, instructions);
        check_exact_instructions(perf, instructions);
        sluice_perf_destroy(perf);
    }
}

void user_space_reads_survive_taking_turns(void) {
    set_sysctl("perf_user_access", true);
    events_take_turns_and_are_scaled();
    an_event_with_no_turn_is_no_zero();
}

// A register has 32 bits, and the kernel starts it half way.
void user_space_reads_survive_an_overflow(void) {
    const uint64_t count = UINT64_C(2200000000);
    sluice_perf *perf = new_perf_with_access(true, instructions);
    run_instructions(perf, count);
    NEAR(latest(perf, instructions), (double)count, MOST_OVERHEAD);
    check_exact_instructions(perf, instructions);
    sluice_perf_destroy(perf);
}

static void *run_elsewhere(void *perf) {
    run_instructions(perf, 1000000);
    return NULL;
}

// Another thread would find its own counts in the registers, or may not read them at all.
void user_space_reads_survive_other_threads(void) {
    sluice_perf *perf = new_perf_with_access(true, instructions);
    pthread_t other;
    CHECK(pthread_create(&other, NULL, run_elsewhere, perf) == 0);
    CHECK(pthread_join(other, NULL) == 0);
    FAILS(sluice_perf_counter(perf, instructions, &(double){0}, NULL), SLUICE_ERROR_UNAVAILABLE,
          "thread that created");
    run_instructions(perf, 1000000);
    NEAR(values_of(perf, instructions, 1)[0], 1000000, MOST_OVERHEAD);
    CHECK(statistics(perf, "duration_time").count == 2);
    OK(sluice_perf_reset(perf));
    check_exact_instructions(perf, instructions);
    sluice_perf_destroy(perf);
}
