// The process's threads, as the kernel lists them.
#ifndef THREADS_SEEN_H
#define THREADS_SEEN_H

#include "check.h"
#include <dirent.h>
#include <unistd.h>

// Counts the threads whose name starts with `prefix`. `visit` may be NULL.
static inline int count_threads(const char *prefix, void (*visit)(pid_t thread)) {
    DIR *tasks = opendir("/proc/self/task");
    CHECK(tasks != NULL);
    int count = 0;
    for (struct dirent *task = readdir(tasks); task; task = readdir(tasks)) {
        char path[300], name[32];
        snprintf(path, sizeof path, "/proc/self/task/%s/comm", task->d_name);
        FILE *file = task->d_name[0] == '.' ? NULL : fopen(path, "r");
        if (!file) {
            continue;
        }
        if (fgets(name, sizeof name, file) && strncmp(name, prefix, strlen(prefix)) == 0) {
            count++;
            if (visit) {
                visit((pid_t)strtol(task->d_name, NULL, 10));
            }
        }
        fclose(file);
    }
    closedir(tasks);
    return count;
}

// A new thread takes a moment to name itself, and a joined one to leave the list.
static inline bool threads_settle_at(const char *prefix, int count) {
    for (int tries = 0; tries < 500 && count_threads(prefix, NULL) != count; tries++) {
        usleep(2000);
    }
    return count_threads(prefix, NULL) == count;
}

static long ticks_seen;

static inline void add_ticks(pid_t thread) {
    char path[64], line[512];
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", (int)thread);
    FILE *file = fopen(path, "r");
    CHECK(file != NULL && fgets(line, sizeof line, file) != NULL && fclose(file) == 0);
    // User and system time are the 12th and 13th fields after the name.
    char *field = strrchr(line, ')');
    for (int skipped = 0; skipped < 12; skipped++) {
        CHECK(field != NULL);
        field = strchr(field + 1, ' ');
    }
    CHECK(field != NULL);
    ticks_seen += strtol(field, &field, 10);
    ticks_seen += strtol(field, NULL, 10);
}

// Whether those threads take next to no CPU time. A driver's own threads are not ours to judge.
static inline bool threads_sleep(const char *prefix) {
    usleep(100000);
    ticks_seen = 0;
    count_threads(prefix, add_ticks);
    ticks_seen = -ticks_seen;
    usleep(500000);
    count_threads(prefix, add_ticks);
    // One thread that spins would take 50 ticks.
    return ticks_seen <= 3;
}

#endif
