// 8 bits, with a scale for every 32 weights.
//
// A block has an F16 scale, and a signed byte each.

#define SLUICE_TYPE 4
#define GGML_TYPE 8
#define BLOCK_WEIGHTS 32
#define BLOCK_BYTES 34
#define ALIGNMENT 2

struct Stored { uint scale; uvec4 bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k);
    return Stored(load_from(block), load_16_bytes(block + 2 + k % 32, 2));
}

mat4 decode(Stored stored, uint k) {
    return scaled(stored.bytes ^ 0x80808080, 128, half_in(stored.scale));
}

uint magnitudes(Stored stored) { return stored.scale; }
float weight_limit(vec2 largest) { return 128 * largest.x; }
