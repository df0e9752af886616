// Preloaded, this lets the program start THREAD_LIMIT threads of its own, and refuses the rest.
// A driver's threads always start, since not every driver survives a refusal.
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/auxv.h>

typedef void *thread_body(void *);
typedef int create_function(pthread_t *, const pthread_attr_t *, thread_body *, void *);

static const void *object_of(const void *address) {
    Dl_info info;
    return dladdr(address, &info) ? info.dli_fbase : NULL;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, thread_body *body,
                   void *argument) {
    static atomic_long started;
    const char *limit = getenv("THREAD_LIMIT");
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives the address as a number.
    const void *program = object_of((const void *)getauxval(AT_ENTRY));
    if (limit && object_of(__builtin_return_address(0)) == program &&
        atomic_fetch_add(&started, 1) >= strtol(limit, NULL, 10)) {
        return EAGAIN;
    }
    create_function *create;
    *(void **)&create = dlsym(RTLD_NEXT, "pthread_create");
    return create(thread, attributes, body, argument);
}
