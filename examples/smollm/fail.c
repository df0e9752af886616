#include "fail.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void fail(const char *format, ...) {
    va_list arguments;
    fflush(stdout);
    fputs("smollm: ", stderr);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    // Exit handlers would run while the driver's threads still do.
    _Exit(EXIT_ERROR);
}

void check(sluice_status status) {
    if (status != SLUICE_OK) {
        fail("%s", sluice_last_error());
    }
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) {
        fail("out of memory");
    }
    return memory;
}
