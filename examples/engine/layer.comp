// One layer: each activation absorbs its column of the weights. Every step is a bijection, so one
// wrong word changes the result, and steps do not commute, so a wrong order does too.
#version 450

layout(local_size_x = 256) in;

layout(binding = 0) readonly buffer Weights { uvec4 weights[]; };
layout(binding = 1) buffer Activations { uvec4 activations[]; };
// The sum of every pass's last activations, so that one check covers them all.
layout(binding = 2) buffer Totals { uvec4 totals[]; };

layout(push_constant) uniform Parameters {
    uint rows;
    uint rounds;
    // Not constants, or the compiler could merge rounds.
    uint multiplier;
    uint increment;
    uint is_first;
    uint is_last;
};

void main() {
    uint column = gl_GlobalInvocationID.x;
    uint columns = gl_NumWorkGroups.x * gl_WorkGroupSize.x;
    uvec4 value = is_first != 0 ? uvec4(0) : activations[column];
    for (uint row = 0; row < rows; row++) {
        value ^= (value >> 15) ^ weights[row * columns + column];
        for (uint i = 0; i < rounds; i++) {
            value = value * multiplier + increment;
        }
    }
    activations[column] = value;
    if (is_last != 0) {
        totals[column] += value;
    }
}
