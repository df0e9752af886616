#version 460
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_arithmetic : require

// Prepares x for cooperative matrices, a token for each workgroup: it finds the token's scaling, and
// may round it for packed.comp. The last token fills up its block of packed x.

#include "narrow.glsl"
#include "sorting.glsl"

layout(constant_id = 10) const bool PACKS = false;

// In place of y.
layout(binding = 2) writeonly buffer Packed { uvec4 eights[]; };

// An invocation takes two eights in each step, so that their loads are on their way together.
const uint STEP = 2 * gl_WorkGroupSize.x;

shared uint largest_bits, tiny_count;

mat2x4 load_eight(uint at, uint eight) {
    uint k = column_of(eight);
    return k < columns ? mat2x4(load_inputs(at, k), load_inputs(at, k + 8)) : mat2x4(0);
}

// These have the order of the magnitudes, with infinity and NaN on top.
uvec4 magnitude_bits(vec4 values) { return floatBitsToUint(values) & 0x7fffffff; }

uint find_exponent(uint at, uint eight_count) {
    if (gl_LocalInvocationIndex == 0) largest_bits = 0, tiny_count = 0;
    uvec4 largest = uvec4(0);
    for (uint eight = gl_LocalInvocationIndex; eight < eight_count; eight += STEP) {
        mat2x4 values[2] = {load_eight(at, eight), load_eight(at, eight + STEP / 2)};
        [[unroll]] for (uint i = 0; i < 4; i++) largest = max(largest, magnitude_bits(values[i / 2][i % 2]));
    }
    uint of_subgroup = subgroupMax(max(max(largest.x, largest.y), max(largest.z, largest.w)));
    barrier();
    if (subgroupElect()) atomicMax(largest_bits, of_subgroup);
    barrier();
    return exponent_for(largest_bits);
}

void main() {
    uint token = gl_WorkGroupID.x;
    for (uint i = gl_LocalInvocationIndex; SCALES && token == 0 && i < LIMITS; i += gl_WorkGroupSize.x)
        weight_limits[i] = 0;
    if (SORTED && routes[lines_start + token] == NONE) return;

    uint at = line_at(min(token, tokens - 1));
    uint eight_count = (columns + RUN - 1) / RUN * 2;
    uint exponent = SCALES ? find_exponent(at, eight_count) : UNSCALED;
    float scale = scale_of(exponent);

    uvec4 tiny = uvec4(0);
    for (uint eight = gl_LocalInvocationIndex; eight < eight_count; eight += STEP) {
        mat2x4 values[2] = {load_eight(at, eight), load_eight(at, eight + STEP / 2)};
        [[unroll]] for (uint i = 0; i < 4; i++) {
            // Zero wraps around, and is not counted.
            uvec4 less_one = magnitude_bits(values[i / 2][i % 2]) - 1;
            tiny += uvec4(lessThan(less_one, uvec4(least_normal_bits(exponent) - 1)));
        }
        [[unroll]] for (uint i = 0; i < 2; i++) {
            uint mine = eight + i * STEP / 2;
            if (PACKS && mine < eight_count)
                eights[packed_at(token, mine)] = narrow(values[i][0] * scale, values[i][1] * scale);
        }
    }
    if (!SCALES) return;

    uint of_subgroup = subgroupAdd(tiny.x + tiny.y + tiny.z + tiny.w);
    if (subgroupElect()) atomicAdd(tiny_count, of_subgroup);
    barrier();
    if (gl_LocalInvocationIndex == 0 && token < tokens) scalings[token] = Scaling(exponent, tiny_count);
}
