// What the kernels for a few tokens share, in F32: lanes share the length of a few rows, and add up at the end.

#include "operands.glsl"

// A power of two from 16, so that a lane keeps its place in every block.
layout(constant_id = 7) const uint LANES = 32;

// In a step a lane takes a run and its partner, so that the compiler can merge their loads.
const uint RUNS = PARTNER == 0 ? 1 : 2, SPAN = max(PARTNER, RUN), STEP = LANES * RUNS * RUN;
const uint MY_ROWS = TILE_ROWS / (gl_WorkGroupSize.x / LANES);
// The odd one out spreads a column over the memory banks.
const uint STRIDE = LANES + 1;
const uint CELLS = TILE_TOKENS * TILE_ROWS, SHARE = 16, SHARES = LANES / SHARE;

shared float partial_sums[CELLS * STRIDE];

uint lane = gl_LocalInvocationIndex % LANES, first_row = gl_LocalInvocationIndex / LANES * MY_ROWS;
uint w_at[MY_ROWS], x_at[TILE_TOKENS];
float sums[TILE_TOKENS * MY_ROWS];

void add_products(mat4 w[MY_ROWS], uint k) {
    [[unroll]] for (uint t = 0; t < TILE_TOKENS; t++) {
        [[unroll]] for (uint v = 0; v < 4; v++) {
            vec4 x = load_inputs(x_at[t], k + v * 4);
            [[unroll]] for (uint r = 0; r < MY_ROWS; r++)
                [[unroll]] for (uint i = 0; i < 4; i++)
                    sums[t * MY_ROWS + r] = fma(w[r][v][i], x[i], sums[t * MY_ROWS + r]);
        }
    }
}

float sum_of(uint at, uint count, uint step) {
    float sum = 0;
    [[unroll]] for (uint i = 0; i < count; i++) sum += partial_sums[at + i * step];
    return sum;
}

// Multiplies `length` columns of the rows at `w_at` by the tokens at `x_at`. Every invocation must call it.
void multiply(uint length) {
    [[unroll]] for (uint i = 0; i < TILE_TOKENS * MY_ROWS; i++) sums[i] = 0;

    // The parts of a column are joined with `|`, which shows the compiler what partners share.
    uint my_k = lane * RUN / SPAN * SPAN * RUNS | lane * RUN % SPAN;
    for (uint step = 0; step * STEP + my_k < length; step++) {
        uint k = step * STEP | my_k;
        Stored stored[RUNS][MY_ROWS];
        [[unroll]] for (uint r = 0; r < MY_ROWS; r++)
            [[unroll]] for (uint run = 0; run < RUNS; run++) stored[run][r] = fetch(w_at[r], k | run * PARTNER);
        [[unroll]] for (uint run = 0; run < RUNS; run++) {
            mat4 w[MY_ROWS];
            [[unroll]] for (uint r = 0; r < MY_ROWS; r++) w[r] = decode(stored[run][r], my_k | run * PARTNER);
            add_products(w, k | run * PARTNER);
        }
    }

    [[unroll]] for (uint t = 0; t < TILE_TOKENS; t++)
        [[unroll]] for (uint r = 0; r < MY_ROWS; r++)
            partial_sums[(t * TILE_ROWS + first_row + r) * STRIDE + lane] = sums[t * MY_ROWS + r];
    barrier();

    // A few invocations each add up a share of a cell, and then one adds up the shares.
    for (uint job = gl_LocalInvocationIndex; job < CELLS * SHARES; job += gl_WorkGroupSize.x) {
        uint at = job % CELLS * STRIDE + job / CELLS * SHARE;
        partial_sums[at] = sum_of(at, SHARE, 1);
    }
    barrier();
}

// The cells are the tile's rows, token by token.
float sum_in(uint cell) { return sum_of(cell * STRIDE, SHARES, SHARE); }
