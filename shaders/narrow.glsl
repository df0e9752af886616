// Rounding to the 16 bits that cooperative matrices take.

#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#include "operands.glsl"
#include "scaling.glsl"

// One cooperative multiply takes M tokens by K columns, and K columns by N rows.
layout(constant_id = 7) const uint M = 16;
layout(constant_id = 8) const uint N = 16;
layout(constant_id = 9) const uint K = 16;

uint narrow(vec2 pair) {
#ifdef BFLOAT16
    uvec2 bits = floatBitsToUint(pair);
    // Rounds to nearest even, but the largest values down, which the carry would make infinite.
    bvec2 may_carry = lessThan(bits & 0x7fffffff, uvec2(0x7f7f0000));
    bits = mix(mix(bits, uvec2(0x7fc00000), isnan(pair)), bits + 0x7fff + ((bits >> 16) & 1), may_carry);
    return (bits.x >> 16) | (bits.y & 0xffff0000u);
#else
    // Not packHalf2x16, which RADV rounds toward zero whatever the float controls say.
    return packFloat2x16(f16vec2(pair));
#endif
}

// An eight has the even or the odd quarters of a run, so that neighbours load x side by side.
uvec4 narrow(vec4 first, vec4 second) {
    return uvec4(narrow(first.xy), narrow(first.zw), narrow(second.xy), narrow(second.zw));
}

// The column of an eight's first quarter. Its second is 8 further on.
uint column_of(uint eight) { return eight / 2 * RUN + eight % 2 * 4; }

// Packed x is made of blocks of M tokens by K columns, each in one piece, and is counted in eights.
uint packed_at(uint token, uint eight) {
    return token / M * M * (columns / 8) + eight / (K / 8) * (M * K / 8) + token % M * (K / 8) + eight % (K / 8);
}
