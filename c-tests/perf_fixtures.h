// Handles, and work whose counts are known exactly with no PMU.
#ifndef PERF_FIXTURES_H
#define PERF_FIXTURES_H

#include "check.h"
#include <grp.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <math.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define UNAVAILABLE(perf, name, cause)                                                             \
    FAILS(sluice_perf_counter(perf, name, &(double){0}, NULL), SLUICE_ERROR_UNAVAILABLE, cause)

#define NEAR(actual, expected, slack)                                                              \
    check_near(actual, expected, slack, #actual, __FILE__, __LINE__)

#define EQUAL(actual, expected) NEAR(actual, expected, 0)

static inline void check_near(double actual, double expected, double slack, const char *what,
                              const char *file, int line) {
    if (!(fabs(actual - expected) <= slack)) {
        fprintf(stderr, "%s:%d: %s\n  expected %.17g, give or take %g\n  got %.17g\n", file, line,
                what, expected, slack, actual);
        _Exit(EXIT_FAILURE);
    }
}

static inline sluice_perf *new_perf_from(sluice_perf_desc desc) {
    sluice_perf *perf = NULL;
    desc.struct_size = sizeof desc;
    OK(sluice_perf_create(&desc, &perf));
    return perf;
}

static inline sluice_perf *new_perf(const char *events) {
    return new_perf_from((sluice_perf_desc){.events = events});
}

static inline sluice_perf_stats statistics(const sluice_perf *perf, const char *name) {
    sluice_perf_stats stats = {.struct_size = sizeof stats};
    OK(sluice_perf_get_stats(perf, name, &stats));
    return stats;
}

static inline const double *values_of(const sluice_perf *perf, const char *name, size_t runs) {
    const double *values;
    size_t count;
    OK(sluice_perf_values(perf, name, &values, &count));
    CHECK(count == runs);
    return values;
}

static inline double latest(const sluice_perf *perf, const char *name) {
    const size_t runs = statistics(perf, "duration_time").count;
    return values_of(perf, name, runs)[runs - 1];
}

// Whether the event's entry in the list has `cause` in its reason. NULL stands for no reason.
static inline bool is_listed(const char *name, uint32_t kind, const char *cause) {
    sluice_event_list *list;
    uint32_t count, matches = 0;
    OK(sluice_event_list_create(&list, &count));
    for (uint32_t i = 0; i < count; i++) {
        sluice_event_info info = {.struct_size = sizeof info};
        OK(sluice_event_list_get(list, i, &info));
        matches +=
            strcmp(info.name, name) == 0 && info.kind == kind &&
            (cause ? info.unavailable && strstr(info.unavailable, cause) : !info.unavailable);
    }
    sluice_event_list_destroy(list);
    return matches == 1;
}

static inline size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static inline char *fresh_pages(size_t count) {
    const size_t size = count * page_size();
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    madvise(pages, size, MADV_NOHUGEPAGE);
    return pages;
}

// Unmaps them too. A sanitizer's shadow memory would add faults of its own.
__attribute__((no_sanitize_address, noinline, unused)) static void fault_in(char *pages,
                                                                            size_t count) {
    for (size_t i = 0; i < count; i++) {
        ((volatile char *)pages)[i * page_size()] = 1;
    }
    CHECK(munmap(pages, count * page_size()) == 0);
}

static inline void run_faults(sluice_perf *perf, size_t count) {
    char *pages = fresh_pages(count);
    const sluice_status started = sluice_perf_start(perf);
    fault_in(pages, count);
    OK(sluice_perf_stop(perf));
    OK(started);
}

// The first run also faults in the test's own code and stack.
static inline double faults_counted(sluice_perf *perf, const char *name, size_t count) {
    run_faults(perf, 1);
    run_faults(perf, count);
    return latest(perf, name);
}

// More than any CPU has debug registers for.
enum { WATCHED_WORDS = 17 };

static inline volatile uint64_t *watched_word(size_t index) {
    static volatile uint64_t words[WATCHED_WORDS];
    return &words[index];
}

// The event that counts writes to that word.
static inline const char *breakpoint(size_t index) {
    static char names[WATCHED_WORDS][40];
    snprintf(names[index], sizeof names[index], "mem:%p/8:w", (void *)watched_word(index));
    return names[index];
}

static inline void write_word(size_t index, unsigned times) {
    for (unsigned i = 0; i < times; i++) {
        *watched_word(index) = i;
    }
}

static inline void run_writes(sluice_perf *perf, unsigned times) {
    OK(sluice_perf_start(perf));
    write_word(0, times);
    OK(sluice_perf_stop(perf));
}

// These ask the kernel itself, so that a fault in Sluice cannot pass for a limit of the machine.
static inline int open_in_user_mode(struct perf_event_attr event) {
    event.size = sizeof event;
    event.exclude_kernel = event.exclude_hv = 1;
    return (int)syscall(SYS_perf_event_open, &event, 0, -1, -1, 0);
}

static inline bool kernel_counts(uint32_t type, uint64_t config) {
    const int event = open_in_user_mode((struct perf_event_attr){.type = type, .config = config});
    return event >= 0 && close(event) == 0;
}

static inline size_t free_debug_registers(void) {
    int events[WATCHED_WORDS];
    size_t count = 0;
    for (; count < WATCHED_WORDS; count++) {
        events[count] =
            open_in_user_mode((struct perf_event_attr){.type = PERF_TYPE_BREAKPOINT,
                                                       .bp_type = HW_BREAKPOINT_W,
                                                       .bp_addr = (uintptr_t)watched_word(count),
                                                       .bp_len = HW_BREAKPOINT_LEN_8});
        if (events[count] < 0) {
            break;
        }
    }
    for (size_t i = 0; i < count; i++) {
        CHECK(close(events[i]) == 0);
    }
    return count;
}

static inline void require_breakpoints(void) {
    if (free_debug_registers() < 2) {
        skip("the kernel gives this process too few breakpoints");
    }
}

static inline bool passes_in_child(void (*test)(void)) {
    int status;
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        test();
        _Exit(EXIT_SUCCESS);
    }
    CHECK(waitpid(child, &status, 0) == child);
    if (WIFSIGNALED(status)) {
        fprintf(stderr, "the child died: %s\n", strsignal(WTERMSIG(status)));
    }
    return WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SUCCESS;
}

static inline void become_ordinary_user(void) {
    enum { NOBODY = 65534 };
    CHECK(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
}

#endif
