// Hardware events against a loop of known length.
#include "guest.h"
#include <glob.h>
#include <pthread.h>

enum { MILLION = 1000000 };

// Its name differs between kernels.
static const char *pmu_name(void) {
    static glob_t found;
    CHECK(found.gl_pathc || glob("/sys/bus/event_source/devices/armv*", 0, NULL, &found) == 0);
    return basename(found.gl_pathv[0]);
}

const char *on_pmu(const char *terms) {
    static char event[100];
    snprintf(event, sizeof event, "%s/%s/u", pmu_name(), terms);
    return event;
}

static void execute(uint64_t count) {
    __asm__ volatile("1: subs %0, %0, #2\n b.ne 1b" : "+r"(count) : : "cc");
}

void run_instructions(sluice_perf *perf, uint64_t count) {
    const sluice_status started = sluice_perf_start(perf);
    execute(count);
    OK(sluice_perf_stop(perf));
    OK(started);
}

void check_exact_instructions(sluice_perf *perf, const char *event) {
    // The first run also faults in the test's own code.
    run_instructions(perf, 2);
    run_instructions(perf, 2);
    const double overhead = latest(perf, event) - 2;
    CHECK(overhead > 0 && overhead < MOST_OVERHEAD);
    for (int count = 2 * MILLION; count <= 6 * MILLION; count += 2 * MILLION) {
        run_instructions(perf, count);
        EQUAL(latest(perf, event) - overhead, count);
    }
    EQUAL(statistics(perf, event).counted_share, 1);
}

static void check_spelling(const char *event) {
    sluice_perf *perf = new_perf(event);
    check_exact_instructions(perf, event);
    sluice_perf_destroy(perf);
}

void every_spelling_counts_instructions_exactly(void) {
    check_spelling("instructions:u");
    check_spelling("r08:u");
    check_spelling(on_pmu("event=0x8"));
    check_spelling(on_pmu("inst_retired"));
    check_spelling("inst_retired:u");
    check_spelling(" CPU / Event = 8 / U ");
}

void the_modes_add_up(void) {
    sluice_perf *perf = new_perf("instructions:u,instructions:k,instructions");
    run_faults(perf, 1);
    run_faults(perf, 1000);
    const double user = latest(perf, "instructions:u"), kernel = latest(perf, "instructions:k");
    CHECK(user > 1000 && kernel > 10 * user);
    NEAR(latest(perf, "instructions"), user + kernel, MOST_OVERHEAD);
    CHECK(statistics(perf, "instructions").flags == 0);
    sluice_perf_destroy(perf);
}

void ipc_is_instructions_over_cycles(void) {
    sluice_perf *perf = new_perf("ipc");
    run_instructions(perf, 2 * MILLION);
    NEAR(latest(perf, "ipc"), latest(perf, "instructions") / latest(perf, "cycles"), 1e-12);
    // QEMU takes one cycle, of a nanosecond, for each instruction.
    NEAR(latest(perf, "ipc"), 1, 0.01);
    NEAR(latest(perf, "cycles") / latest(perf, "duration_time"), 1e9, 1e7);
    sluice_perf_destroy(perf);
}

void what_the_pmu_lacks_is_unavailable(void) {
    char alias[100];
    sluice_perf *perf = new_perf("cache-misses,instructions:u,branch-miss-ratio");
    check_exact_instructions(perf, "instructions:u");
    UNAVAILABLE(perf, "cache-misses", "does not offer");
    UNAVAILABLE(perf, "branch-miss-ratio", "does not offer");
    sluice_perf_destroy(perf);
    snprintf(alias, sizeof alias, "%s/inst_retired/", pmu_name());
    CHECK(is_listed(alias, SLUICE_EVENT_PMU, NULL));
    CHECK(is_listed("instructions", SLUICE_EVENT_HARDWARE, NULL));
    CHECK(is_listed("cache-misses", SLUICE_EVENT_HARDWARE, "does not offer"));
}

static void *execute_ten_million(void *unused) {
    execute(10 * MILLION);
    return unused;
}

void the_process_is_counted_without_the_sampler(void) {
    sluice_perf *perf = new_perf_from((sluice_perf_desc){
        .events = "instructions:u", .scope = SLUICE_SCOPE_PROCESS, .sample_interval_ns = 100000});
    pthread_t thread;
    size_t samples;
    OK(sluice_perf_start(perf));
    CHECK(pthread_create(&thread, NULL, execute_ten_million, NULL) == 0);
    execute(10 * MILLION);
    CHECK(pthread_join(thread, NULL) == 0);
    usleep(100000);
    OK(sluice_perf_stop(perf));
    // This many samples take far more instructions than the slack, which is for making the thread.
    OK(sluice_perf_samples(perf, "instructions:u", NULL, 0, &samples, NULL));
    CHECK(samples > 500);
    NEAR(latest(perf, "instructions:u"), 20 * MILLION, 10000);
    sluice_perf_destroy(perf);
}
