// IEEE half precision.

#include "halves.glsl"

vec2 widen(uint pair) { return unpackHalf2x16(pair); }
