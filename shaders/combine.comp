#version 460
#extension GL_GOOGLE_include_directive : require

// Ends a feed-forward block with each token's weighted sum, in the order of its choices.

#include "sorting.glsl"

layout(local_size_x_id = 0) in;

layout(binding = 1) readonly buffer Sums { float sums[]; };
layout(binding = 2) writeonly buffer Output { float y[]; };
layout(binding = 3) readonly buffer Routes { uint routes[]; };
layout(binding = 4) readonly buffer Weights { float weights[]; };

layout(push_constant) uniform Shape {
    uint rows, sums_stride, y_start, per_token;
    // Unless they are sorted, the lines are in the order of the choices.
    uint is_sorted, places_start;
    uint has_weights, weights_start;
};

void main() {
    uint token = gl_WorkGroupID.y, row = gl_GlobalInvocationID.x;
    if (row >= rows) return;
    precise float sum = 0;
    for (uint choice = token * per_token; choice < (token + 1) * per_token; choice++) {
        uint line = is_sorted != 0 ? routes[places_start + choice] : choice;
        float weight = has_weights != 0 ? weights[weights_start + choice] : 1;
        sum += line == NONE ? not_a_number() : weight * sums[line * sums_stride + row];
    }
    y[y_start + token * rows + row] = sum;
}
