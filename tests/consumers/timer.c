// A host of the perf half alone: times a sleep.
#include <sluice.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void check(sluice_status status) {
    if (status != SLUICE_OK) {
        fprintf(stderr, "timer: %s\n", sluice_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void) {
    const struct timespec pause = {.tv_nsec = 10000000};
    sluice_perf *perf;
    double mean, stdev;
    check(sluice_perf_create(NULL, &perf));
    check(sluice_perf_start(perf));
    nanosleep(&pause, NULL);
    check(sluice_perf_stop(perf));
    check(sluice_perf_timer(perf, &mean, &stdev));
    sluice_perf_destroy(perf);
    printf("version %u timed a sleep of 10 ms at %.1f ms\n", sluice_version(), mean * 1e3);
    return mean >= 0.009 && mean < 10 && sluice_version() == SLUICE_VERSION ? EXIT_SUCCESS
                                                                            : EXIT_FAILURE;
}
