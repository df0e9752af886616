#version 460
#extension GL_GOOGLE_include_directive : require

// The matmul on cooperative matrices for rows of whole steps, with the x that prepare.comp has written.
// That goes straight into registers, which leaves shared memory to two steps of the weights.

#define SHARED_LINES (2 * TILE_ROWS)
#include "matrices.glsl"

// In place of x.
layout(binding = 1) readonly buffer Packed { vec4 packed_x[]; };

const uint PARTS = DEPTH / K, SHARED_STEP = TILE_ROWS * STRIDE;
// How many parts x is loaded ahead. The widest tile's sums fill half the registers, so either x is only
// half a step ahead, or the weights are loaded late, after the barrier.
#ifdef LATE_WEIGHTS
const uint AHEAD = PARTS;
#else
const uint AHEAD = TOKEN_BLOCKS >= 4 && PARTS > 2 ? 2 : PARTS;
#endif

uint x_at[TOKEN_BLOCKS];
// Each is loaded again as soon as it has been used.
INPUTS x[AHEAD * TOKEN_BLOCKS];

void load_block(uint k, uint part, uint t) {
    coopMatLoad(x[part % AHEAD * TOKEN_BLOCKS + t], packed_x, x_at[t] + (k / K + part) * (M * K / 8),
                K / 8, gl_CooperativeMatrixLayoutRowMajor);
}

void multiply_step(uint start, uint k, uint next_k) {
    [[unroll]] for (uint part = 0; part < PARTS; part++) {
        take_weights(start + part * K / 8);
        [[unroll]] for (uint t = 0; t < TOKEN_BLOCKS; t++) {
            add_products(x[part % AHEAD * TOKEN_BLOCKS + t], t);
            load_block(part + AHEAD < PARTS ? k : next_k, (part + AHEAD) % PARTS, t);
        }
    }
}

void main() {
    load_tables();
    Tile tile = my_tile();
    if (is_empty(tile)) return;
    begin_tile(tile);
    // Never runs. Without a plain load of x, synchronization validation takes its binding for written.
    if (!WHOLE_STEPS) sums[0] = SUMS(packed_x[0].x);
    [[unroll]] for (uint t = 0; t < TOKEN_BLOCKS; t++) {
        // Blocks beyond the edge repeat the last one.
        x_at[t] = packed_at((tile.first_token + min(first_token + t * M, tile.tokens - 1)) / M * M, 0);
        [[unroll]] for (uint part = 0; part < AHEAD; part++) load_block(0, part, t);
    }

    load_weights(0);
    share_scalings(tile);
    share_weights(0, 0);
#ifndef LATE_WEIGHTS
    load_weights(step_to_load(DEPTH));
#endif
    barrier();
    for (uint k = 0, start = 0; k < columns; k += DEPTH) {
#ifdef LATE_WEIGHTS
        load_weights(step_to_load(k + DEPTH));
#endif
        multiply_step(start, k, step_to_load(k + DEPTH));
        start = SHARED_STEP - start;
        share_weights(k + DEPTH, start);
#ifndef LATE_WEIGHTS
        load_weights(step_to_load(k + 2 * DEPTH));
#endif
        barrier();
    }
    store_tile(tile);
}
