// Where events cannot be opened, the rest still works, and each counter says why and what to do.
#include "perf_fixtures.h"
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>

static void check_what_is_left(uint32_t scope, const char *cure) {
    const char *lost[] = {"cycles", "ipc", "r01c2", "page-faults:u", breakpoint(0)};
    char events[160];
    snprintf(events, sizeof events, "ipc,r01c2,page-faults:u,%s,page-faults,task-clock",
             breakpoint(0));
    sluice_perf *perf = new_perf_from((sluice_perf_desc){.events = events, .scope = scope});
    EQUAL(faults_counted(perf, "page-faults", 100), 100);
    CHECK(latest(perf, "duration_time") > 0 && latest(perf, "task-clock") > 0);
    for (size_t i = 0; i < COUNT(lost); i++) {
        UNAVAILABLE(perf, lost[i], cure);
    }
    sluice_perf_destroy(perf);
}

static void check_both_scopes(const char *cure) {
    check_what_is_left(SLUICE_SCOPE_THREAD, cure);
    check_what_is_left(SLUICE_SCOPE_PROCESS, cure);
}

// As a container's profile does.
static void refuse_perf_event_open(unsigned error) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const struct sock_fprog filter = {COUNT(steps), steps};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

static void a_container_forbids_the_call(void) {
    refuse_perf_event_open(EPERM);
    check_both_scopes("seccomp");
    CHECK(is_listed("cycles", SLUICE_EVENT_HARDWARE, "seccomp"));
    CHECK(is_listed("page-faults", SLUICE_EVENT_SOFTWARE, NULL));
}

static void a_container_denies_that_the_call_exists(void) {
    refuse_perf_event_open(ENOSYS);
    check_both_scopes("seccomp");
}

static size_t samples_taken(const sluice_perf *perf) {
    size_t count;
    OK(sluice_perf_samples(perf, "context-switches", NULL, 0, &count, NULL));
    return count;
}

static double switches_of_this_thread(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    return (double)(usage.ru_nvcsw + usage.ru_nivcsw);
}

// The sampler sleeps once for each sample, and getrusage counts that for the process.
static void the_sampler_is_left_out_of_the_stand_ins(void) {
    enum { SAMPLES = 200 };
    refuse_perf_event_open(EPERM);
    sluice_perf *perf = new_perf_from((sluice_perf_desc){
        .events = "context-switches", .scope = SLUICE_SCOPE_PROCESS, .sample_interval_ns = 500000});
    OK(sluice_perf_start(perf));
    const double before = switches_of_this_thread();
    while (samples_taken(perf) < SAMPLES) {
        usleep(10000);
    }
    const double own = switches_of_this_thread() - before;
    OK(sluice_perf_stop(perf));
    NEAR(latest(perf, "context-switches"), own, SAMPLES / 10.0);
    sluice_perf_destroy(perf);
}

enum { LIMIT = 64, LEFT_TO_THE_HOST = LIMIT / 4 };

// The free ones are not the highest, as in a program that has closed its older files.
static void leave_descriptors(int count) {
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}) == 0);
    while (open("/dev/null", O_RDONLY) >= 0) {
    }
    CHECK(errno == EMFILE);
    for (int i = 1; i <= count; i++) {
        CHECK(close(LIMIT / 2 + i) == 0);
    }
}

static void no_descriptor_is_left(void) {
    leave_descriptors(0);
    check_both_scopes("ulimit -n");
}

static void descriptors_run_out_half_way(void) {
    leave_descriptors(LEFT_TO_THE_HOST + 2);
    // The second round needs the descriptors of the first.
    for (int round = 0; round < 2; round++) {
        sluice_perf *perf = new_perf("page-faults:u,minor-faults:u,major-faults:u");
        EQUAL(faults_counted(perf, "page-faults:u", 100), 100);
        EQUAL(latest(perf, "minor-faults:u"), 100);
        UNAVAILABLE(perf, "major-faults:u", "ulimit -n");
        sluice_perf_destroy(perf);
    }
}

static void many_handles_leave_the_host_its_descriptors(void) {
    leave_descriptors(LEFT_TO_THE_HOST + 9);
    sluice_perf *perfs[LIMIT];
    for (size_t i = 0; i < COUNT(perfs); i++) {
        perfs[i] = new_perf_from(
            (sluice_perf_desc){.scope = i % 2 ? SLUICE_SCOPE_PROCESS : SLUICE_SCOPE_THREAD});
    }
    int opened = 0;
    while (open("/dev/null", O_RDONLY) >= 0) {
        opened++;
    }
    EQUAL(opened, LEFT_TO_THE_HOST);
    EQUAL(faults_counted(perfs[LIMIT - 2], "page-faults", 100), 100);
    UNAVAILABLE(perfs[LIMIT - 2], "cycles", "ulimit -n");
    for (size_t i = 0; i < COUNT(perfs); i++) {
        sluice_perf_destroy(perfs[i]);
    }
}

int main(void) {
    CHECK(passes_in_child(a_container_forbids_the_call));
    CHECK(passes_in_child(a_container_denies_that_the_call_exists));
    CHECK(passes_in_child(the_sampler_is_left_out_of_the_stand_ins));
    if (!kernel_counts(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS)) {
        skip("the kernel refuses events before it looks for a descriptor");
    }
    CHECK(passes_in_child(no_descriptor_is_left));
    CHECK(passes_in_child(descriptors_run_out_half_way));
    CHECK(passes_in_child(many_handles_leave_the_host_its_descriptors));
    return 0;
}
