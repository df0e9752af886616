// 2 bits, with a scale and a shift for every 16 weights.
//
// A block has a byte for each run with its scale in the lower half and its shift in the upper, 64 bytes of codes,
// and an F16 factor for the scales and one for the shifts. In each half of the block, weights that are 32 apart
// share a byte.

#define SLUICE_TYPE 10
#define GGML_TYPE 10
#define BLOCK_WEIGHTS 256
#define BLOCK_BYTES 84
#define ALIGNMENT 4
#define PARTNER 32u

struct Stored { uvec4 bytes; uint scales, factors; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k);
    return Stored(load_16_bytes(block + 16 + k / 128 % 2 * 32 + k % 32, 4), load_4_bytes(block + k / 64 % 4 * 4, 4),
                  load_4_bytes(block + 80, 4));
}

mat4 decode(Stored stored, uint k) {
    uint scales = stored.scales >> k / 16 % 4 * 8;
    vec2 factors = halves_in(stored.factors) * byte_unit() * two_bytes(scales & 15 | scales << 12 & 0xf0000);
    return shifted(stored.bytes >> k / 32 % 4 * 2 & 0x03030303, factors.x, factors.y);
}

uint magnitudes(Stored stored) { return stored.factors; }
float weight_limit(vec2 largest) { return 15 * (3 * largest.x + largest.y); }
