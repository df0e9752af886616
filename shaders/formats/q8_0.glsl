// 32 weights in 34 bytes: an F16 scale, and a signed byte each.

struct Stored { uint scale; uvec4 bytes; };

Stored fetch(uint row_at, uint k) {
    uint block = row_at + k / 32 * 34;
    return Stored(load_from(block), load_16_bytes(block + 2 + k % 32, 2));
}

mat4 decode(Stored stored, uint k) {
    return scaled(stored.bytes ^ 0x80808080, 128, half_in(stored.scale));
}

uint magnitudes(Stored stored) { return stored.scale; }
float weight_limit(vec2 largest) { return 128 * largest.x; }
