#version 460

// Copies rows of words to host memory, without the gaps between them.

layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Source { uint from[]; };
layout(binding = 1) writeonly buffer Destination { uint to[]; };
layout(push_constant) uniform Table { uint from_start, to_start, columns, stride, count; };

void main() {
    uint step = gl_NumWorkGroups.x * gl_WorkGroupSize.x;
    for (uint at = gl_GlobalInvocationID.x; at < count; at += step)
        to[to_start + at] = from[from_start + at / columns * stride + at % columns];
}
