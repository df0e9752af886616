// 4 bits, with a scale and an offset for every 32 weights.
//
// A block has those two as F16, and 16 bytes whose lower halves come first.

#define SLUICE_TYPE 12
#define GGML_TYPE 3
#define BLOCK_WEIGHTS 32
#define BLOCK_BYTES 20
#define ALIGNMENT 4

struct Stored { uint factors; uvec4 bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k);
    return Stored(load_4_bytes(block, 4), load_16_bytes(block + 4, 4));
}

mat4 decode(Stored stored, uint k) {
    vec2 factors = halves_in(stored.factors);
    return shifted(nibbles(stored.bytes, k / 16 % 2), factors.x, -factors.y);
}

uint magnitudes(Stored stored) { return stored.factors; }
float weight_limit(vec2 largest) { return 15 * largest.x + largest.y; }
