// 6 bits, with a scale for every 16 weights.
//
// A block has 128 bytes of the lower four bits, 64 of the upper two, a signed scale for
// each run, and an F16 factor. In each half of the block, weights that are 64 apart share a lower
// byte, and those that are 32 apart an upper one.

#define SLUICE_TYPE 8
#define GGML_TYPE 14
#define BLOCK_WEIGHTS 256
#define BLOCK_BYTES 210
#define ALIGNMENT 2
#define PARTNER 64u
#define LATE_WEIGHTS

struct Stored { uvec4 lower, upper; uint scale, factor; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k), second_half = k / 128 % 2;
    return Stored(load_16_bytes(block + second_half * 64 + k % 64, 2),
                  load_16_bytes(block + 128 + second_half * 32 + k % 32, 2),
                  load_from(block + 192 + k / 16 % 16), load_from(block + 208));
}

mat4 decode(Stored stored, uint k) {
    uvec4 codes = nibbles(stored.lower, k / 64 % 2) | (stored.upper >> k / 32 % 4 * 2 & 0x03030303) << 4;
    return scaled(codes, 32, half_in(stored.factor) * float(bitfieldExtract(int(stored.scale), 0, 8)));
}

uint magnitudes(Stored stored) { return stored.factor; }
float weight_limit(vec2 largest) { return 128 * 32 * largest.x; }
