// 32 weights in 17 bytes: an exponent, and 16 bytes of 4-bit floats whose lower halves come first.

struct Stored { uint exponent; uvec4 bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = row_at + k / 32 * 17;
    return Stored(load_from(block), load_16_bytes(block + 1, 1));
}

mat4 decode(Stored stored, uint k) {
    const uint ONES = 0x01010101;
    uvec4 bits = nibbles(stored.bytes, k / 16 % 2), is_large = bits >> 2 & ONES;
    // Doubled, the sizes 0 to 7 stand for 0, 1, 2, 3, 4, 6, 8 and 12.
    uvec4 sizes = (bits & 7 * ONES) + (bits & is_large * 3) + (bits & bits >> 1 & is_large) * 2;
    uvec4 codes = 16 * ONES + sizes - (sizes & (bits >> 3 & ONES) * 15) * 2;
    uint exponent = stored.exponent & 255;
    // The scale may be too large for `scaled`. The two least are subnormal, so that takes a part of them.
    float half_scale = uintBitsToFloat(max(exponent, 2) - 1 << 23);
    return scaled(codes, 16, uintBitsToFloat(125 + min(exponent, 2) << 23)) * half_scale;
}

// Half of the scale, from 2^-24 to 2^15, and infinity outside that.
uint magnitudes(Stored stored) {
    // A block of zeros may have any exponent.
    if (((stored.bytes.x | stored.bytes.y | stored.bytes.z | stored.bytes.w) & 0x77777777) == 0) return 0;
    uint exponent = stored.exponent & 255;
    return exponent < 104 ? 0x7c00 : clamp(exponent, 114, 144) - 113 << 10;
}

float weight_limit(vec2 largest) { return 12 * largest.x; }
