// Preloaded into drive.c, this lets `hook=` steps reach the test layer while the program runs.
// `hook=count` prints the layer's counts, and any other text changes its settings.
#include <dlfcn.h>
#include <glob.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct sink {
    void *context;
    void (*write)(void *context, const char *text);
};

static void *layer, *session;
static bool was_called;

static void complain(void *unused, const char *text) {
    (void)unused;
    fprintf(stderr, "sluice-test-layer: error: %s\n", text);
}

static const struct sink complaints = {NULL, complain};

// A session only covers the instances that are made after it.
__attribute__((constructor)) static void open_session(void) {
    layer = dlopen("libsluice_test_layer.so", RTLD_NOW);
    if (!layer) {
        abort();
    }
    void *(*open)(const struct sink *) = dlsym(layer, "sluice_test_layer_open");
    session = open(&complaints);
}

static void print_counts(void) {
    const char *names[] = {"live_objects", "device_bytes", "peak_device_bytes", "faults"};
    bool (*count)(void *, const char *, uint64_t *) = dlsym(layer, "sluice_test_layer_count");
    for (size_t at = 0; at < sizeof names / sizeof *names; at++) {
        uint64_t value = 0;
        count(session, names[at], &value);
        printf("count %s %" PRIu64 "\n", names[at], value);
    }
}

void drive_hook(const char *text) {
    void (*set)(void *, const char *, const struct sink *) = dlsym(layer, "sluice_test_layer_set");
    was_called = true;
    if (strcmp(text, "count") == 0) {
        print_counts();
    } else {
        set(session, text, &complaints);
    }
}

static void print_threads(void) {
    glob_t found = {0};
    glob("/proc/self/task/*/comm", 0, NULL, &found);
    for (size_t at = 0; at < found.gl_pathc; at++) {
        char name[32];
        FILE *file = fopen(found.gl_pathv[at], "r");
        if (file) {
            printf("thread %s", fgets(name, sizeof name, file) ? name : "\n");
            fclose(file);
        }
    }
    globfree(&found);
}

// This runs after the exit handlers, so the threads that it prints have outlived the driver.
__attribute__((destructor)) static void report(void) {
    void (*errors)(void *, const struct sink *) = dlsym(layer, "sluice_test_layer_errors");
    errors(session, &complaints);
    if (was_called) {
        print_threads();
    }
}
