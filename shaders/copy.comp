#version 460

// A plain copy, which shows the bandwidth of the GPU's memory.

layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Source { uvec4 from[]; };
layout(binding = 1) writeonly buffer Destination { uvec4 to[]; };

void main() {
    uint at = gl_GlobalInvocationID.y * gl_NumWorkGroups.x * gl_WorkGroupSize.x + gl_GlobalInvocationID.x;
    if (at < to.length()) to[at] = from[at];
}
