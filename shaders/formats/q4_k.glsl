// 256 weights in 144 bytes: a head, and 32 bytes for each two groups, the first in the lower halves.

#include "k_scales.glsl"

#define PARTNER 32u

struct Stored { uvec4 head, bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = row_at + k / 256 * 144, place = k / 64 % 4 * 32 + k % 32;
    return Stored(load_16_bytes(block, K_ALIGNMENT), load_16_bytes(block + 16 + place, K_ALIGNMENT));
}

mat4 decode(Stored stored, uint k) {
    return k_scaled(stored.head, k, nibbles(stored.bytes, k / 32 % 2));
}

uint magnitudes(Stored stored) { return stored.head.x; }
float weight_limit(vec2 largest) { return 63 * (15 * largest.x + largest.y); }
