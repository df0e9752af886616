// What the tests inside QEMU share. Each of them runs as root, in a process of its own.
#ifndef GUEST_H
#define GUEST_H

#include "../../c-tests/perf_fixtures.h"

// A run also counts the end of sluice_perf_start and the beginning of sluice_perf_stop.
enum { MOST_OVERHEAD = 1000 };

// Sets kernel.NAME.
void set_sysctl(const char *name, int value);

// Spells an event with the terms `terms` on the cores' PMU, in user mode. The next call reuses it.
const char *on_pmu(const char *terms);

// One run, of a loop with exactly that many instructions. The number is even.
void run_instructions(sluice_perf *perf, uint64_t count);

void check_exact_instructions(sluice_perf *perf, const char *event);

void every_spelling_counts_instructions_exactly(void);
void the_modes_add_up(void);
void ipc_is_instructions_over_cycles(void);
void what_the_pmu_lacks_is_unavailable(void);
void the_process_is_counted_without_the_sampler(void);

void events_take_turns_and_are_scaled(void);
void an_event_with_no_turn_is_no_zero(void);
void a_benchmark_counts_them_all_exactly(void);

void user_space_reads_make_no_system_call(void);
void user_space_reads_agree_with_the_kernels(void);
void user_space_reads_survive_taking_turns(void);
void user_space_reads_survive_an_overflow(void);
void user_space_reads_survive_other_threads(void);

void paranoid_2_leaves_user_mode(void);
void paranoid_3_leaves_what_a_process_knows_of_itself(void);
void paranoid_4_leaves_the_same(void);

void a_tracepoint_needs_tracefs(void);
void tracepoints_are_exact(void);
void a_misspelt_tracepoint_gets_a_suggestion(void);
void an_ordinary_user_is_told_why_tracepoints_fail(void);

#endif
