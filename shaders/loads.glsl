// What the formats are written with. None of these reads a word that has none of its bytes.

// `alignment` is a constant that divides `at`: 1, 2 or 16.
uvec4 load_16_bytes(uint at, uint alignment) {
    if (alignment == 16) return w_vectors[at / 16];
    uint first = at / 4, shift = at % 4 * 8;
    uvec4 low = uvec4(w_words[first], w_words[first + 1], w_words[first + 2], w_words[first + 3]);
    uvec4 high = uvec4(low.yzw, w_words[(at + 15) / 4]);
    if (alignment == 2) return mix(low, low >> 16 | high << 16, bvec4(shift != 0));
    return low >> shift | high << 1 << (31 - shift);
}

// The byte at `at` and, in the bits above it, the rest of its word.
uint load_from(uint at) { return w_words[at / 4] >> at % 4 * 8; }

float half_in(uint bits) { return unpackHalf2x16(bits).x; }

// code * scale - shift, for 16 codes of a byte each. The scale must be below 2^104.
mat4 shifted(uvec4 codes, float scale, float shift) {
    mat4 run;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        vec4 values = vec4(uvec4(codes[i]) >> uvec4(0, 8, 16, 24) & 255);
        // Read as an F16, a byte is that many times 2^-24. That is faster than converting an integer.
        uvec2 pairs = uvec2(codes[i], codes[i] >> 8) & 0x00ff00ff;
        if (SUBNORMAL_HALVES) values = vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y)).xzyw;
        // Precise, or a compiler turns the one operation into two.
        precise vec4 weights = fma(values, vec4(SUBNORMAL_HALVES ? scale * 16777216 : scale), vec4(-shift));
        run[i] = weights;
    }
    return run;
}

// (code - zero) * scale, likewise. The zero is a power of two, so that this is exact.
mat4 scaled(uvec4 codes, float zero, float scale) { return shifted(codes, scale, zero * scale); }

// The lower or the upper four bits of 16 bytes.
uvec4 nibbles(uvec4 bytes, uint upper) { return bytes >> upper * 4 & 0x0f0f0f0f; }

// `shifted` of those. The upper ones stay where they are, and the scale makes up for it.
mat4 shifted_nibbles(uvec4 bytes, uint upper, float scale, float shift) {
    return shifted(bytes & 0x0f0f0f0fu << upper * 4, scale * (upper == 0 ? 1 : 0.0625), shift);
}
