// The head of a Q4_K or Q5_K block: an F16 factor for the scales, one for the shifts, and then a
// scale and a shift of 6 bits for each group of 32 weights.

#define K_ALIGNMENT (ALIGNED ? 16 : 2)

// The scale and the shift. Two neighbouring groups share most of the work.
vec2 k_factors(uvec4 head, uint group) {
    // The last four groups have their top bits above those of the first four.
    uvec2 low = mix(head.yz, uvec2(head.w, head.w >> 4), bvec2(group >= 4));
    uvec2 four = low & 0x0f0f0f0f | head.yz >> group / 4 * 2 & 0x30303030;
    return unpackHalf2x16(head.x) * vec2(four >> (group & 2) * 8 >> (group & 1) * 8 & 255);
}
