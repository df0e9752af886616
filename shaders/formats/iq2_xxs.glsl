// About 2 bits: each 8 weights are one of 256 points of a grid, with a scale for every 32.
//
// A block has an F16 factor, and for each group of 32 weights a byte for each point, and a word with four times
// 7 signs and a scale of 4 bits.

#define SLUICE_TYPE 19
#define GGML_TYPE 16
#define BLOCK_WEIGHTS 256
#define BLOCK_BYTES 66
#define ALIGNMENT 2
#define TABLE_BYTES 2048
#define PARTNER 32u
#define LATE_WEIGHTS

const uvec2 PACKED_GRID[] = {
    {0x0880f880, 0x80b0fc00}, {0x88f88003, 0x80b0fc00}, {0xb828220e, 0x80b0fc80}, {0x2c00ef00, 0x80b0fcf0},
    {0x00008b23, 0xa0c00c08}, {0x08822002, 0xa0c00c08}, {0x8022020c, 0xa0c00c0c}, {0x80ebf800, 0xa0c00c0c},
    {0x0033002b, 0xa0c80080}, {0x80b3ab80, 0xa0c80080}, {0x208bc303, 0xa0c800c0}, {0xa2cc300a, 0xa0c800c0},
    {0x2a202230, 0xa0c88000}, {0x2a3e8080, 0xa0c88000}, {0x3e820b20, 0xa0c88080}, {0x3e8b20c2, 0xa0c88080},
    {0xfe2b8a08, 0xa0c88080}, {0x830000c0, 0xa0c8c028}, {0x03300c03, 0xe0080028}, {0x233c03e3, 0xe0080028},
    {0x3b0bc0c3, 0xe0080028}, {0xb8082cae, 0xe008002a}, {0xcc0002e0, 0xe008003a}, {0x002e8800, 0xe00800be},
    {0x2882fa0a, 0xe00800be}, {0xa2202030, 0xe00808b2}, {0x23b03e80, 0xe00808f2}, {0x030e0380, 0xe008a802},
    {0x000cb808, 0xe008a803}, {0x08b00c0b, 0xe008a803}, {0x3c838083, 0xe008a803}, {0xb3283c23, 0xe008a80b},
    {0x88ec003e, 0xe008aa28}, {0x00302200, 0xe008aaac}, {0x800a88cc, 0xe008aabc}, {0xc083802a, 0xe008be80},
    {0x0003ea80, 0xe008bec0}, {0x82280000, 0xe008bec0}, {0xaac00003, 0xe008bec0}, {0x2e0023e8, 0xe008fe00},
    {0x02038000, 0xe008fea8}, {0x23a0388a, 0xe008fee8}, {0x2f3c8220, 0xe0883e28}, {0x3b8a0038, 0xe0883e2c},
    {0x23c3a220, 0xe08c3230}, {0xb020000c, 0xe08c3232}, {0xc0c00c8f, 0xe0ac0202}, {0x0880bbc0, 0xe0ac0282},
    {0xc82f0028, 0xe0ac0282}, {0x8e20b2a3, 0xe0ac02c2}, {0x0e33030e, 0xe0ac8202}, {0x33cc0cc8, 0xe0ac820a},
    {0xbb02bc02, 0xe0ac820a}, {0x80802382, 0xe0ac82af}, {0xe00200bc, 0xe0acc22f}, {0x32f02008, 0xe0accaa3},
    {0x33200ae0, 0xe0ec0a33}, {0xb3ab0200, 0xe0ec2a03}, {0xf82080b0, 0xe0ec2b00}, {0x0808fabe, 0xe0ec2ba0},
    {0x00000320, 0xe0ec2bf8}, {0x28a2e208, 0xe0ecab38}, {0x888f0b00, 0xe0ecfb08}, {0x0e288022, 0xe0ecfb8c},
};

#include "iq2_grid.glsl"

struct Stored { uint factor, points, signs_and_scale; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k), group = block + 2 + k / 32 % 8 * 8;
    return Stored(load_from(block), load_from(group + k / 16 % 2 * 2), load_4_bytes(group + 4, 2));
}

mat4 decode(Stored stored, uint k) {
    uint signs = stored.signs_and_scale >> k / 16 % 2 * 14;
    return iq2_scaled(bytes_of(stored.points).xy, with_parity(uvec2(signs, signs >> 7) & 127), stored.factor,
                      stored.signs_and_scale >> 28);
}

uint magnitudes(Stored stored) { return stored.factor; }
