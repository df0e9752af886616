#include "report.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct reported {
    struct reported *next;
    char cause[];
};

static pthread_mutex_t history_lock = PTHREAD_MUTEX_INITIALIZER;
static struct reported *history;

static bool was_reported(const char *cause) {
    for (const struct reported *entry = history; entry; entry = entry->next) {
        if (strcmp(entry->cause, cause) == 0) {
            return true;
        }
    }
    return false;
}

// Without memory, the line is merely repeated.
static void remember(const char *cause) {
    size_t size = strlen(cause) + 1;
    struct reported *entry = malloc(sizeof *entry + size);
    if (entry) {
        memcpy(entry->cause, cause, size);
        entry->next = history;
        history = entry;
    }
}

void report_once(const char *operation, const char *cause) {
    pthread_mutex_lock(&history_lock);
    if (!was_reported(cause)) {
        remember(cause);
        fprintf(stderr, "sluice: %s: %s\n", operation, cause);
    }
    pthread_mutex_unlock(&history_lock);
}
