// Tells the user what went wrong.

#ifndef SLUICE_MLIR_REPORT_H
#define SLUICE_MLIR_REPORT_H

// Prints a line on stderr, unless `cause` has been printed before: benchmarks fail in loops.
void report_once(const char *operation, const char *cause);

#endif
