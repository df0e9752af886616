// 5 bits, with a scale and a shift for every 32 weights.
//
// A block is as in Q4_K, with 32 bytes after the head that hold a fifth bit for each group.

#define SLUICE_TYPE 7
#define GGML_TYPE 13
#define BLOCK_WEIGHTS 256
#define BLOCK_BYTES 176
#define ALIGNMENT 2
#define PARTNER 32u
#define LATE_WEIGHTS

#include "k_scales.glsl"

struct Stored { uvec4 head, fifth_bits, bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k);
    return Stored(load_16_bytes(block, K_ALIGNMENT), load_16_bytes(block + 16 + k % 32, K_ALIGNMENT),
                  load_16_bytes(block + 48 + k / 64 % 4 * 32 + k % 32, K_ALIGNMENT));
}

mat4 decode(Stored stored, uint k) {
    uint group = k / 32 % 8;
    uvec4 codes = nibbles(stored.bytes, group % 2) | (stored.fifth_bits >> group & 0x01010101) << 4;
    return k_scaled(stored.head, k, codes);
}

uint magnitudes(Stored stored) { return stored.head.x; }
float weight_limit(vec2 largest) { return 63 * (31 * largest.x + largest.y); }
