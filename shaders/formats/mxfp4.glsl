// Floats of 4 bits, with an exponent for every 32 weights.
//
// A block has an exponent, and 16 bytes of 4-bit floats whose lower halves come first.

#define SLUICE_TYPE 9
#define GGML_TYPE 39
#define BLOCK_WEIGHTS 32
#define BLOCK_BYTES 17
#define ALIGNMENT 1
#define LATE_WEIGHTS

#include "e2m1.glsl"

struct Stored { uint exponent; uvec4 bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k);
    return Stored(load_from(block), load_16_bytes(block + 1, 1));
}

mat4 decode(Stored stored, uint k) {
    uvec4 codes = stored.bytes >> k / 16 % 2 * 4;
    // 2^14 times the scale may be too large for F32, and the scale subnormal, so it comes in two factors.
    uint exponent = stored.exponent & 255;
    float first = uintBitsToFloat(140 + min(exponent, 2) << 23), second = uintBitsToFloat(max(exponent, 2) - 1 << 23);
    precise mat4 run;
    [[unroll]] for (uint i = 0; i < 4; i++) run[i] = four_e2m1(codes[i]) * first * second;
    return run;
}

// Half of the scale, from 2^-24 to 2^15, and infinity outside that.
uint magnitudes(Stored stored) {
    // A block of zeros may have any exponent.
    if (((stored.bytes.x | stored.bytes.y | stored.bytes.z | stored.bytes.w) & 0x77777777) == 0) return 0;
    uint exponent = stored.exponent & 255;
    return exponent < 104 ? 0x7c00 : clamp(exponent, 114, 144) - 113 << 10;
}

float weight_limit(vec2 largest) { return 12 * largest.x; }
