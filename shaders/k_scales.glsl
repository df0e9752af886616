// The head of a Q4_K or Q5_K block: an F16 factor for the scales, one for the shifts, and then a
// scale and a shift of 6 bits for each group of 32 weights.

#define K_ALIGNMENT (ALIGNED ? 16 : 2)

mat4 k_scaled(uvec4 head, uint group, uvec4 codes) {
    uvec3 bytes = head.yzw >> group % 4 * 8;
    // The last four groups have their top bits above those of the first four.
    uvec2 pair = group < 4 ? bytes.xy & 63 : uvec2(bytes.z, bytes.z >> 4) & 15 | bytes.xy >> 2 & 48;
    vec2 factors = unpackHalf2x16(head.x) * vec2(pair);
    return scaled(codes, 0, factors.x, factors.y);
}
