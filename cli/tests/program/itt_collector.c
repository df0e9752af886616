// Stands in for VTune's collector, and writes each call to the file that ITT_LOG names.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    unsigned long long words[3];
} task_id;

typedef struct {
    int is_enabled;
    const char *name;
} domain;

typedef void (*any_function)(void);

// One of the functions that a program may call.
typedef struct {
    const char *name;
    any_function *place;
    any_function initialising, absent;
    int group;
} entry;

// The start of what ITT's part in the program hands over.
typedef struct {
    unsigned char magic[8];
    long versions_and_flags[6];
    pthread_mutex_t mutex;
    void *others[3];
    entry *entries;
} program;

enum { TYPE_DOUBLE = 8 };

static FILE *calls;

static domain *create_domain(const char *name) {
    static domain only = {.is_enabled = 1};
    const char *path = getenv("ITT_LOG");
    calls = path ? fopen(path, "w") : NULL;
    only.name = strdup(name);
    return calls ? &only : NULL;
}

static char *create_string(const char *text) {
    return strdup(text);
}

static char *create_counter(const char *name, const char *owner, int type) {
    return type == TYPE_DOUBLE && strcmp(owner, "sluice") == 0 ? strdup(name) : NULL;
}

static void begin_task(const domain *owner, task_id id, task_id parent, const char *name) {
    (void)parent;
    fprintf(calls, "begin|%s %llu|%s\n", owner->name, id.words[0], name);
}

static void end_task(const domain *owner, task_id id) {
    fprintf(calls, "end|%s %llu|\n", owner->name, id.words[0]);
}

static void set_counter(const char *name, const double *value) {
    fprintf(calls, "count|%s|%f\n", name, *value);
}

void attach(const program *to, int groups) __asm__("__itt_api_init");

void attach(const program *to, int groups) {
    const struct {
        const char *name;
        any_function function;
    } ours[] = {{"__itt_domain_create", (any_function)create_domain},
                {"__itt_string_handle_create", (any_function)create_string},
                {"__itt_counter_create_typed", (any_function)create_counter},
                {"__itt_task_begin_overlapped", (any_function)begin_task},
                {"__itt_task_end_overlapped", (any_function)end_task},
                {"__itt_counter_set_value", (any_function)set_counter}};
    for (const entry *next = to->entries; next->name; next++) {
        *next->place = next->absent;
        for (size_t i = 0; i < sizeof ours / sizeof ours[0]; i++) {
            if ((next->group & groups) && strcmp(next->name, ours[i].name) == 0) {
                *next->place = ours[i].function;
            }
        }
    }
}
