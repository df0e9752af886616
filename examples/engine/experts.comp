// Each activation absorbs its word of each chosen expert, as in layer.comp. The shader never sees
// the ids: it finds the experts by their slots in the bank.
#version 450

layout(local_size_x = 256) in;

const uint CHOICES = 4;

layout(binding = 0) readonly buffer Bank { uvec4 bank[]; };
layout(binding = 1) readonly buffer Slots { uint slots[CHOICES]; };
layout(binding = 2) buffer Activations { uvec4 activations[]; };

layout(push_constant) uniform Parameters {
    uint multiplier;
    uint increment;
    // From one slot to the next, in elements of the bank.
    uint stride;
};

// The slot numbers are in host memory, so each group reads them only once.
shared uint starts[CHOICES];

void main() {
    if (gl_LocalInvocationID.x < CHOICES) {
        starts[gl_LocalInvocationID.x] = slots[gl_LocalInvocationID.x] * stride;
    }
    barrier();
    uint column = gl_GlobalInvocationID.x;
    uvec4 value = activations[column];
    for (uint choice = 0; choice < CHOICES; choice++) {
        value ^= (value >> 15) ^ bank[starts[choice] + column];
        value = value * multiplier + increment;
    }
    activations[column] = value;
}
