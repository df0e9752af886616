// 5 bits, with a scale and an offset for every 32 weights.
//
// A block has those two as F16, 32 fifth bits, and 16 bytes whose lower halves come first.

#define SLUICE_TYPE 14
#define GGML_TYPE 7
#define BLOCK_WEIGHTS 32
#define BLOCK_BYTES 24
#define ALIGNMENT 4

struct Stored { uvec2 head; uvec4 bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k), alignment = ALIGNED ? 8 : 4;
    return Stored(load_8_bytes(block, alignment), load_16_bytes(block + 8, alignment));
}

mat4 decode(Stored stored, uint k) {
    uvec4 codes = nibbles(stored.bytes, k / 16 % 2) | as_fifth_bits(stored.head.y >> (k & 16));
    vec2 factors = halves_in(stored.head.x);
    return shifted(codes, factors.x, -factors.y);
}

uint magnitudes(Stored stored) { return stored.head.x; }
float weight_limit(vec2 largest) { return 31 * largest.x + largest.y; }
