// Tracepoints, which need a tracefs that a test may not mount on a real machine.
#include "guest.h"
#include <signal.h>
#include <sys/mount.h>

static const char *const system_call = "syscalls:sys_enter_getppid";
static const char *const in_kernel = "signal:signal_generate";

static void mount_tracefs(void) {
    CHECK(mount("tracefs", "/sys/kernel/tracing", "tracefs", 0, NULL) == 0);
}

static void check_unavailable(const char *cure) {
    sluice_perf *perf = new_perf("signal:signal_generate,page-faults");
    EQUAL(faults_counted(perf, "page-faults", 100), 100);
    UNAVAILABLE(perf, in_kernel, cure);
    sluice_perf_destroy(perf);
}

void a_tracepoint_needs_tracefs(void) {
    check_unavailable("mount it");
}

void tracepoints_are_exact(void) {
    mount_tracefs();
    CHECK(signal(SIGUSR1, SIG_IGN) != SIG_ERR);
    sluice_perf *perf = new_perf("task-clock, Syscalls:Sys_Enter_Getppid, signal:signal_generate");
    OK(sluice_perf_start(perf));
    for (int i = 0; i < 1000; i++) {
        CHECK(getppid() == 1);
    }
    for (int i = 0; i < 70; i++) {
        CHECK(raise(SIGUSR1) == 0);
    }
    OK(sluice_perf_stop(perf));
    EQUAL(latest(perf, system_call), 1000);
    EQUAL(latest(perf, in_kernel), 70);
    sluice_perf_destroy(perf);
    CHECK(is_listed(system_call, SLUICE_EVENT_TRACEPOINT, NULL));
}

void a_misspelt_tracepoint_gets_a_suggestion(void) {
    sluice_perf_desc desc = {.struct_size = sizeof desc, .events = "sched:sched_swich"};
    sluice_perf *perf;
    mount_tracefs();
    INVALID(sluice_perf_create(&desc, &perf), "sched:sched_switch");
    desc.events = "shed:sched_switch";
    INVALID(sluice_perf_create(&desc, &perf), "sched:sched_switch");
}

void an_ordinary_user_is_told_why_tracepoints_fail(void) {
    mount_tracefs();
    set_sysctl("perf_event_paranoid", 2);
    become_ordinary_user();
    check_unavailable("run as root");
}
