// The 16 levels of IQ4_NL and IQ4_XS. Each has a bank of shared memory to itself, so lookups never collide.

#define HAS_TABLES

shared float iq4_levels[TABLE_BYTES / 4];

void load_tables() {
    // -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89 and 113, as bytes.
    const ivec4 LEVELS = ivec4(0xbfad9881, 0xf6eaddcf, 0x26190d01, 0x71594535);
    for (uint i = gl_LocalInvocationIndex; i < 16; i += gl_WorkGroupSize.x)
        iq4_levels[i] = bitfieldExtract(LEVELS[i / 4], int(i % 4 * 8), 8);
    barrier();
}

// The levels that the lower or the upper halves of 16 bytes choose, times the scale.
mat4 iq4_scaled(uvec4 bytes, uint upper, float scale) {
    uvec4 codes = nibbles(bytes, upper);
    precise mat4 run;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uvec4 at = bytes_of(codes[i]);
        run[i] = vec4(iq4_levels[at.x], iq4_levels[at.y], iq4_levels[at.z], iq4_levels[at.w]) * scale;
    }
    return run;
}
