// sluice_bench, on work whose counts are known exactly.
#include "perf_fixtures.h"

static const double BRIEF = 0.02;

typedef struct work {
    size_t setup_pages, pages;
} work;

static int32_t touch_pages(void *user, uint64_t calls) {
    const work *const amount = user;
    if (amount->setup_pages > 0) {
        fault_in(fresh_pages(amount->setup_pages), amount->setup_pages);
    }
    for (uint64_t call = 0; call < calls; call++) {
        fault_in(fresh_pages(amount->pages), amount->pages);
    }
    return 0;
}

static sluice_status bench_one(sluice_bench_desc desc, sluice_bench_variant variant,
                               sluice_perf **result) {
    desc.struct_size = sizeof desc;
    desc.seconds = desc.seconds == 0 ? BRIEF : desc.seconds;
    return sluice_bench(&desc, &variant, 1, result);
}

static void figures_are_for_one_call_without_the_setup(void) {
    sluice_perf *perf;
    const char *table;
    OK(bench_one(
        (sluice_bench_desc){.events = "page-faults"},
        (sluice_bench_variant){
            .name = "touch", .function = touch_pages, .user = &(work){7, 3}, .bytes = 12288},
        &perf));
    const sluice_perf_stats faults = statistics(perf, "page-faults");
    EQUAL(faults.median, 3);
    CHECK(faults.count >= 10 && faults.calls_per_run > 1);
    NEAR(latest(perf, "GB/s") * latest(perf, "duration_time"), 12288e-9, 1e-15);
    OK(sluice_perf_report(&perf, 1, SLUICE_REPORT_TABLE, &table));
    CHECK(strstr(table, "for one call") && strstr(table, "12.29 kB"));

    FAILS(sluice_perf_start(perf), SLUICE_ERROR_INVALID_STATE, "only be read");
    FAILS(sluice_perf_reset(perf), SLUICE_ERROR_INVALID_STATE, "only be read");
    EQUAL(statistics(perf, "page-faults").median, 3);
    sluice_perf_destroy(perf);
}

static int32_t touch_one_page_less(void *user, uint64_t calls) {
    return touch_pages(&(work){2, ((const work *)user)->pages - 1}, calls);
}

static void an_interpreters_loop_is_taken_off_as_well_as_the_setup(void) {
    sluice_perf *perf;
    OK(bench_one((sluice_bench_desc){.events = "page-faults", .empty_loop = touch_one_page_less},
                 (sluice_bench_variant){.function = touch_pages, .user = &(work){7, 4}}, &perf));
    EQUAL(statistics(perf, "page-faults").median, 1);
    sluice_perf_destroy(perf);
}

static void variants_are_compared_round_by_round(void) {
    const sluice_bench_desc desc = {
        .struct_size = sizeof desc, .events = "page-faults,major-faults", .seconds = BRIEF};
    const sluice_bench_variant variants[] = {
        {.name = "fifty", .function = touch_pages, .user = &(work){0, 50}},
        {.name = "again", .function = touch_pages, .user = &(work){0, 50}},
        {.name = "one more", .function = touch_pages, .user = &(work){0, 51}},
        {.name = "two", .function = touch_pages, .user = &(work){0, 2}},
    };
    sluice_perf *perfs[COUNT(variants)];
    sluice_perf_comparison found = {.struct_size = sizeof found};
    const char *text;
    OK(sluice_bench(&desc, variants, COUNT(variants), perfs));

    OK(sluice_perf_compare(perfs[0], perfs[1], "faults", 0, &found));
    CHECK(found.verdict == SLUICE_VERDICT_NO_DIFFERENCE && found.ratio == 1);
    OK(sluice_perf_compare(perfs[0], perfs[2], "faults", 0, &found));
    CHECK(found.verdict == SLUICE_VERDICT_HIGHER && found.baseline == 50 && found.candidate == 51);
    NEAR(found.ratio, 1.02, 1e-12);
    OK(sluice_perf_compare(perfs[0], perfs[2], "faults", 0.03, &found));
    CHECK(found.verdict == SLUICE_VERDICT_NO_DIFFERENCE);
    OK(sluice_perf_compare(perfs[0], perfs[3], "major-faults", 0, &found));
    CHECK(found.verdict == SLUICE_VERDICT_NO_DIFFERENCE && found.ratio == 1);
    OK(sluice_perf_compare(perfs[0], perfs[3], "faults", 0, &found));
    CHECK(found.verdict == SLUICE_VERDICT_LOWER && found.low <= found.ratio);

    OK(sluice_perf_report_comparison(perfs, COUNT(perfs), 0, SLUICE_REPORT_TABLE, &text));
    CHECK(strstr(text, "one more against fifty") && strstr(text, "higher") &&
          strstr(text, "no difference"));
    OK(sluice_perf_report_comparison(perfs, COUNT(perfs), 0, SLUICE_REPORT_CSV, &text));
    CHECK(strstr(text, "\"fifty\",\"again\",\"page-faults\",50,50,1,"));
    INVALID(sluice_perf_compare(perfs[0], perfs[1], "faults", 5, &found), "0.05 for 5%");
    INVALID(sluice_perf_report_comparison(perfs, 1, 0, SLUICE_REPORT_CSV, &text), "two handles");
    for (size_t i = 0; i < COUNT(perfs); i++) {
        sluice_perf_destroy(perfs[i]);
    }
}

