// The floats of 4 bits in MXFP4 and NVFP4: a sign, two bits of exponent and one of mantissa.

// Those in the lower halves of four bytes, times 2^-14, which is what their bits mean in an F16.
vec4 four_e2m1(uint bytes) {
    uint tops = (bytes & 0x07070707) << 1 | (bytes & 0x08080808) << 4;
    return vec4(halves_in(tops << 8 & 0xff00ff00), halves_in(tops & 0xff00ff00)).xzyw;
}
