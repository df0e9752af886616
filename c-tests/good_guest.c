// What Sluice must not do to the process that hosts it.
#include "fixtures.h"
#include "threads_seen.h"
#include <sched.h>
#include <sys/wait.h>

static uint8_t bytes[64 * KIB];

static void expect_success(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED) {
        skip("a child process could not run its test");
    }
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 0);
}

static void nothing_is_printed(void) {
    FILE *output = tmpfile();
    CHECK(output != NULL);
    pid_t child = fork();
    if (child == 0) {
        CHECK(dup2(fileno(output), STDOUT_FILENO) >= 0 && dup2(fileno(output), STDERR_FILENO) >= 0);
        sluice_device *device = open_device(0);
        sluice_buffer *buffer;
        sluice_pinned *refused;
        check_usable(device);
        INVALID(sluice_buffer_create(device, UINT64_MAX, &buffer), "limit");
        OK(sluice_pinned_register(device, bytes, 1, &refused));
        sluice_pinned_destroy(refused);
        sluice_device_destroy(device);
        fflush(NULL);
        _Exit(0);
    }
    expect_success(child);
    char printed[4096] = "";
    CHECK(pread(fileno(output), printed, sizeof printed - 1, 0) >= 0 && fclose(output) == 0);
    fputs(printed, stderr);
    CHECK(printed[0] == '\0');
}

// Starts the cache's threads, and gives a point that is reached.
static sluice_point fetch_one(sluice_device *device, sluice_experts *experts) {
    static int32_t id, slot;
    const sluice_fetch_desc desc = {
        .struct_size = sizeof desc, .batch = 1, .experts_per_token = 1, .ids = &id, .slots = &slot};
    sluice_fetch_result result = {.struct_size = sizeof result};
    OK(sluice_experts_fetch(experts, &desc, NULL, &result));
    finish(device, result.ready);
    return result.ready;
}

static void an_idle_device_uses_no_cpu_and_leaves_no_thread(void) {
    sluice_device *device = open_device(SLUICE_FEATURE_UNIFIED_MEMORY);
    const sluice_weight weights[] = {{bytes, sizeof bytes}, {bytes, sizeof bytes}};
    // Its ring is full, and its next prefetch waits for the host.
    sluice_stream *stream = new_stream(device, weights, COUNT(weights), sizeof bytes);
    sluice_experts *experts = experts_of(device, bytes, sizeof bytes, 2);
    fetch_one(device, experts);
    check_usable(device);
    CHECK(threads_sleep("sluice"));
    // A thread that a driver starts from one of ours has that name too.
    CHECK(count_threads("sluice-fetch", NULL) > 0);
    sluice_stream_destroy(stream);
    sluice_device_destroy(device);
    CHECK(threads_settle_at("sluice", 0));
    sluice_experts_destroy(experts);
}

#define INHERITED(call) FAILS(call, SLUICE_ERROR_INVALID_STATE, "fork")

static void a_forked_child_gets_errors(void) {
    sluice_device *device = open_device(SLUICE_FEATURE_UNIFIED_MEMORY);
    sluice_buffer *buffer = new_buffer(device, sizeof bytes);
    const sluice_weight weight = {bytes, sizeof bytes};
    sluice_stream *stream = new_stream(device, &weight, 1, sizeof bytes);
    sluice_experts *experts = experts_of(device, bytes, sizeof bytes, 2);
    const sluice_point fetched = fetch_one(device, experts);
    sluice_perf *perf;
    sluice_point point;
    OK(sluice_perf_create(NULL, &perf));
    OK(sluice_upload(buffer, 0, bytes, sizeof bytes, NULL, &point));
#ifdef __SANITIZE_ADDRESS__
    // The sanitizer's own allocator hangs in the child if another thread was inside it.
    finish(device, point);
    usleep(200000);
#endif
    pid_t child = fork();
    if (child == 0) {
        alarm(20); // Turns a hang into a failure.
        sluice_slot slot = {.struct_size = sizeof slot};
        INHERITED(sluice_wait(device, &point, SLUICE_FOREVER));
        INHERITED(sluice_flush(device, &point, SLUICE_FOREVER));
        INHERITED(sluice_upload(buffer, 0, bytes, 1, NULL, &point));
        INHERITED(sluice_buffer_create(device, 1, &buffer));
        INHERITED(sluice_stream_acquire(stream, 0, &slot));
        const sluice_fetch_desc nothing = {.struct_size = sizeof nothing, .experts_per_token = 1};
        sluice_fetch_result result = {.struct_size = sizeof result};
        INHERITED(sluice_experts_fetch(experts, &nothing, NULL, &result));
        INHERITED(sluice_experts_release(experts, 0, NULL));
        INHERITED(sluice_wait(device, &fetched, SLUICE_FOREVER));
        INHERITED(sluice_perf_start(perf));
    } else {
        expect_success(child);
        CHECK(holds(device, buffer, 0, bytes, sizeof bytes, &point));
        fetch_one(device, experts);
    }
    sluice_experts_destroy(experts);
    sluice_perf_destroy(perf);
    sluice_stream_destroy(stream);
    sluice_buffer_destroy(buffer);
    sluice_device_destroy(device);
    if (child == 0) {
        // A device of its own would meet the driver's state for threads that the child lacks.
        sluice_adapter_list *list;
        uint32_t count;
        INHERITED(sluice_device_create(NULL, &device));
        INHERITED(sluice_adapter_list_create(&list, &count));
        _Exit(0);
    }
}

static void a_child_forked_after_the_last_device_leaves_the_driver_alone(void) {
    sluice_device_destroy(open_device(0));
    sluice_device *device;
    pid_t child = fork();
    if (child == 0) {
        alarm(20);
        INHERITED(sluice_device_create(NULL, &device));
        _Exit(0);
    }
    expect_success(child);
    device = open_device(0);
    check_usable(device);
    sluice_device_destroy(device);
}

static cpu_set_t one_cpu;

static void check_confined(pid_t thread) {
    cpu_set_t allowed;
    CHECK(sched_getaffinity(thread, sizeof allowed, &allowed) == 0);
    CHECK(CPU_EQUAL(&allowed, &one_cpu));
}

static void workers_keep_to_the_allowed_cpus(void) {
    CPU_SET(sched_getcpu(), &one_cpu);
    CHECK(sched_setaffinity(0, sizeof one_cpu, &one_cpu) == 0);
    sluice_device_desc desc = {.struct_size = sizeof desc, .workers = 8};
    sluice_device *device;
    OK(sluice_device_create(&desc, &device));
    check_usable(device);
    CHECK(info_of(device).workers == 1 && threads_settle_at("sluice-copy", 1));
    CHECK(count_threads("sluice", check_confined) > 0);
    sluice_device_destroy(device);
}

int main(void) {
    fill_random(bytes, sizeof bytes, 1);
    nothing_is_printed();
    an_idle_device_uses_no_cpu_and_leaves_no_thread();
    a_forked_child_gets_errors();
    a_child_forked_after_the_last_device_leaves_the_driver_alone();
    workers_keep_to_the_allowed_cpus();
    return 0;
}
