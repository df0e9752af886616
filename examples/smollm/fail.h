// Every error ends the program with one line.
#ifndef FAIL_H
#define FAIL_H

#include <sluice.h>
#include <stddef.h>

// 1 is kept for tokens that differ.
enum { EXIT_ERROR = 2 };

__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);

void check(sluice_status status);

// Gives zeroed memory.
void *allocate(size_t count, size_t size);

#endif
