// 5 bits, with a scale for every 32 weights.
//
// A block has an F16 scale, 32 fifth bits, and 16 bytes whose lower halves come first.

#define SLUICE_TYPE 13
#define GGML_TYPE 6
#define BLOCK_WEIGHTS 32
#define BLOCK_BYTES 22
#define ALIGNMENT 2
#define LATE_WEIGHTS

struct Stored { uint scale, fifth_bits; uvec4 bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k);
    return Stored(load_from(block), load_from(block + 2 + k / 16 % 2 * 2), load_16_bytes(block + 6, 2));
}

mat4 decode(Stored stored, uint k) {
    uvec4 codes = nibbles(stored.bytes, k / 16 % 2) | as_fifth_bits(stored.fifth_bits);
    return scaled(codes, 16, half_in(stored.scale));
}

uint magnitudes(Stored stored) { return stored.scale; }
float weight_limit(vec2 largest) { return 16 * largest.x; }
