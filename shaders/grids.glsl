// What IQ2 and IQ3 share. A few weights are a point of a grid, whose coordinates are positive levels. Each weight
// has a sign, and a scale of 4 bits stands for an odd number that multiplies the block's F16 factor.
//
// In shared memory a level is a byte: bits 5 to 12 of the F16 value that is 2^-16 of it. So masks make F16
// values of two levels and their signs at once, and none is subnormal.

#define HAS_TABLES

// These weights are multiples of 2^-27, and small ones are usual.
#ifdef ROUNDS_WEIGHTS
#define WEIGHT_GAIN 8
#else
#define WEIGHT_GAIN 1
#endif

// Of 8 signs, some formats store 7. The last makes the number of negative weights even.
uvec2 with_parity(uvec2 signs) { return signs | uvec2(bitCount(signs)) << 7; }

// 16 levels, each half with its 8 signs in a number below 2^14, times `unit` and the scales.
mat4 grid_scaled(uvec4 levels, uvec2 signs, float unit, uint factor, uint scale) {
    float product = half_in(factor) * (float(2 * scale + 1) * (unit * 65536 * WEIGHT_GAIN));
    // Signs that are two apart come to be 16 bits apart, as their levels are.
    signs |= signs << 14;
    precise mat4 run;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint first = i % 2 * 4;
        uint even = levels[i] << 5 & 0x1fe01fe0 | signs[i / 2] << 15 - first & 0x80008000;
        uint odd = levels[i] >> 3 & 0x1fe01fe0 | signs[i / 2] << 14 - first & 0x80008000;
        run[i] = vec4(unpackHalf2x16(even), unpackHalf2x16(odd)).xzyw * product;
    }
    return run;
}
