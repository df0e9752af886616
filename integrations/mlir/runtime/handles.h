// The table of live handles. A lookup takes no lock, since it is inside the measured region.

#ifndef SLUICE_MLIR_HANDLES_H
#define SLUICE_MLIR_HANDLES_H

#include "sluice_mlir.h"

#include <sluice.h>
#include <stdatomic.h>

// Stands for a handle that could not be made, whose cause has been reported.
#define FAILED_HANDLE ((sluice_mlir_handle)(-1))

struct slot {
    // Zero while the slot is free.
    _Atomic sluice_mlir_handle handle;
    // NULL once misuse has made the figures meaningless.
    sluice_perf *perf;
};

// Gives FAILED_HANDLE if the table is full.
sluice_mlir_handle handles_add(sluice_perf *perf);

// Gives NULL for any number that is not a live handle.
struct slot *handles_find(sluice_mlir_handle handle);

void handles_remove(struct slot *slot);

#endif
