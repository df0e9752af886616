#include "handles.h"

// Slots that are never used take no memory.
enum { SLOT_COUNT = 1 << 16 };

static struct slot slots[SLOT_COUNT];
static _Atomic int64_t handles_made;

sluice_mlir_handle handles_add(sluice_perf *perf) {
    int64_t serial = atomic_fetch_add(&handles_made, 1) + 1;
    for (int64_t index = 0; index < SLOT_COUNT; index++) {
        struct slot *slot = &slots[index];
        sluice_mlir_handle vacant = 0, handle = serial * SLOT_COUNT + index;
        if (atomic_load(&slot->handle) == vacant &&
            atomic_compare_exchange_strong(&slot->handle, &vacant, handle)) {
            slot->perf = perf;
            return handle;
        }
    }
    return FAILED_HANDLE;
}

struct slot *handles_find(sluice_mlir_handle handle) {
    if (handle <= 0) {
        return NULL;
    }
    struct slot *slot = &slots[handle % SLOT_COUNT];
    return atomic_load(&slot->handle) == handle ? slot : NULL;
}

void handles_remove(struct slot *slot) {
    atomic_store(&slot->handle, 0);
}
