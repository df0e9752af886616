#version 460
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

// Gives each choice a line, expert by expert, and cuts each expert's lines into tiles for up to three matmuls.
//
// Each expert has a workgroup, which counts all ids for itself. The sort is stable, so that every turn and every
// run gives a choice the same line and the same neighbours.

#include "sorting.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint MOST_EXPERTS = 1;

layout(binding = 0) readonly buffer Ids { uint ids[]; };
layout(binding = 1) readonly buffer Slots { uint slots[]; };
layout(binding = 2) writeonly buffer Routes { uint routes[]; };

struct Tiles { uint start, count, tokens; };

layout(push_constant) uniform Shape {
    // With no ids, every choice is expert 0.
    uint has_ids, ids_start, choices, per_token;
    // As in chosen.comp.
    uint slots_start, slot_stride, slot_count, has_slots, slots_step;
    // An expert's first line is a multiple of `padding`.
    uint line_count, padding;
    // Each line's token, the first byte of each line's slot, and each choice's line.
    uint lines_start, slots_at_start, places_start;
    Tiles tiles[3];
};

const uint SIZE = gl_WorkGroupSize.x;

shared uint counts[MOST_EXPERTS], in_stretch[SIZE], my_slot;
// What the experts before this one take: tiles of each matmul, and lines.
shared uint before[4];

uint id_of(uint choice) { return has_ids == 0 ? 0 : ids[ids_start + choice]; }

uvec4 taken_by(uint count) {
    uvec4 units = uvec4(tiles[0].tokens, tiles[1].tokens, tiles[2].tokens, padding);
    return (count + units - 1) / units * uvec4(1, 1, 1, padding);
}

void count_ids(uint me, uint expert) {
    for (uint other = me; other <= expert; other += SIZE) counts[other] = 0;
    if (me < 4) before[me] = 0;
    if (me == 0) my_slot = NONE;
    barrier();
    for (uint choice = me; choice < choices; choice += SIZE) {
        uint id = id_of(choice);
        if (id <= expert) atomicAdd(counts[id], 1);
        if (id >= gl_NumWorkGroups.x && expert == 0) routes[places_start + choice] = NONE;
    }
    barrier();
    uvec4 taken = uvec4(0);
    for (uint other = me; other < expert; other += SIZE) taken += taken_by(counts[other]);
    [[unroll]] for (uint i = 0; i < 4; i++) atomicAdd(before[i], taken[i]);
}

void main() {
    uint me = gl_LocalInvocationIndex, expert = gl_WorkGroupID.x;
    count_ids(me, expert);

    // Each invocation places the expert's choices in one stretch of the ids.
    uint stretch = (choices + SIZE - 1) / SIZE, start = min(me * stretch, choices), end = min(start + stretch, choices);
    uint found = 0, last_found = 0, rank = 0;
    for (uint choice = start; choice < end; choice++)
        if (id_of(choice) == expert) found++, last_found = choice;
    in_stretch[me] = found;
    barrier();
    for (uint other = 0; other < me; other++) rank += in_stretch[other];
    if (found != 0 && rank == 0) my_slot = has_slots == 0 ? 0 : slots[slots_start + last_found * slots_step];
    barrier();

    uint count = counts[expert], first_line = before[3], slot_at = my_slot * slot_stride;
    bool has_turn = my_slot < slot_count, is_last = expert == gl_NumWorkGroups.x - 1;
    for (uint choice = start; choice < end; choice++) {
        if (id_of(choice) != expert) continue;
        uint line = first_line + rank++;
        routes[lines_start + line] = has_turn ? choice / per_token : NONE;
        routes[slots_at_start + line] = slot_at;
        routes[places_start + choice] = line;
    }

    // The last expert also marks all that is left over.
    uvec4 taken = taken_by(count);
    for (uint line = first_line + count + me; line < (is_last ? line_count : first_line + taken[3]); line += SIZE)
        routes[lines_start + line] = NONE;
    [[unroll]] for (uint i = 0; i < 3; i++) {
        for (uint tile = me; before[i] + tile < tiles[i].count && (is_last || tile < taken[i]); tile += SIZE) {
            uint at = tiles[i].start + 3 * (before[i] + tile), skipped = min(tile * tiles[i].tokens, count);
            routes[at] = slot_at;
            routes[at + 1] = first_line + skipped;
            routes[at + 2] = has_turn ? min(tiles[i].tokens, count - skipped) : 0;
        }
    }
}
