// A plug-in host loads and unloads the library again and again. This test does not link it.
#include "threads_seen.h"
#include <dlfcn.h>
#include <pthread.h>

// ISO C has no cast from dlsym's result to a function pointer.
static void load(void *library, const char *name, void *function) {
    void *symbol = dlsym(library, name);
    CHECK(symbol != NULL);
    memcpy(function, &symbol, sizeof symbol);
}

static void *load_use_and_unload(void *unused) {
    void *library = dlopen("libsluice.so", RTLD_NOW | RTLD_LOCAL);
    CHECK(library != NULL);
    sluice_status (*create)(const sluice_device_desc *, sluice_device **);
    void (*destroy)(sluice_device *);
    const char *(*last_error)(void);
    load(library, "sluice_device_create", &create);
    load(library, "sluice_device_destroy", &destroy);
    load(library, "sluice_last_error", &last_error);

    sluice_device *device;
    sluice_status status = create(NULL, &device);
    if (status == SLUICE_ERROR_NO_DEVICE) {
        skip(last_error());
    }
    CHECK(status == SLUICE_OK);
    destroy(device);
    // The message is thread-local, so its destructor runs after dlclose, when this thread ends.
    CHECK(create(NULL, NULL) == SLUICE_ERROR_INVALID_ARGUMENT && strstr(last_error(), "NULL"));
    CHECK(dlclose(library) == 0);
    return unused;
}

int main(void) {
    for (int round = 0; round < 10; round++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, load_use_and_unload, NULL) == 0);
        CHECK(pthread_join(thread, NULL) == 0);
        CHECK(threads_settle_at("sluice", 0));
    }
    return 0;
}
