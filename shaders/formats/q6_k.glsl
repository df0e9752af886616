// 256 weights in 210 bytes: 128 of their lower four bits, 64 of their upper two, a signed scale for
// each run, and an F16 factor. In each half of the block, weights that are 64 apart share a lower
// byte, and those that are 32 apart an upper one.

#define PARTNER 64u
#define LATE_WEIGHTS

struct Stored { uvec4 lower, upper; uint scale, factor; };

Stored fetch(uint row_at, uint k) {
    uint block = row_at + k / 256 * 210, second_half = k / 128 % 2;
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
