// Lavapipe's thread still holds a submission's semaphores after it has signalled the end. This
// stalls that thread at each of its locks in turn, and destroys the device meanwhile.
#include "fixtures.h"
#include <dlfcn.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    CHAIN = 2,
    SIZE = 4 * KIB,
    RETIRE_STALL_US = 1000,
    FIRST_STALL_US = 10000,
    STALL_US = 80000
};

// The number of the driver's lock to stall at, or 0 for none.
static int chosen_lock, locks_seen;
static pthread_mutex_t *awaited;

static bool this_thread_is(const char *name) {
    char own[16] = "";
    return prctl(PR_GET_NAME, own) == 0 && strcmp(own, name) == 0;
}

static void stall(pthread_mutex_t *mutex, int chosen) {
    // Lavapipe's queue thread keeps the program's name.
    if (gettid() != getpid() && this_thread_is("slow_driver")) {
        const int number = __atomic_add_fetch(&locks_seen, 1, __ATOMIC_SEQ_CST);
        if (number == chosen) {
            __atomic_store_n(&awaited, mutex, __ATOMIC_SEQ_CST);
            usleep(STALL_US);
            __atomic_store_n(&awaited, NULL, __ATOMIC_SEQ_CST);
        } else if (number == 1) {
            // Lets the whole chain arrive.
            usleep(FIRST_STALL_US);
        }
    } else if (this_thread_is("sluice-retire")) {
        // The driver takes no hold on a point that someone has seen reached.
        usleep(RETIRE_STALL_US);
    }
}

typedef int (*mutex_call)(pthread_mutex_t *);

static mutex_call libcs(const char *name, mutex_call *found) {
    mutex_call call = __atomic_load_n(found, __ATOMIC_RELAXED);
    if (!call) {
        *(void **)&call = dlsym(RTLD_NEXT, name);
        __atomic_store_n(found, call, __ATOMIC_RELAXED);
    }
    return call;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
int pthread_mutex_lock(pthread_mutex_t *mutex) {
    static mutex_call lock;
    const int chosen = __atomic_load_n(&chosen_lock, __ATOMIC_SEQ_CST);
    if (chosen > 0) {
        stall(mutex, chosen);
    }
    return libcs("pthread_mutex_lock", &lock)(mutex);
}

int pthread_mutex_destroy(pthread_mutex_t *mutex) {
    static mutex_call destroy;
    CHECK(mutex != __atomic_load_n(&awaited, __ATOMIC_SEQ_CST));
    return libcs("pthread_mutex_destroy", &destroy)(mutex);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// Returns whether the driver took that many locks.
static bool destroy_right_after_a_chain(int lock) {
    sluice_device *device = open_device(SLUICE_FEATURE_UNIFIED_MEMORY);
    sluice_buffer *buffer = new_buffer(device, SIZE);
    sluice_pinned *pinned;
    void *data;
    OK(sluice_pinned_create(device, SIZE, &data, &pinned));
    fill_random(data, SIZE, 1);

    __atomic_store_n(&locks_seen, 0, __ATOMIC_SEQ_CST);
    __atomic_store_n(&chosen_lock, lock, __ATOMIC_SEQ_CST);
    sluice_point done = {0};
    for (int link = 0; link < CHAIN; link++) {
        OK(sluice_upload(buffer, 0, data, SIZE, &done, &done));
    }
    finish(device, done);
    sluice_device_destroy(device);
    __atomic_store_n(&chosen_lock, 0, __ATOMIC_SEQ_CST);
    sluice_pinned_destroy(pinned);
    sluice_buffer_destroy(buffer);
    return __atomic_load_n(&locks_seen, __ATOMIC_SEQ_CST) >= lock;
}

int main(void) {
    enum { MOST_LOCKS = 60 };
    for (int lock = 1; lock <= MOST_LOCKS && destroy_right_after_a_chain(lock); lock++) {
    }
    return 0;
}
