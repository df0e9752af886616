// 32 weights in 17 bytes: an exponent, and 16 bytes of 4-bit floats whose lower halves come first.

#define LATE_WEIGHTS

struct Stored { uint exponent; uvec4 bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = row_at + k / 32 * 17;
    return Stored(load_from(block), load_16_bytes(block + 1, 1));
}

mat4 decode(Stored stored, uint k) {
    uvec4 bits = stored.bytes >> k / 16 % 2 * 4;
    // As the upper byte of an F16, each of these is its 4-bit float times 2^-14.
    uvec4 tops = (bits & 0x07070707) << 1 | (bits & 0x08080808) << 4;
    // 2^14 times the scale may be too large for F32, and the scale subnormal, so it comes in two factors.
    uint exponent = stored.exponent & 255;
    float first = uintBitsToFloat(140 + min(exponent, 2) << 23), second = uintBitsToFloat(max(exponent, 2) - 1 << 23);
    precise mat4 run;
    [[unroll]] for (uint i = 0; i < 4; i++)
        run[i] = vec4(halves_in(tops[i] << 8 & 0xff00ff00), halves_in(tops[i] & 0xff00ff00)).xzyw * first * second;
    return run;
}

// Half of the scale, from 2^-24 to 2^15, and infinity outside that.
uint magnitudes(Stored stored) {
    // A block of zeros may have any exponent.
    if (((stored.bytes.x | stored.bytes.y | stored.bytes.z | stored.bytes.w) & 0x77777777) == 0) return 0;
    uint exponent = stored.exponent & 255;
    return exponent < 104 ? 0x7c00 : clamp(exponent, 114, 144) - 113 << 10;
}

float weight_limit(vec2 largest) { return 12 * largest.x; }
