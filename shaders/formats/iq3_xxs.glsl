// About 3 bits: each 4 weights are one of 256 points of a grid, with a scale for every 32.
//
// A block has an F16 factor, a byte for each point, and for each group of 32 weights a word with four times
// 7 signs and a scale of 4 bits.

#define SLUICE_TYPE 17
#define GGML_TYPE 18
#define BLOCK_WEIGHTS 256
#define BLOCK_BYTES 98
#define ALIGNMENT 2
#define TABLE_BYTES 1024
#define PARTNER 32u
#define LATE_WEIGHTS

const uint TOP_LEVEL = 62;
const uint PACKED_GRID[] = {
    0x20307000, 0x20307042, 0x20403054, 0x20405131, 0x20500133, 0x20502177, 0x20504210, 0x20507242,
    0x20700311, 0x20700432, 0x20701763, 0x20704755, 0x30010011, 0x30011003, 0x30011120, 0x30012112,
    0x30012231, 0x30015205, 0x30016350, 0x30017322, 0x30110401, 0x30110524, 0x30112700, 0x30123010,
    0x30124042, 0x30124064, 0x30220111, 0x30220230, 0x30221202, 0x30222351, 0x30225323, 0x30227327,
    0x30321511, 0x30323537, 0x30423705, 0x30434071, 0x30437027, 0x30530100, 0x30530162, 0x30532225,
    0x30535750, 0x30641143, 0x30643367, 0x30646434, 0x30743537, 0x30746703, 0x40040745, 0x40051071,
    0x40053057, 0x40053372, 0x40055532, 0x40065375, 0x40167644, 0x40272100, 0x40273174, 0x40274106,
    0x40276403, 0x40276661, 0x41300071, 0x41304053, 0x41400140, 0x41405112, 0x41406241, 0x41502253,
    0x41504330, 0x41507302, 0x41700354, 0x41701407, 0x41701520, 0x41713000, 0x51011022, 0x51014111,
    0x51017200, 0x51110202, 0x51120061, 0x51122063, 0x51125150, 0x51221142, 0x51223221, 0x51227320,
    0x51320722, 0x51335030, 0x51431002, 0x51432230, 0x51432371, 0x51437426, 0x51530626, 0x51543011,
    0x51645005, 0x51742540, 0x51754220, 0x61052244, 0x61054446, 0x61054761, 0x61066045, 0x61172212,
    0x61176410, 0x62201070, 0x62206042, 0x62303101, 0x62303163, 0x62404240, 0x62500252, 0x62505226,
    0x62603331, 0x62700432, 0x62712011, 0x72010033, 0x72010055, 0x72010170, 0x72011102, 0x72013221,
    0x72015320, 0x72112663, 0x72114607, 0x72211720, 0x72224050, 0x72225022, 0x72320101, 0x72321157,
    0x72323230, 0x72326202, 0x72422317, 0x72424410, 0x72520505, 0x72530021, 0x72532140, 0x72633104,
};

#include "iq3_grid.glsl"

struct Stored { uint factor, points, signs_and_scale; };

Stored fetch(uint row_at, uint k) {
    uint block = BLOCK_AT(row_at, k);
    return Stored(load_from(block), load_4_bytes(block + 2 + k / 16 % 16 * 4, 2),
                  load_4_bytes(block + 66 + k / 32 % 8 * 4, 2));
}

mat4 decode(Stored stored, uint k) {
    uint signs = stored.signs_and_scale >> k / 16 % 2 * 14;
    return iq3_scaled(bytes_of(stored.points), with_parity(uvec2(signs, signs >> 7) & 127), stored.factor,
                      stored.signs_and_scale >> 28);
}

uint magnitudes(Stored stored) { return stored.factor; }
