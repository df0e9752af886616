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
    float half_scale = uintBitsToFloat(exponent < 2 ? 0x200000u << exponent : (exponent - 1) << 23);
    // The scale may be too large for `scaled`.
    return scaled(codes, 16, 1) * half_scale;
}
