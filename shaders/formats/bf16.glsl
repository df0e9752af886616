// Bfloat16, the upper half of an F32.

#define SLUICE_TYPE 3
#define GGML_TYPE 30
#define BLOCK_WEIGHTS 1
#define BLOCK_BYTES 2
#define ALIGNMENT 2

#include "halves.glsl"

vec2 widen(uint pair) { return uintBitsToFloat(uvec2(pair << 16, pair & 0xffff0000u)); }
