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

#endif
