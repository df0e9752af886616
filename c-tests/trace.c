// A profiler's callbacks, and the trace that the environment asks for, all with no Vulkan driver.
#include "fixtures.h"
#include "perf_fixtures.h"
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    char calls[256];
    uint64_t open_id, length_ns;
} profiler;

static void note(profiler *self, const char *what, const char *name) {
    size_t used = strlen(self->calls);
    snprintf(self->calls + used, sizeof self->calls - used, "%s %s;", what, name);
}

static void on_begin(void *user, const sluice_trace_span *span) {
    CHECK(span->struct_size == sizeof *span && span->kind == SLUICE_SPAN_REGION);
    CHECK(span->end_ns == 0 && span->queue == NULL && span->thread == (uint64_t)gettid());
    ((profiler *)user)->open_id = span->id;
    note(user, "begin", span->name);
}

static void on_end(void *user, const sluice_trace_span *span) {
    profiler *self = user;
    CHECK(span->id == self->open_id);
    self->length_ns = span->end_ns - span->begin_ns;
    note(self, "end", span->name);
}

static void on_sample(void *user, const sluice_trace_sample *sample) {
    CHECK(sample->value == 12 && sample->flags == SLUICE_SAMPLE_LAST);
    note(user, sample->region, sample->counter);
}

static sluice_perf *new_region(const char *name) {
    return new_perf_from((sluice_perf_desc){.events = "", .name = name});
}

static void run(sluice_perf *perf) {
    OK(sluice_perf_start(perf));
    OK(sluice_perf_add(perf, "tokens", 12));
    OK(sluice_perf_stop(perf));
}

static void callbacks_run_until_the_trace_is_destroyed(void) {
    profiler seen = {0};
    sluice_trace_desc desc = {sizeof desc, 0, &seen, on_begin, on_end, on_sample};
    sluice_trace_desc deaf = {.struct_size = sizeof deaf};
    sluice_trace *trace, *other;
    OK(sluice_trace_create(&desc, &trace));
    OK(sluice_trace_create(&deaf, &other));
    sluice_perf *perf = new_region("decode"), *abandoned = new_region("cut");
    run(perf);
    double seconds;
    OK(sluice_perf_timer(perf, &seconds, NULL));
    CHECK((uint64_t)(seconds * 1e9 + 0.5) == seen.length_ns);
    OK(sluice_perf_start(abandoned));
    sluice_perf_destroy(abandoned);
    sluice_trace_destroy(trace);
    run(perf);
    CHECK(strcmp(seen.calls, "begin decode;end decode;decode tokens;begin cut;end cut;") == 0);
    sluice_trace_destroy(other);
    sluice_perf_destroy(perf);
}

static pid_t in_child(void (*body)(void)) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        body();
        exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    return child;
}

// Removes the file, and gives its text, which must end as a JSON array does.
static const char *take_trace(const char *path) {
    static char text[1 << 17];
    FILE *file = fopen(path, "r");
    CHECK(file != NULL);
    size_t size = fread(text, 1, sizeof text - 1, file);
    text[size] = 0;
    CHECK(fclose(file) == 0 && unlink(path) == 0);
    CHECK(size > 4 && strcmp(text + size - 4, "}\n]\n") == 0);
    return text;
}

// Never destroyed, as many hosts leave their handles.
static sluice_perf *kept[2];

static void trace_a_child(void) {
    kept[1] = new_region("child");
    run(kept[1]);
}

static void trace_a_parent(void) {
    sluice_perf *perf;
    CHECK(setenv("SLUICE_TRACE", "missing/trace.json", 1) == 0);
    FAILS(sluice_perf_create(NULL, &perf), SLUICE_ERROR_IO, "SLUICE_TRACE");
    CHECK(setenv("SLUICE_TRACE", "1", 1) == 0);
    INVALID(sluice_perf_create(NULL, &perf), "names a file");
    CHECK(setenv("SLUICE_TRACE", "trace.json", 1) == 0);
    kept[0] = new_region("parent");
    run(kept[0]);
    for (int i = 0; i < 2; i++) {
        char name[40];
        snprintf(name, sizeof name, "trace.%d.json", in_child(trace_a_child));
        const char *text = take_trace(name);
        CHECK(strstr(text, "\"child\"") && !strstr(text, "\"parent\""));
    }
}

static void each_process_writes_its_own_file_by_the_time_it_exits(void) {
    in_child(trace_a_parent);
    const char *text = take_trace("trace.json");
    CHECK(strstr(text, "\"parent\"") && !strstr(text, "\"child\""));
}

static void fill_the_disk(void) {
    struct rlimit limit = {100000, 100000};
    CHECK(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && setrlimit(RLIMIT_FSIZE, &limit) == 0);
    sluice_trace *trace;
    OK(sluice_trace_create_file("full.json", &trace));
    sluice_perf *perf = new_region("step");
    for (int i = 0; i < 1000; i++) {
        run(perf);
    }
    FAILS(sluice_trace_flush(trace), SLUICE_ERROR_IO, "full.json is cut short");
    sluice_perf_destroy(perf);
    sluice_trace_destroy(trace);
    CHECK(strstr(take_trace("full.json"), "\"step\""));
}

static void exit_inside_a_run(void) {
    CHECK(setenv("SLUICE_TRACE", "open.json", 1) == 0);
    kept[0] = new_region("unfinished");
    OK(sluice_perf_start(kept[0]));
}

static void a_run_that_is_under_way_at_exit_is_kept(void) {
    in_child(exit_inside_a_run);
    CHECK(strstr(take_trace("open.json"), "\"unfinished\""));
}

static void start_on_a_full_disk(void) {
    struct rlimit limit = {10, 10};
    CHECK(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && setrlimit(RLIMIT_FSIZE, &limit) == 0);
    sluice_trace *trace;
    FAILS(sluice_trace_create_file("again.json", &trace), SLUICE_ERROR_IO, "cut short");
}

static void a_trace_that_could_not_start_is_replaced(void) {
    in_child(start_on_a_full_disk);
    sluice_trace *trace;
    OK(sluice_trace_create_file("again.json", &trace));
    sluice_trace_destroy(trace);
    CHECK(strstr(take_trace("again.json"), "process_name"));
}

static void leave(int signal_number) {
    // NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): hosts do this, and must not hang.
    exit(signal_number != SIGXFSZ);
}

// The signal comes from the trace's own write, and so while its lock is held.
static void exit_from_inside_the_trace(void) {
    struct rlimit limit = {1000, 1000};
    CHECK(signal(SIGXFSZ, leave) != SIG_ERR && setrlimit(RLIMIT_FSIZE, &limit) == 0);
    static sluice_trace *trace;
    OK(sluice_trace_create_file("left.json", &trace));
    kept[0] = new_region("step");
    alarm(60);
    for (;;) {
        run(kept[0]);
    }
}

int main(void) {
    char folder[] = "/tmp/sluice-trace-XXXXXX";
    CHECK(mkdtemp(folder) && chdir(folder) == 0);
    hide_drivers();
    each_process_writes_its_own_file_by_the_time_it_exits();
    a_run_that_is_under_way_at_exit_is_kept();
    a_trace_that_could_not_start_is_replaced();
    in_child(fill_the_disk);
    in_child(exit_from_inside_the_trace);
    CHECK(unlink("left.json") == 0);
    CHECK(setenv("SLUICE_TRACE", " Off ", 1) == 0);
    callbacks_run_until_the_trace_is_destroyed();
    CHECK(rmdir(folder) == 0);
    return 0;
}
