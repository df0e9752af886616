// The grids of IQ3, whose points have 4 coordinates. Codes from 0 to 7 stand for 4, 12, ..., 52 and `TOP_LEVEL`
// quarters.
//
// The lower halves of the bytes of `PACKED_GRID` hold the codes of the first half of the grid, and the upper the rest.

#include "grids.glsl"

shared uint iq3_grid[TABLE_BYTES / 4];

void load_tables() {
    // The levels' bytes. From 32 on, a byte is 96 more than its level.
    const uint LOW = 0x78685020, HIGH = 0x00948c84 | 96 + TOP_LEVEL << 24, HALF = TABLE_BYTES / 4 / 2;
    for (uint i = gl_LocalInvocationIndex; i < HALF; i += gl_WorkGroupSize.x) {
        uint both = PACKED_GRID[i];
        [[unroll]] for (uint part = 0; part < 2; part++) {
            uvec4 codes = bytes_of(both >> part * 4 & 0x07070707);
            uvec4 levels = mix(uvec4(HIGH), uvec4(LOW), lessThan(codes, uvec4(4))) >> codes % 4 * 8 & 255;
            iq3_grid[part * HALF + i] = levels.x | levels.y << 8 | levels.z << 16 | levels.w << 24;
        }
    }
    barrier();
}

mat4 iq3_scaled(uvec4 points, uvec2 signs, uint factor, uint scale) {
    uvec4 levels = uvec4(iq3_grid[points.x], iq3_grid[points.y], iq3_grid[points.z], iq3_grid[points.w]);
    return grid_scaled(levels, signs, 1.0 / 4, factor, scale);
}

float weight_limit(vec2 largest) { return WEIGHT_GAIN * 31 * TOP_LEVEL / 4.0 * largest.x; }
