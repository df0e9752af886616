// Assertions. A test exits with 0 when it passes, 1 when it fails, and 77 when it cannot run here.
#ifndef CHECK_H
#define CHECK_H

#include <sluice.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_SKIPPED = 77 };

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))

#define OK(call) check_status((call), SLUICE_OK, "", #call, __FILE__, __LINE__)

// The call gives `status`, and its message contains `cause`.
#define FAILS(call, status, cause) check_status((call), status, cause, #call, __FILE__, __LINE__)

#define INVALID(call, cause) FAILS(call, SLUICE_ERROR_INVALID_ARGUMENT, cause)

__attribute__((noreturn)) static inline void fail(const char *condition, const char *file,
                                                  int line) {
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
    // Exit handlers would run while the driver's threads still do.
    _Exit(EXIT_FAILURE);
}

static inline void check_status(sluice_status actual, sluice_status expected, const char *cause,
                                const char *call, const char *file, int line) {
    if (actual != expected || !strstr(sluice_last_error(), cause)) {
        fprintf(stderr, "%s:%d: %s\n  expected %d \"%s\"\n  got %d \"%s\"\n", file, line, call,
                expected, cause, actual, sluice_last_error());
        _Exit(EXIT_FAILURE);
    }
}

static inline void skip(const char *reason) {
    fprintf(stderr, "skipped: %s\n", reason);
    _Exit(EXIT_SKIPPED);
}

#endif
