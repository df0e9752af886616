#version 460
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

// A feed-forward block's matmuls for a few tokens, each choice by itself, with what follows them.
// `routes` has the choices' slots, and `tokens` counts a token's choices.

#include "gating.glsl"
#include "sorting.glsl"

// A dense layer has one slot for all choices, which is the first if `has_slots` is 0.
#define MORE_SHAPE \
    uint up_start, slot_stride, slot_count, has_slots, slots_step, has_weights, weights_start; \
    Gating gating;
#include "lanes.glsl"
#include "activation.glsl"

// A line of y for each choice: a product, the activation of two products, or that of y and one product.
const uint PRODUCT = 0, GATE_AND_UP = 1, UP_AFTER_GATE = 2;
// A line of y for each token: the weighted sum of its choices' products.
const uint WEIGHTED_SUM = 3;
layout(constant_id = 8) const uint STAGE = PRODUCT;
// The choices that a weighted sum takes side by side, each with its own lanes.
layout(constant_id = 9) const uint ABREAST = 1;

layout(binding = 2) readonly buffer Gates { float gates[]; };
layout(binding = 4) readonly buffer Weights { float weights[]; };

// The rows of y that a workgroup gives.
const uint ROWS = TILE_ROWS / (STAGE == GATE_AND_UP ? 2 : ABREAST);

shared float terms[TILE_ROWS];

// No slot stands for a choice whose id is bad, or whose expert has another turn.
uint slot_of(uint choice) { return has_slots == 0 ? 0 : routes[routes_start + choice * slots_step]; }

uint row_of(uint cell) {
    uint row = STAGE == GATE_AND_UP ? cell / 2 : cell / MY_ROWS / ABREAST * MY_ROWS + cell % MY_ROWS;
    return min(gl_WorkGroupID.x * ROWS + row, rows - 1);
}

void multiply_choice(uint choice, uint slot) {
    [[unroll]] for (uint r = 0; r < MY_ROWS; r++) {
        uint start = STAGE == GATE_AND_UP && r % 2 == 1 ? up_start : w_start;
        w_at[r] = slot * slot_stride + start + row_of(first_row + r) * row_bytes;
    }
    x_at[0] = x_start + (gathers != 0 ? choice / tokens : choice) * columns;
    multiply(slot < slot_count ? columns : 0);
}

void sum_choices(uint token, uint me, bool has_row) {
    precise float sum = 0;
    for (uint first = 0; first < tokens; first += ABREAST) {
        uint mine = first + me / LANES % ABREAST, of_cell = first + me / MY_ROWS % ABREAST;
        // These loads are on their way while the lanes multiply.
        float weight = 1, bias = 0;
        if (me < TILE_ROWS && of_cell < tokens) {
            uint choice = token * tokens + of_cell, slot = slot_of(choice);
            if (has_weights != 0) weight = weights[weights_start + choice];
            bias = slot < slot_count ? bias_of(gating.first, slot * slot_stride, row_of(me)) : not_a_number();
        }
        multiply_choice(token * tokens + mine, mine < tokens ? slot_of(token * tokens + mine) : NONE);
        if (me < TILE_ROWS) {
            precise float term = weight * (sum_in(me) + bias);
            terms[me] = term;
        }
        barrier();
        // In the order of combine.comp.
        [[unroll]] for (uint i = 0; i < ABREAST; i++)
            if (has_row && first + i < tokens) sum += terms[(me / MY_ROWS * ABREAST + i) * MY_ROWS + me % MY_ROWS];
    }
    if (has_row) y[y_start + token * y_stride + gl_WorkGroupID.x * ROWS + me] = sum;
}

void main() {
    load_tables();
    uint me = gl_LocalInvocationIndex, line = gl_WorkGroupID.y, row = gl_WorkGroupID.x * ROWS + me;
    bool has_row = me < ROWS && row < rows;
    if (STAGE == WEIGHTED_SUM) {
        sum_choices(line, me, has_row);
        return;
    }
    uint slot = slot_of(line), slot_at = slot * slot_stride, at = y_start + line * y_stride + row;
    if (slot >= slot_count) return;
    float first = has_row ? bias_of(gating.first, slot_at, row) : 0;
    float second = has_row && STAGE == GATE_AND_UP ? bias_of(gating.second, slot_at, row) : 0;
    multiply_choice(line, slot);
    if (!has_row) return;
    precise float value = sum_in(STAGE == GATE_AND_UP ? 2 * me : me) + first;
    if (STAGE == GATE_AND_UP) value = activate(value, sum_in(2 * me + 1) + second);
    if (STAGE == UP_AFTER_GATE) value = activate(gates[at], value);
    y[at] = value;
}
