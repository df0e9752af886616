// The guest's only program. It runs the tests, says whether they passed, and powers off.
#include "guest.h"
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>

#define TEST(function)                                                                             \
    { #function, function }

static const struct {
    const char *name;
    void (*run)(void);
} tests[] = {
    TEST(every_spelling_counts_instructions_exactly),
    TEST(the_modes_add_up),
    TEST(ipc_is_instructions_over_cycles),
    TEST(what_the_pmu_lacks_is_unavailable),
    TEST(the_process_is_counted_without_the_sampler),
    TEST(events_take_turns_and_are_scaled),
    TEST(an_event_with_no_turn_is_no_zero),
    TEST(a_benchmark_counts_them_all_exactly),
    TEST(user_space_reads_make_no_system_call),
    TEST(user_space_reads_agree_with_the_kernels),
    TEST(user_space_reads_survive_taking_turns),
    TEST(user_space_reads_survive_an_overflow),
    TEST(user_space_reads_survive_other_threads),
    TEST(paranoid_2_leaves_user_mode),
    TEST(paranoid_3_leaves_what_a_process_knows_of_itself),
    TEST(paranoid_4_leaves_the_same),
    TEST(a_tracepoint_needs_tracefs),
    TEST(tracepoints_are_exact),
    TEST(a_misspelt_tracepoint_gets_a_suggestion),
    TEST(an_ordinary_user_is_told_why_tracepoints_fail),
};

void set_sysctl(const char *name, int value) {
    char path[80];
    snprintf(path, sizeof path, "/proc/sys/kernel/%s", name);
    FILE *file = fopen(path, "w");
    CHECK(file != NULL);
    fprintf(file, "%d\n", value);
    CHECK(fclose(file) == 0);
}

int main(void) {
    // Anywhere else, it would change a real machine's settings and turn it off.
    CHECK(getpid() == 1);
    CHECK(mkdir("/proc", 0755) == 0 && mount("proc", "/proc", "proc", 0, NULL) == 0);
    CHECK(mkdir("/sys", 0755) == 0 && mount("sysfs", "/sys", "sysfs", 0, NULL) == 0);
    bool all_passed = true;
    for (size_t i = 0; i < COUNT(tests); i++) {
        set_sysctl("perf_user_access", 0);
        umount("/sys/kernel/tracing");
        const bool passed = passes_in_child(tests[i].run);
        fprintf(stderr, "%s %s\n", passed ? "ok" : "FAILED", tests[i].name);
        all_passed &= passed;
    }
    fputs(all_passed ? "every test passed\n" : "some tests failed\n", stderr);
    return reboot(RB_POWER_OFF);
}