static void bench_two(sluice_bench_variant first, sluice_bench_variant second,
                      sluice_perf *perfs[2]) {
    const sluice_bench_desc desc = {
        .struct_size = sizeof desc, .events = "page-faults", .seconds = BRIEF};
    OK(sluice_bench(&desc, (sluice_bench_variant[]){first, second}, 2, perfs));
}

// A fault stands for the misses of a call that finds another variant's data in the cache.
static int32_t refill_and_work(void *user, uint64_t calls) {
    static const void *in_cache;
    if (calls > 0 && in_cache != user) {
        in_cache = user;
        fault_in(fresh_pages(1), 1);
    }
    return touch_pages(user, calls);
}

static void a_variant_does_not_pay_for_what_another_has_evicted(void) {
    sluice_perf *perfs[2];
    const char *text;
    bench_two((sluice_bench_variant){.function = refill_and_work, .user = &(work){0, 2}},
              (sluice_bench_variant){.function = refill_and_work, .user = &(work){0, 2}}, perfs);
    EQUAL(statistics(perfs[0], "page-faults").median, 2);
    EQUAL(statistics(perfs[1], "page-faults").median, 2);
    OK(sluice_perf_report_comparison(perfs, 2, 0, SLUICE_REPORT_TABLE, &text));
    CHECK(strstr(text, "region #2 against region #1"));
    sluice_perf_destroy(perfs[0]);
    sluice_perf_destroy(perfs[1]);
}

// As a kernel that tunes itself in its first calls.
static int32_t start_slowly(void *slow_calls_left, uint64_t calls) {
    for (int *left = slow_calls_left; calls > 0; calls--) {
        if (*left > 0) {
            --*left;
            usleep(2000);
        }
        SLUICE_KEEP(calls);
    }
    return 0;
}

static void a_function_that_is_slow_throughout_the_warm_up_still_gets_long_runs(void) {
    sluice_perf *perf;
    OK(bench_one((sluice_bench_desc){.events = ""},
                 (sluice_bench_variant){.function = start_slowly, .user = &(int){4}}, &perf));
    CHECK(statistics(perf, "duration_time").calls_per_run > 100);
    sluice_perf_destroy(perf);
}

// In memory that forked children share.
static unsigned long long *latest_id;

static void bench_with_a_new_id(void) {
    sluice_perf *perf;
    const char *json;
    OK(bench_one((sluice_bench_desc){.events = ""},
                 (sluice_bench_variant){.function = touch_pages, .user = &(work){0, 1}}, &perf));
    OK(sluice_perf_report(&perf, 1, SLUICE_REPORT_JSON, &json));
    const char *const field = strstr(json, "\"id\":");
    CHECK(field);
    const unsigned long long id = strtoull(field + strlen("\"id\":"), NULL, 10);
    CHECK(id != *latest_id);
    *latest_id = id;
    sluice_perf_destroy(perf);
}

