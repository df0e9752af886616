// 4 bits, with a scale for every 32 weights.
//
// A block has an F16 scale, and 16 bytes whose lower halves come first.

#define SLUICE_TYPE 5
#define GGML_TYPE 2
#define BLOCK_WEIGHTS 32
#define BLOCK_BYTES 18
#define ALIGNMENT 2

struct Stored { uint scale; uvec4 bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k);
    return Stored(load_from(block), load_16_bytes(block + 2, 2));
}

mat4 decode(Stored stored, uint k) {
    return scaled(nibbles(stored.bytes, k / 16 % 2), 8, half_in(stored.scale));
}

uint magnitudes(Stored stored) { return stored.scale; }
float weight_limit(vec2 largest) { return 8 * largest.x; }
