// The upper half of an F32.

#include "halves.glsl"

vec2 widen(uint pair) { return uintBitsToFloat(uvec2(pair << 16, pair & 0xffff0000u)); }
