#version 460
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

// The matmul in F32 throughout, for any device: tiles in shared memory, a patch of y per invocation.

#include "operands.glsl"

layout(constant_id = 7) const uint PATCH_ROWS = 4;
layout(constant_id = 8) const uint PATCH_TOKENS = 4;

// In vectors. The odd one out spreads a column over the memory banks.
const uint STRIDE = RUN / 4 + 1;
const uint ROW_LANES = TILE_ROWS / PATCH_ROWS;
const uint TOKEN_LANES = TILE_TOKENS / PATCH_TOKENS;

shared vec4 w_tile[TILE_ROWS * STRIDE];
shared vec4 x_tile[TILE_TOKENS * STRIDE];

void main() {
    load_tables();
    uint me = gl_LocalInvocationIndex;
    Tile tile = my_tile();
    if (is_empty(tile)) return;
    uint my_row = me % ROW_LANES, my_token = me / ROW_LANES;

    float sums[PATCH_TOKENS * PATCH_ROWS];
    [[unroll]] for (uint i = 0; i < PATCH_TOKENS * PATCH_ROWS; i++) sums[i] = 0;

    for (uint k = 0; k < columns; k += RUN) {
        for (uint line = me; line < TILE_ROWS; line += gl_WorkGroupSize.x) {
            mat4 run = decode(fetch(row_at(tile, line), k), k);
            [[unroll]] for (uint v = 0; v < 4; v++) w_tile[line * STRIDE + v] = run[v];
        }
        for (uint i = me; i < TILE_TOKENS * 4; i += gl_WorkGroupSize.x)
            x_tile[i / 4 * STRIDE + i % 4] = load_inputs(token_at(tile, i / 4), k + i % 4 * 4);
        barrier();
        [[unroll]] for (uint v = 0; v < RUN / 4; v++) {
            vec4 w[PATCH_ROWS];
            [[unroll]] for (uint r = 0; r < PATCH_ROWS; r++) w[r] = w_tile[(my_row + r * ROW_LANES) * STRIDE + v];
            [[unroll]] for (uint t = 0; t < PATCH_TOKENS; t++) {
                vec4 x = x_tile[(my_token + t * TOKEN_LANES) * STRIDE + v];
                [[unroll]] for (uint r = 0; r < PATCH_ROWS; r++) {
                    float sum = sums[t * PATCH_ROWS + r];
                    [[unroll]] for (uint i = 0; i < 4; i++) sum = fma(w[r][i], x[i], sum);
                    sums[t * PATCH_ROWS + r] = sum;
                }
            }
        }
        barrier();
    }

    [[unroll]] for (uint t = 0; t < PATCH_TOKENS; t++) {
        [[unroll]] for (uint r = 0; r < PATCH_ROWS; r++) {
            uint token = my_token + t * TOKEN_LANES;
            store_output(tile, token, my_row + r * ROW_LANES, sums[t * PATCH_ROWS + r]);
        }
    }
}
