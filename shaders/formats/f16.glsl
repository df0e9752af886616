// IEEE half precision.

#include "halves.glsl"

vec2 widen(uint pair) { return halves_in(pair); }

float weight_limit(vec2 largest) { return max(largest.x, largest.y); }
