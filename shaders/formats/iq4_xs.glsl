// As IQ4_NL, with scales of 6 bits.
//
// A block has an F16 factor, 2 bytes of the scales' upper two bits and 4 of their lower four, and for each group
// of 32 weights 16 bytes whose lower halves come first.

#define SLUICE_TYPE 16
#define GGML_TYPE 23
#define BLOCK_WEIGHTS 256
#define BLOCK_BYTES 136
#define ALIGNMENT 4
#define TABLE_BYTES 64
#define PARTNER 32u

#include "iq4_levels.glsl"

struct Stored { uvec2 head; uvec4 bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k), alignment = ALIGNED ? 8 : 4;
    return Stored(load_8_bytes(block, alignment), load_16_bytes(block + 8 + k / 32 % 8 * 16, alignment));
}

mat4 decode(Stored stored, uint k) {
    uint group = k / 32 % 8, scale = stored.head.y >> group * 4 & 15 | stored.head.x >> 12 + group * 2 & 0x30;
    return iq4_scaled(stored.bytes, k / 16 % 2, half_in(stored.head.x) * (float(scale) - 32));
}

uint magnitudes(Stored stored) { return stored.head.x; }
float weight_limit(vec2 largest) { return 32 * 127 * largest.x; }
