// Fits a token's values into the range of F16, with a power of two that its sums are divided by.
//
// The largest value goes to between 2^14 and 2^15. One that is then below 2^-14 is "tiny": F16 has it to
// within 2^-25, but not to within a share of itself. BF16 has the range of F32, and needs none of this.

#ifdef BFLOAT16
const bool SCALES = false;
#else
const bool SCALES = true;
#endif

struct Scaling {
    // The biased F32 exponent that is scaled to 2^14.
    uint exponent;
    uint tiny_count;
};

const uint LIMITS = 256;

layout(binding = 4) buffer Scalings {
    // The bits of a float that no weight of a tile exceeds. Tiles share them, which can only raise one.
    uint weight_limits[LIMITS];
    Scaling scalings[];
};

uint my_limit() { return (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x) % LIMITS; }

const uint UNSCALED = 127 + 14;

// The least exponent keeps the scale and its inverse normal, even divided by a `WEIGHT_GAIN`.
uint exponent_for(uint largest_bits) { return max(largest_bits >> 23, 18); }

float scale_of(uint exponent) { return uintBitsToFloat(127 + UNSCALED - exponent << 23); }
float inverse_scale_of(uint exponent) { return uintBitsToFloat(127 - UNSCALED + exponent << 23); }

// The bits of the least value that is not tiny. It may be a subnormal F32.
uint least_normal_bits(uint exponent) { return exponent > 28 ? exponent - 28 << 23 : 1u << exponent - 6; }
