// The transformer, on the CPU but for what `linear` hands to Sluice.
#ifndef TRANSFORMER_H
#define TRANSFORMER_H

#include "linear.h"

typedef struct Transformer Transformer;

// With a NULL `offload`, everything runs on the CPU.
Transformer *transformer_create(const Model *model, Offload *offload, size_t max_batch,
                                size_t max_positions);

// Reads the next `batch` tokens in one pass, and gives the likeliest one to follow them.
int transformer_predict(Transformer *transformer, const int *tokens, size_t batch);

void transformer_destroy(Transformer *transformer);

#endif
