// 32 weights in 18 bytes: an F16 scale, and 16 bytes whose lower halves come first.

struct Stored { uint scale; uvec4 bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = row_at + k / 32 * 18;
    return Stored(load_from(block), load_16_bytes(block + 2, 2));
}

mat4 decode(Stored stored, uint k) {
    return scaled(nibbles(stored.bytes, k / 16 % 2), 8, half_in(stored.scale));
}

uint magnitudes(Stored stored) { return stored.scale; }
float weight_limit(vec2 largest) { return 8 * largest.x; }
