// A host with a Rust library of its own. Panics must unwind in that one and in a localised one.
#include <sluice.h>
#include <stdbool.h>
#include <stdlib.h>

bool host_catches(void);
bool sluice_test_catches(void);

int main(void) {
    bool refused = sluice_perf_start(NULL) == SLUICE_ERROR_INVALID_ARGUMENT;
    return refused && host_catches() && sluice_test_catches() ? EXIT_SUCCESS : EXIT_FAILURE;
}
