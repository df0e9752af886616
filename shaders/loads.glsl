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

// A word's bytes, less `zero`. Each goes into the mantissa of an F16 1024, which is faster than
// converting integers.
vec4 bytes_less(uint word, float zero) {
    uvec2 pairs = uvec2(word, word >> 8) & 0x00ff00ff | 0x64006400;
    precise vec4 values = vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y)).xzyw - (1024 + zero);
    return values;
}

// (code - zero) * scale - shift, for 16 codes of a byte each.
mat4 scaled(uvec4 codes, float zero, float scale, float shift) {
    mat4 run;
    [[unroll]] for (uint i = 0; i < 4; i++) run[i] = fma(bytes_less(codes[i], zero), vec4(scale), vec4(-shift));
    return run;
}

// The lower or the upper four bits of 16 bytes.
uvec4 nibbles(uvec4 bytes, uint upper) { return bytes >> upper * 4 & 0x0f0f0f0f; }
