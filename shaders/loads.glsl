// What the formats are written with. None of these reads a word that has none of its bytes.

// The first byte of the block that holds column k. It is a macro because the format's sizes come later.
#define BLOCK_AT(row_at, k) ((row_at) + (k) / BLOCK_WEIGHTS * BLOCK_BYTES)

// `alignment` is a constant that divides `at`: 2 or 4.
uint load_4_bytes(uint at, uint alignment) {
    if (alignment == 4) return w_words[at / 4];
    // With no shift, these are the same word.
    uint shift = at % 4 * 8;
    return w_words[at / 4] >> shift | w_words[(at + 2) / 4] << shift;
}

// Here it is 4 or 8.
uvec2 load_8_bytes(uint at, uint alignment) {
    return alignment == 8 ? w_pairs[at / 8] : uvec2(w_words[at / 4], w_words[at / 4 + 1]);
}

// Here it is any power of two up to 16.
uvec4 load_16_bytes(uint at, uint alignment) {
    if (alignment == 16) return w_vectors[at / 16];
    if (alignment >= 4) return uvec4(load_8_bytes(at, alignment), load_8_bytes(at + 8, alignment));
    uint first = at / 4, shift = at % 4 * 8;
    uvec4 low = uvec4(w_words[first], w_words[first + 1], w_words[first + 2], w_words[first + 3]);
    uvec4 high = uvec4(low.yzw, w_words[(at + 15) / 4]);
    if (alignment == 2) return mix(low, low >> 16 | high << 16, bvec4(shift != 0));
    return low >> shift | high << 1 << (31 - shift);
}

// The byte at `at` and, in the bits above it, the rest of its word.
uint load_from(uint at) { return w_words[at / 4] >> at % 4 * 8; }

// Two F16 values. Subnormal ones are usual as scales, so where a device might flush them they are
// converted as integers.
vec2 halves_in(uint pair) {
    if (SUBNORMAL_HALVES) return unpackHalf2x16(pair);
    uvec2 bits = uvec2(pair, pair >> 16), magnitudes = bits & 0x7fff;
    vec2 subnormal = uintBitsToFloat(floatBitsToUint(vec2(magnitudes) * (1.0 / 16777216)) | bits >> 15 << 31);
    return mix(unpackHalf2x16(pair), subnormal, lessThan(magnitudes, uvec2(0x400)));
}

float half_in(uint bits) { return halves_in(bits).x; }

// Two bytes that are 16 bits apart, in units of `byte_unit()`. Read as an F16, a byte is that many
// times 2^-24, and that is faster than converting an integer.
vec2 two_bytes(uint pair) { return BYTES_AS_HALVES ? unpackHalf2x16(pair) : vec2(pair & 255, pair >> 16); }

float byte_unit() { return BYTES_AS_HALVES ? 16777216 : 1; }

vec4 bytes_times_plus(uint word, float factor, float offset) {
    uvec2 pairs = uvec2(word, word >> 8) & 0x00ff00ff;
    // Precise, or a compiler may turn the one operation into two.
    precise vec4 values = fma(vec4(two_bytes(pairs.x), two_bytes(pairs.y)).xzyw, vec4(factor), vec4(offset));
    return values;
}

// code * scale - shift, for 16 codes of a byte each. The scale must be below 2^104.
mat4 shifted(uvec4 codes, float scale, float shift) {
    mat4 run;
    [[unroll]] for (uint i = 0; i < 4; i++) run[i] = bytes_times_plus(codes[i], scale * byte_unit(), -shift);
    return run;
}

// (code - zero) * scale, likewise. The zero is a power of two, so that this is exact.
mat4 scaled(uvec4 codes, float zero, float scale) { return shifted(codes, scale, zero * scale); }

// The lower or the upper four bits of 16 bytes.
uvec4 nibbles(uvec4 bytes, uint upper) { return bytes >> upper * 4 & 0x0f0f0f0f; }

uvec4 bytes_of(uint word) { return uvec4(word) >> uvec4(0, 8, 16, 24) & 255; }

// Each of the lower 16 bits as bit 4 of a byte. The product has four copies of a nibble, 7 bits apart.
uvec4 as_fifth_bits(uint bits) { return (uvec4(bits << 4, bits, bits >> 4, bits >> 8) & 0xf0) * 0x204081 & 0x10101010; }
