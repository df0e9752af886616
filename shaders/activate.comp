#version 460
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

// Follows a matmul on sorted lines: adds the biases, and after gate and up also applies the activation.

#include "gating.glsl"
#include "sorting.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ROWS_EACH = 4;
layout(constant_id = 2) const bool ACTIVATES = true;

layout(binding = 0) readonly buffer Slots { uint w_words[]; };
layout(binding = 1) buffer Sums { float sums[]; };
layout(binding = 2) writeonly buffer Hidden { float hidden[]; };
layout(binding = 3) readonly buffer Routes { uint routes[]; };

layout(push_constant) uniform Shape {
    // Up's first value is `up_start` into a line of the sums.
    uint rows, sums_stride, up_start;
    uint lines_start, slots_at_start;
    Gating gating;
};

#include "activation.glsl"

void main() {
    uint line = gl_WorkGroupID.y;
    if (routes[lines_start + line] == NONE) return;
    uint slot_at = routes[slots_at_start + line];
    [[unroll]] for (uint i = 0; i < ROWS_EACH; i++) {
        uint row = (gl_WorkGroupID.x * ROWS_EACH + i) * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
        if (row >= rows) continue;
        uint at = line * sums_stride + row * gating.row_step;
        float first = sums[at] + bias_of(gating.first, slot_at, row);
        if (ACTIVATES) hidden[line * rows + row] = activate(first, sums[at + up_start] + bias_of(gating.second, slot_at, row));
        else sums[at] = first;
    }
}
