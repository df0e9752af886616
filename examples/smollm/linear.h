// The linear layers, on the CPU or through Sluice. This is all of the integration.
#ifndef LINEAR_H
#define LINEAR_H

#include "model.h"
#include <stdbool.h>

typedef struct Offload Offload;

// The weights get `budget` bytes of GPU memory. With `always`, Sluice's advice is not asked.
Offload *offload_create(const Model *model, uint64_t budget, size_t max_batch, bool always);

// Prints how many layers ran on the GPU, and the bytes that Sluice moved.
void offload_report(const Offload *offload);

void offload_destroy(Offload *offload);

// y[token] = W x[token], where W is the model's linear layer `index`. `offload` may be NULL.
void linear(const Model *model, Offload *offload, size_t index, const float *x, float *y,
            size_t batch);

#endif
