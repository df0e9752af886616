// Loads for the formats of 16 bits a weight. Cooperative matrices take them as they are.

#define STORED_AS_HALVES

struct Stored { uvec4 halves[2]; };

Stored fetch(uint row_at, uint k) {
    uint at = row_at + k * 2;
    if (ALIGNED) return Stored(uvec4[](load_16_bytes(at, 16), load_16_bytes(at + 16, 16)));
    Stored stored = Stored(uvec4[](uvec4(0), uvec4(0)));
    [[unroll]] for (uint i = 0; i < RUN; i++)
        if (k + i < columns) stored.halves[i / 8][i % 8 / 2] |= (load_from(at + i * 2) & 0xffff) << i % 2 * 16;
    return stored;
}

vec2 widen(uint pair);

mat4 decode(Stored stored, uint k) {
    mat4 run;
    [[unroll]] for (uint i = 0; i < 4; i++)
        run[i] = vec4(widen(stored.halves[i / 2][i % 2 * 2]), widen(stored.halves[i / 2][i % 2 * 2 + 1]));
    return run;
}
