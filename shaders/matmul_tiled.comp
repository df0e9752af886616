#version 460
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

// The matmul in F32 throughout, for any device: tiles in shared memory, a patch of y per invocation.

#include "matmul_common.glsl"

layout(constant_id = 5) const uint PATCH_ROWS = 4;
layout(constant_id = 6) const uint PATCH_TOKENS = 4;

const uint TILE_DEPTH = 16;
// In vectors. The odd one out spreads a column over the memory banks.
const uint STRIDE = TILE_DEPTH / 4 + 1;
const uint ROW_LANES = TILE_ROWS / PATCH_ROWS;
const uint TOKEN_LANES = TILE_TOKENS / PATCH_TOKENS;

shared vec4 w_tile[TILE_ROWS * STRIDE];
shared vec4 x_tile[TILE_TOKENS * STRIDE];

void main() {
    uint me = gl_LocalInvocationIndex;
    uint first_token = gl_WorkGroupID.x * TILE_TOKENS, first_row = gl_WorkGroupID.y * TILE_ROWS;
    uint my_row = me % ROW_LANES, my_token = me / ROW_LANES;

    float sums[PATCH_TOKENS * PATCH_ROWS];
    [[unroll]] for (uint i = 0; i < PATCH_TOKENS * PATCH_ROWS; i++) sums[i] = 0;

    for (uint k = 0; k < columns; k += TILE_DEPTH) {
        [[unroll]] for (uint first = 0; first < TILE_ROWS * 2; first += gl_WorkGroupSize.x) {
            uint line = (first + me) / 2, part = me % 2;
            if (line < TILE_ROWS) {
                Eight values = load_weights(first_row + line, k + part * 8);
                w_tile[line * STRIDE + part * 2] = values.low;
                w_tile[line * STRIDE + part * 2 + 1] = values.high;
            }
        }
        [[unroll]] for (uint first = 0; first < TILE_TOKENS * 2; first += gl_WorkGroupSize.x) {
            uint line = (first + me) / 2, part = me % 2;
            if (line < TILE_TOKENS) {
                Eight values = load_inputs(first_token + line, k + part * 8);
                x_tile[line * STRIDE + part * 2] = values.low;
                x_tile[line * STRIDE + part * 2 + 1] = values.high;
            }
        }
        barrier();
        [[unroll]] for (uint v = 0; v < TILE_DEPTH / 4; v++) {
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
            uint token = first_token + my_token + t * TOKEN_LANES;
            store_output(token, first_row + my_row + r * ROW_LANES, sums[t * PATCH_ROWS + r]);
        }
    }
}
