#version 460
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

// The matmul for a few tokens, in F32.

#include "lanes.glsl"

void main() {
    load_tables();
    Tile tile = my_tile();
    if (is_empty(tile)) return;
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) w_at[r] = row_at(tile, first_row + r);
    [[unroll]] for (uint t = 0; t < TILE_TOKENS; t++) x_at[t] = token_at(tile, t);
    multiply(columns);
    for (uint cell = gl_LocalInvocationIndex; cell < CELLS; cell += gl_WorkGroupSize.x)
        store_output(tile, cell / TILE_ROWS, cell % TILE_ROWS, sum_in(cell));
}