// Results with one id are compared as if they had taken turns.
static void forked_children_do_not_share_an_id(void) {
    latest_id =
        mmap(NULL, sizeof *latest_id, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(latest_id != MAP_FAILED);
    bench_with_a_new_id();
    CHECK(passes_in_child(bench_with_a_new_id));
    CHECK(passes_in_child(bench_with_a_new_id));
    munmap(latest_id, sizeof *latest_id);
}

enum { BREAKPOINTS = 9 };

static int32_t write_words(void *user, uint64_t calls) {
    (void)user;
    for (uint64_t call = 0; call < calls; call++) {
        for (unsigned word = 0; word < BREAKPOINTS; word++) {
            write_word(word, word + 1);
        }
    }
    return 0;
}

static void more_events_than_registers_are_counted_exactly(void) {
    char events[BREAKPOINTS * 40], *end = events;
    sluice_perf *perf;
    require_breakpoints();
    const size_t registers = free_debug_registers();
    for (size_t word = 0; word < BREAKPOINTS; word++) {
        end += sprintf(end, "%s,", breakpoint(word));
    }
    OK(bench_one((sluice_bench_desc){.events = events},
                 (sluice_bench_variant){.function = write_words}, &perf));
    for (size_t word = 0; word < BREAKPOINTS; word++) {
        const sluice_perf_stats writes = statistics(perf, breakpoint(word));
        CHECK(writes.min == (double)word + 1 && writes.max == writes.min);
        CHECK(writes.counted_share == 1 && writes.count == statistics(perf, "duration_time").count);
    }
    // The results hold no counter.
    CHECK(free_debug_registers() == registers);
    sluice_perf_destroy(perf);
}

static int32_t do_nothing(void *user, uint64_t calls) {
    (void)user, (void)calls;
    return 0;
}

static int32_t fail_in_the_end(void *turns_left, uint64_t calls) {
    touch_pages(&(work){0, 1}, calls);
    return --*(int *)turns_left > 0 ? 0 : 42;
}

static void what_cannot_be_measured_is_refused(void) {
    const sluice_bench_desc desc = {.events = ""};
    const sluice_bench_variant removed = {.name = "dot", .function = do_nothing};
    sluice_perf *perf = NULL;
    INVALID(bench_one(desc, removed, &perf), "dot: its time does not grow");
    for (int turns = 1; turns < 30; turns += 14) {
        FAILS(bench_one(desc,
                        (sluice_bench_variant){.function = fail_in_the_end, .user = &(int){turns}},
                        &perf),
              SLUICE_ERROR_CANCELLED, "returned 42");
    }
    INVALID(bench_one((sluice_bench_desc){.seconds = -1}, removed, &perf), "-1 s");
    INVALID(bench_one((sluice_bench_desc){.seconds = NAN}, removed, &perf), "NaN s");
    INVALID(bench_one((sluice_bench_desc){.seconds = 1e9}, removed, &perf), "an hour");
    INVALID(bench_one((sluice_bench_desc){.events = "cylces"}, removed, &perf), "cycles?");
    INVALID(bench_one(desc, (sluice_bench_variant){.function = do_nothing, .flops = -1}, &perf),
            "flops");
    INVALID(bench_one(desc, (sluice_bench_variant){.name = "none"}, &perf), "function` is NULL");
    INVALID(sluice_bench(NULL, NULL, 0, &perf), "one variant");
    INVALID(sluice_bench(NULL, NULL, 1, &perf), "`variants` is NULL");
    INVALID(sluice_bench(NULL, &removed, 1, NULL), "`results` is NULL");
    CHECK(perf == NULL);
}

// It has one input that is constant, and its result is not used.
static int32_t square(void *user, uint64_t calls) {
    (void)user;
    for (uint64_t call = 0; call < calls; call++) {
        double number = 3;
        SLUICE_HIDE(number);
        SLUICE_KEEP(number * number);
    }
    return 0;
}

static void a_sink_keeps_the_work(void) {
    sluice_perf *perf;
    OK(bench_one((sluice_bench_desc){0}, (sluice_bench_variant){.function = square}, &perf));
    CHECK(statistics(perf, "duration_time").median > 0);
    sluice_perf_destroy(perf);
}

int main(void) {
    figures_are_for_one_call_without_the_setup();
    an_interpreters_loop_is_taken_off_as_well_as_the_setup();
    variants_are_compared_round_by_round();
    a_variant_does_not_pay_for_what_another_has_evicted();
    a_function_that_is_slow_throughout_the_warm_up_still_gets_long_runs();
    forked_children_do_not_share_an_id();
    what_cannot_be_measured_is_refused();
    a_sink_keeps_the_work();
    more_events_than_registers_are_counted_exactly();
    return 0;
}
