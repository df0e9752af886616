// Chooses a token's experts by its first activation, so that only the GPU knows them. As in a real
// model, some experts are chosen far more often than others.
#version 450

layout(local_size_x = 4) in;

layout(binding = 0) readonly buffer Activations { uint activations[]; };
layout(binding = 1) writeonly buffer Ids { int ids[]; };

layout(push_constant) uniform Parameters {
    uint multiplier;
    uint increment;
    uint experts;
    uint layer;
};

void main() {
    uint choice = gl_LocalInvocationID.x;
    uint draw = (activations[0] + choice * increment) * multiplier >> 16;
    uint square = draw * draw >> 16;
    ids[choice] = int((((square * square >> 16) * experts >> 16) + layer) % experts);
}
