// The head of a Q4_K or Q5_K block: an F16 factor for the scales, one for the shifts, and then a
// scale and a shift of 6 bits for each group of 32 weights.

#define K_ALIGNMENT (ALIGNED ? 16 : 2)

// Partners lie in neighbouring groups, so those are unpacked together: two scales, then two shifts.
mat4 k_scaled(uvec4 head, uint k, uvec4 codes) {
    uvec3 halves = head.yzw >> (k & 64) / 4;
    uint early = halves.x & 0xffff | halves.y << 16;
    // The last four groups have their top bits above those of the first four.
    uint late = halves.z & 0x0f0f | halves.z << 12 & 0x0f0f0000 | early >> 2 & 0x30303030;
    uint pair = mix(early, late, (k & 128) != 0) >> (k & 32) / 4 & 0x003f003f;
    vec2 factors = halves_in(head.x) * byte_unit() * two_bytes(pair);
    return shifted(codes, factors.x, factors.y);
}
