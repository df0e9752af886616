// IEEE half precision.

#define SLUICE_TYPE 2
#define GGML_TYPE 1
#define BLOCK_WEIGHTS 1
#define BLOCK_BYTES 2
#define ALIGNMENT 2

#include "halves.glsl"

vec2 widen(uint pair) { return halves_in(pair); }

float weight_limit(vec2 largest) { return max(largest.x, largest.y); }
