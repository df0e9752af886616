// The grids of IQ2, whose points have 8 coordinates. A code of 0, 2 or 3 stands for 8, 25 or 43 eighths.
//
// The lowest two bits of the bytes of `PACKED_GRID` hold the codes of the first quarter of the grid, and so on.

#include "grids.glsl"

shared uvec2 iq2_grid[TABLE_BYTES / 8];

void load_tables() {
    const uint QUARTER = TABLE_BYTES / 8 / 4;
    for (uint i = gl_LocalInvocationIndex; i < QUARTER; i += gl_WorkGroupSize.x) {
        uvec2 codes = PACKED_GRID[i];
        // The levels' bytes are 64, 114 and 139.
        [[unroll]] for (uint part = 0; part < 4; part++)
            iq2_grid[part * QUARTER + i] = (codes >> part * 2 & 0x03030303) * 25 + 0x40404040;
    }
    barrier();
}

mat4 iq2_scaled(uvec2 points, uvec2 signs, uint factor, uint scale) {
    return grid_scaled(uvec4(iq2_grid[points.x], iq2_grid[points.y]), signs, 1.0 / 8, factor, scale);
}

float weight_limit(vec2 largest) { return WEIGHT_GAIN * 31 * 43 / 8.0 * largest.x; }
