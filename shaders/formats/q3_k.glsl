// 3 bits, with a scale for every 16 weights.
//
// A block has 32 bytes of third bits and 64 of the lower two, 8 bytes of the scales' lower four bits and 4 of
// their upper two, and an F16 factor. Weights that are 32 apart share their bytes.

#define SLUICE_TYPE 11
#define GGML_TYPE 11
#define BLOCK_WEIGHTS 256
#define BLOCK_BYTES 110
#define ALIGNMENT 2
#define PARTNER 64u
#define LATE_WEIGHTS

struct Stored { uvec4 third_bits, lower; uint scale_lower, scale_upper, factor; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k);
    return Stored(load_16_bytes(block + k % 32, 2), load_16_bytes(block + 32 + k / 128 % 2 * 32 + k % 32, 2),
                  load_from(block + 96 + k / 16 % 8), load_from(block + 104 + k / 16 % 4), load_from(block + 108));
}

mat4 decode(Stored stored, uint k) {
    uvec4 codes = stored.lower >> k / 32 % 4 * 2 & 0x03030303 | (stored.third_bits >> k / 32 % 8 & 0x01010101) << 2;
    uint scale = stored.scale_lower >> k / 128 % 2 * 4 & 15 | (stored.scale_upper >> k / 64 % 4 * 2 & 3) << 4;
    return scaled(codes, 4, half_in(stored.factor) * (float(scale) - 32));
}

uint magnitudes(Stored stored) { return stored.factor; }
float weight_limit(vec2 largest) { return 32 * 4 * largest.x; }
