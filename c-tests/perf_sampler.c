// The sampler. Tests wait for its samples, not for a time, so that load cannot fail them.
#include "perf_fixtures.h"
#include "threads_seen.h"
#include <time.h>

enum { ROOM = 1 << 16, INTERVAL_NS = 500000 };
static const uint64_t an_hour_ns = UINT64_C(3600000000000);

static sluice_perf_sample samples[ROOM];

static uint64_t now_ns(void) {
    struct timespec now;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static size_t fetch_samples(const sluice_perf *perf, const char *event, uint64_t *dropped) {
    size_t count;
    OK(sluice_perf_samples(perf, event, samples, ROOM, &count, dropped));
    return count;
}

static size_t samples_taken(const sluice_perf *perf) {
    uint64_t dropped;
    const size_t kept = fetch_samples(perf, breakpoint(0), &dropped);
    return kept + dropped;
}

static void await_more_samples(const sluice_perf *perf, size_t more) {
    const size_t wanted = samples_taken(perf) + more;
    for (int naps = 0; samples_taken(perf) < wanted; naps++) {
        CHECK(naps < 60000);
        usleep(1000);
    }
}

static double sum_of(size_t first, size_t end) {
    double sum = 0;
    for (size_t i = first; i < end; i++) {
        sum += samples[i].value;
    }
    return sum;
}

static void bursts_show_where_they_happen(void) {
    struct {
        unsigned writes;
        uint64_t begin_ns;
        size_t first, end;
    } bursts[] = {{.writes = 300}, {.writes = 50}};
    sluice_perf *perf = new_perf_from(
        (sluice_perf_desc){.events = breakpoint(0), .sample_interval_ns = INTERVAL_NS});
    OK(sluice_perf_start(perf));
    for (size_t i = 0; i < COUNT(bursts); i++) {
        await_more_samples(perf, 5);
        bursts[i].first = samples_taken(perf);
        bursts[i].begin_ns = now_ns();
        write_word(0, bursts[i].writes);
        // One may have been under way as the burst ended, so the second has its last write.
        bursts[i].end = samples_taken(perf) + 2;
    }
    await_more_samples(perf, 5);
    OK(sluice_perf_stop(perf));
    const size_t count = fetch_samples(perf, breakpoint(0), NULL);
    EQUAL(sum_of(0, count), 350);
    for (size_t i = 0; i < COUNT(bursts); i++) {
        EQUAL(sum_of(bursts[i].first, bursts[i].end), bursts[i].writes);
        for (size_t at = bursts[i].first; at < bursts[i].end; at++) {
            CHECK(samples[at].value == 0 || samples[at].end_ns >= bursts[i].begin_ns);
        }
    }
    sluice_perf_destroy(perf);
}

static void check_samples_tile_each_run(const sluice_perf *perf, const char *event, size_t runs) {
    uint64_t dropped;
    const size_t count = fetch_samples(perf, event, &dropped);
    size_t first = 0;
    for (size_t run = 0; run < runs; run++) {
        size_t end = first + 1;
        CHECK(first < count && samples[first].run == run);
        for (; end < count && samples[end].run == run; end++) {
            CHECK(samples[end].begin_ns == samples[end - 1].end_ns);
        }
        const double span_ns = (double)(samples[end - 1].end_ns - samples[first].begin_ns);
        EQUAL(sum_of(first, end), values_of(perf, event, runs)[run]);
        NEAR(span_ns, values_of(perf, "duration_time", runs)[run] * 1e9, 1);
        CHECK((double)(end - first) <= span_ns / INTERVAL_NS + 2);
        first = end;
    }
    CHECK(first == count && dropped == 0);
}

static void samples_add_up_to_their_run(uint32_t scope) {
    enum { RUNS = 4 };
    char events[80];
    snprintf(events, sizeof events, "page-faults,task-clock,%s", breakpoint(0));
    sluice_perf *perf = new_perf_from((sluice_perf_desc){
        .events = events, .scope = scope, .warm_up_runs = 1, .sample_interval_ns = INTERVAL_NS});
    run_writes(perf, 100);
    for (unsigned run = 0; run < RUNS; run++) {
        OK(sluice_perf_start(perf));
        for (unsigned step = 0; step < run; step++) {
            write_word(0, 30);
            fault_in(fresh_pages(30), 30);
            await_more_samples(perf, 2);
        }
        OK(sluice_perf_stop(perf));
        EQUAL(latest(perf, breakpoint(0)), 30 * run);
        write_word(0, 7);
    }
    check_samples_tile_each_run(perf, breakpoint(0), RUNS);
    check_samples_tile_each_run(perf, "page-faults", RUNS);
    check_samples_tile_each_run(perf, "task-clock", RUNS);
    sluice_perf_destroy(perf);
}

// No interval ends here, so each run gives exactly one sample.
static void the_earliest_are_kept_and_the_rest_counted(void) {
    sluice_perf *perf = new_perf_from((sluice_perf_desc){
        .events = breakpoint(0), .sample_interval_ns = an_hour_ns, .max_samples = 4});
    uint64_t dropped;
    size_t count;
    for (unsigned run = 1; run <= 10; run++) {
        run_writes(perf, run);
    }
    CHECK(fetch_samples(perf, breakpoint(0), &dropped) == 4 && dropped == 6);
    EQUAL(sum_of(0, 4), 1 + 2 + 3 + 4);
    samples[2].value = -1;
    OK(sluice_perf_samples(perf, breakpoint(0), samples, 2, &count, NULL));
    CHECK(count == 2 && samples[2].value == -1);
    OK(sluice_perf_reset(perf));
    CHECK(fetch_samples(perf, breakpoint(0), &dropped) == 0 && dropped == 0);
    sluice_perf_destroy(perf);
}

static void a_run_stays_exact_when_its_samples_are_dropped(void) {
    sluice_perf *perf = new_perf_from((sluice_perf_desc){
        .events = breakpoint(0), .sample_interval_ns = INTERVAL_NS, .max_samples = 4});
    uint64_t dropped;
    OK(sluice_perf_start(perf));
    await_more_samples(perf, 10);
    write_word(0, 100);
    OK(sluice_perf_stop(perf));
    CHECK(fetch_samples(perf, breakpoint(0), &dropped) == 4 && dropped >= 7);
    EQUAL(latest(perf, breakpoint(0)), 100);
    sluice_perf_destroy(perf);
}

static void the_thread_exists_only_while_a_handle_samples(void) {
    sluice_perf_desc desc = {.struct_size = sizeof desc, .events = "page-faults"};
    sluice_perf *perf = new_perf_from(desc);
    size_t count;
    FAILS(sluice_perf_samples(perf, "page-faults", samples, ROOM, &count, NULL),
          SLUICE_ERROR_NOT_ENABLED, "interval");
    CHECK(threads_settle_at("sluice", 0));
    sluice_perf_destroy(perf);
    desc.sample_interval_ns = 9999;
    INVALID(sluice_perf_create(&desc, &perf), "interval");
    desc.sample_interval_ns = an_hour_ns;
    perf = new_perf_from(desc);
    OK(sluice_perf_start(perf));
    CHECK(threads_settle_at("sluice", 1));
    sluice_perf_destroy(perf);
    CHECK(threads_settle_at("sluice", 0));
}

int main(void) {
    the_thread_exists_only_while_a_handle_samples();
    require_breakpoints();
    bursts_show_where_they_happen();
    samples_add_up_to_their_run(SLUICE_SCOPE_THREAD);
    samples_add_up_to_their_run(SLUICE_SCOPE_PROCESS);
    the_earliest_are_kept_and_the_rest_counted();
    a_run_stays_exact_when_its_samples_are_dropped();
    return 0;
}
