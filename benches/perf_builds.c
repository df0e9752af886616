// What a start and a stop cost, in this build and in another. `./dev bench builds LIBRARY` runs it.
#include "../c-tests/perf_fixtures.h"
#include <dlfcn.h>

typedef struct build {
    sluice_status (*create)(const sluice_perf_desc *, sluice_perf **);
    sluice_status (*start)(sluice_perf *), (*stop)(sluice_perf *), (*reset)(sluice_perf *);
    void (*destroy)(sluice_perf *);
    sluice_perf *perf;
} build;

static build load_build(const char *path) {
    build loaded = {0};
    void *library = dlopen(path, RTLD_NOW);
    if (!library) {
        fail(dlerror(), __FILE__, __LINE__);
    }
    *(void **)&loaded.create = dlsym(library, "sluice_perf_create");
    *(void **)&loaded.start = dlsym(library, "sluice_perf_start");
    *(void **)&loaded.stop = dlsym(library, "sluice_perf_stop");
    *(void **)&loaded.reset = dlsym(library, "sluice_perf_reset");
    *(void **)&loaded.destroy = dlsym(library, "sluice_perf_destroy");
    CHECK(loaded.create && loaded.start && loaded.stop && loaded.reset && loaded.destroy);
    return loaded;
}

// The handle soon has more runs than it keeps the values of.
static int32_t later_runs(void *user, uint64_t calls) {
    const build *library = user;
    sluice_status failures = SLUICE_OK;
    for (; calls > 0; calls--) {
        failures |= library->start(library->perf);
        failures |= library->stop(library->perf);
    }
    return failures;
}

static int32_t first_runs(void *user, uint64_t calls) {
    const build *library = user;
    const sluice_status status = library->reset(library->perf);
    return status == SLUICE_OK ? later_runs(user, calls) : status;
}

static void compare(const char *title, build builds[2], const char *events, sluice_bench_fn runs) {
    const sluice_perf_desc measured = {.struct_size = sizeof measured, .events = events};
    const sluice_bench_desc desc = {.struct_size = sizeof desc, .events = "", .seconds = 2};
    sluice_bench_variant variants[2];
    sluice_perf *results[2];
    for (int i = 0; i < 2; i++) {
        CHECK(builds[i].create(&measured, &builds[i].perf) == SLUICE_OK);
        variants[i] = (sluice_bench_variant){.function = runs, .user = &builds[i]};
    }
    sluice_perf_comparison found = {.struct_size = sizeof found};
    OK(sluice_bench(&desc, variants, 2, results));
    OK(sluice_perf_compare(results[0], results[1], "duration_time", 0, &found));
    printf("%-26s %9.1f %9.1f %6.3f  %.3f-%.3f  %s\n", title, found.candidate * 1e9,
           found.baseline * 1e9, found.ratio, found.low, found.high,
           found.verdict == SLUICE_VERDICT_HIGHER ? "SLOWER" : "no slower");
    for (int i = 0; i < 2; i++) {
        builds[i].destroy(builds[i].perf);
        sluice_perf_destroy(results[i]);
    }
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    build builds[2] = {load_build(arguments[1]), load_build("libsluice.so")};
    printf("%-26s %9s %9s %6s  %s\n", "", "This, ns", "Other, ns", "Ratio", "Interval");
    compare("Three software events", builds, "page-faults:u,minor-faults:u,task-clock:u",
            first_runs);
    compare("The timer alone", builds, "", first_runs);
    compare("The same, past 65,536 runs", builds, "", later_runs);
    return 0;
}
