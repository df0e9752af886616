#version 460
#extension GL_GOOGLE_include_directive : require

// Tells the CPU of the first id that names no expert. There is one workgroup.

#include "sorting.glsl"

layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Ids { uint ids[]; };
// It is left alone if all is well, or if an earlier part of the batch has filled it in.
layout(binding = 1) buffer Report { uint has_fault, bad_token, bad_id; };
layout(push_constant) uniform Shape { uint ids_start, choices, per_token, experts, first_token; };

shared uint first_bad;

void main() {
    uint me = gl_LocalInvocationIndex;
    if (me == 0) first_bad = NONE;
    barrier();
    for (uint choice = me; choice < choices; choice += gl_WorkGroupSize.x)
        if (ids[ids_start + choice] >= experts) atomicMin(first_bad, choice);
    barrier();
    if (me == 0 && first_bad != NONE && has_fault == 0)
        has_fault = 1, bad_token = first_token + first_bad / per_token, bad_id = ids[ids_start + first_bad];
}
