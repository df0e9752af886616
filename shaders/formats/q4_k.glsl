// 4 bits, with a scale and a shift for every 32 weights.
//
// A block has a head, and 32 bytes for each two groups, the first in the lower halves.

#define SLUICE_TYPE 6
#define GGML_TYPE 12
#define BLOCK_WEIGHTS 256
#define BLOCK_BYTES 144
#define ALIGNMENT 2
#define PARTNER 32u

#include "k_scales.glsl"

struct Stored { uvec4 head, bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k), place = k / 64 % 4 * 32 + k % 32;
    return Stored(load_16_bytes(block, K_ALIGNMENT), load_16_bytes(block + 16 + place, K_ALIGNMENT));
}

mat4 decode(Stored stored, uint k) {
    return k_scaled(stored.head, k, nibbles(stored.bytes, k / 32 % 2));
}

uint magnitudes(Stored stored) { return stored.head.x; }
float weight_limit(vec2 largest) { return 63 * (15 * largest.x + largest.y); }
