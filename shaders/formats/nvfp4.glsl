// Floats of 4 bits, with a scale of 8 bits for every 16 weights.
//
// A block has four scales, each with 4 bits of exponent and 3 of mantissa, and then for each run 8 bytes whose
// lower halves come first.

#define SLUICE_TYPE 22
#define GGML_TYPE 40
#define BLOCK_WEIGHTS 64
#define BLOCK_BYTES 36
#define ALIGNMENT 4
#define PARTNER 32u

#include "e2m1.glsl"

struct Stored { uint scale; uvec2 bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k), run = k / 16 % 4;
    return Stored(load_4_bytes(block, 4) >> run * 8, load_8_bytes(block + 4 + run * 8, 4));
}

// The scale times 2^-8. The one that would be no number stands for zero.
uint magnitudes(Stored stored) { return (stored.scale & 255) == 127 ? 0 : (stored.scale & 127) << 7; }

mat4 decode(Stored stored, uint k) {
    uvec4 codes = uvec4(stored.bytes, stored.bytes >> 4);
    float scale = half_in(magnitudes(stored)) * (256 * 16384);
    precise mat4 run;
    [[unroll]] for (uint i = 0; i < 4; i++) run[i] = four_e2m1(codes[i]) * scale;
    return run;
}

float weight_limit(vec2 largest) { return 6 * 256 * largest.x; }
