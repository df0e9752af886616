#version 460
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

// Rounds x for packed.comp, an eight for each invocation. The last token fills up its tile.

#include "operands.glsl"
#include "narrow.glsl"

layout(binding = 2) writeonly buffer Packed { uvec4 eights[]; };

const uint EIGHTS = gl_WorkGroupSize.x / TILE_TOKENS;

void main() {
    Tile tile = my_tile();
    uint token = gl_LocalInvocationIndex / EIGHTS, eight = gl_WorkGroupID.y * EIGHTS + gl_LocalInvocationIndex % EIGHTS;
    uint at = token_at(tile, token), k = column_of(eight);
    eights[packed_at(tile.first_token + token, eight)] = narrow(load_inputs(at, k), load_inputs(at, k + 8));
}
