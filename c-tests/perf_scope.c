// Which threads a handle counts.
#include "perf_fixtures.h"
#include "threads_seen.h"
#include <pthread.h>

enum { TEAM = 4, WRITES = 100 };

static sluice_perf *new_scoped(uint32_t scope) {
    char events[80];
    snprintf(events, sizeof events, "page-faults,%s", breakpoint(0));
    return new_perf_from((sluice_perf_desc){.events = events, .scope = scope});
}

// Each thread of a team does `work`. It is plain pragmas, so that linting needs no omp.h.
static void in_team(void (*work)(void)) {
    int members = 0;
#pragma omp parallel num_threads(TEAM) reduction(+ : members)
    {
        work();
        members++;
    }
    CHECK(members == TEAM);
}

static void write_share(void) {
    write_word(0, WRITES);
}

// Leaves `generations` threads behind it, each made by the one before and all ended.
static void *write_and_descend(void *generations) {
    pthread_t next;
    write_share();
    if ((*(int *)generations)-- > 0) {
        CHECK(pthread_create(&next, NULL, write_and_descend, generations) == 0);
        CHECK(pthread_join(next, NULL) == 0);
    }
    return NULL;
}

static void a_pool_that_already_existed_is_counted(void) {
    in_team(write_share);
    const int threads = count_threads("", NULL);
    sluice_perf *process = new_scoped(SLUICE_SCOPE_PROCESS);
    sluice_perf *thread = new_scoped(SLUICE_SCOPE_THREAD);
    for (int run = 0; run < 3; run++) {
        OK(sluice_perf_start(process));
        OK(sluice_perf_start(thread));
        in_team(write_share);
        OK(sluice_perf_stop(thread));
        OK(sluice_perf_stop(process));
        EQUAL(latest(process, breakpoint(0)), TEAM * WRITES);
        EQUAL(latest(thread, breakpoint(0)), WRITES);
    }
    CHECK(threads >= TEAM && count_threads("", NULL) == threads);
    sluice_perf_destroy(thread);
    sluice_perf_destroy(process);
}

static void threads_made_later_are_counted_though_they_have_ended(void) {
    sluice_perf *process = new_scoped(SLUICE_SCOPE_PROCESS);
    sluice_perf *thread = new_scoped(SLUICE_SCOPE_THREAD);
    for (int generations = 3; generations >= 0; generations--) {
        OK(sluice_perf_start(process));
        OK(sluice_perf_start(thread));
        write_and_descend(&(int){generations});
        OK(sluice_perf_stop(thread));
        OK(sluice_perf_stop(process));
        EQUAL(latest(process, breakpoint(0)), (generations + 1) * WRITES);
        EQUAL(latest(thread, breakpoint(0)), WRITES);
    }
    sluice_perf_destroy(thread);
    sluice_perf_destroy(process);
}

static void *write_once_released(void *gate) {
    pthread_barrier_wait(gate);
    return write_and_descend(&(int){1});
}

static void an_older_thread_may_make_another_and_end(void) {
    pthread_t older;
    pthread_barrier_t gate;
    CHECK(pthread_barrier_init(&gate, NULL, 2) == 0);
    CHECK(pthread_create(&older, NULL, write_once_released, &gate) == 0);
    sluice_perf *perf = new_scoped(SLUICE_SCOPE_PROCESS);
    OK(sluice_perf_start(perf));
    pthread_barrier_wait(&gate);
    CHECK(pthread_join(older, NULL) == 0);
    OK(sluice_perf_stop(perf));
    EQUAL(latest(perf, breakpoint(0)), 2 * WRITES);
    run_writes(perf, 5);
    EQUAL(latest(perf, breakpoint(0)), 5);
    sluice_perf_destroy(perf);
    CHECK(pthread_barrier_destroy(&gate) == 0);
}

static void *run_elsewhere(void *perf) {
    run_writes(perf, WRITES);
    return NULL;
}

static void a_run_on_another_thread_is_no_zero(void) {
    pthread_t other;
    sluice_perf *perf = new_scoped(SLUICE_SCOPE_THREAD);
    CHECK(pthread_create(&other, NULL, run_elsewhere, perf) == 0);
    CHECK(pthread_join(other, NULL) == 0);
    FAILS(sluice_perf_counter(perf, breakpoint(0), &(double){0}, NULL), SLUICE_ERROR_UNAVAILABLE,
          "thread that created");
    sluice_perf_destroy(perf);
}

static void a_forked_child_is_not_counted(void) {
    sluice_perf *perf = new_scoped(SLUICE_SCOPE_PROCESS);
    OK(sluice_perf_start(perf));
    write_word(0, 5);
    CHECK(passes_in_child(write_share));
    OK(sluice_perf_stop(perf));
    EQUAL(latest(perf, breakpoint(0)), 5);
    sluice_perf_destroy(perf);
}

// A thread that is half made or half ended is where a read or an open can fail.
static void no_write_is_lost_while_threads_come_and_go(void) {
    enum { GENERATIONS = 5, ROUNDS = 10 };
    sluice_perf *whole = new_scoped(SLUICE_SCOPE_PROCESS);
    sluice_perf *brief = new_scoped(SLUICE_SCOPE_PROCESS);
    uint64_t runs = 0;
    OK(sluice_perf_start(whole));
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t first;
        int generations = GENERATIONS - 1;
        CHECK(pthread_create(&first, NULL, write_and_descend, &generations) == 0);
        do {
            run_writes(brief, 0);
            runs++;
        } while (pthread_tryjoin_np(first, NULL) != 0);
    }
    OK(sluice_perf_stop(whole));
    EQUAL(latest(whole, breakpoint(0)), ROUNDS * GENERATIONS * WRITES);
    const sluice_perf_stats seen = statistics(brief, breakpoint(0));
    EQUAL((double)seen.count, (double)runs);
    CHECK(seen.mean * (double)runs < ROUNDS * GENERATIONS * WRITES + 0.5);
    sluice_perf_destroy(brief);
    sluice_perf_destroy(whole);
}

int main(void) {
    require_breakpoints();
    a_pool_that_already_existed_is_counted();
    threads_made_later_are_counted_though_they_have_ended();
    an_older_thread_may_make_another_and_end();
    a_run_on_another_thread_is_no_zero();
    a_forked_child_is_not_counted();
    no_write_is_lost_while_threads_come_and_go();
    return 0;
}
