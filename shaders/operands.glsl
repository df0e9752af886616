// y[token][row] = sum over k of w[row][k] * x[token][k]: what every kernel shares.
//
// A format is a file in formats/ that gives a run of 16 weights in two steps, so that a kernel can
// work while the loads are on their way:
//
//     Stored fetch(uint row_at, uint k)   loads the run from column k of the row at that byte
//     mat4 decode(Stored stored, uint k)  gives its weights, and uses only k % 256
//
// A quantised one also bounds its weights, for the kernels that round them to F16:
//
//     uint magnitudes(Stored stored)    two F16 values that are cheap to get, such as the scales
//     float weight_limit(vec2 largest)  no weight exceeds this, given the largest of each, without sign
//
// Weights must be multiples of 2^-24, which F16 holds however small they are, or have no finite limit.
// Finer ones define `WEIGHT_GAIN`: a power of two up to 8 that they and their limit are multiplied by, which must be
// 1 unless the kernel has defined `ROUNDS_WEIGHTS`.
//
// It may define `PARTNER`, a power of two: the distance between two runs of a block that share their
// loads. That pays from 32 on; closer runs spread a subgroup's loads of x over more cache lines.
// It may define `LATE_WEIGHTS`, for another order of loads in packed.comp. Only timing tells which is faster.
// One with code tables defines `HAS_TABLES` and `void load_tables()`, which copies them to shared memory.
// Every invocation of a kernel calls that before anything else.

layout(local_size_x_id = 0) in;
// Whether rows have whole runs, and x and the weights allow loads of 16 bytes.
layout(constant_id = 1) const bool ALIGNED = false;
// Whether `routes` says which weights and tokens each workgroup takes. If ROUTED, a tile lists its tokens.
// If SORTED, it has lines of y that follow each other, as sort.comp lays them out, or none at all.
layout(constant_id = 2) const uint ROUTING = 0;
const bool ROUTED = ROUTING == 1, SORTED = ROUTING == 2;
// The part of y that one workgroup computes.
layout(constant_id = 3) const uint TILE_ROWS = 64;
layout(constant_id = 4) const uint TILE_TOKENS = 64;
// Whether unpackHalf2x16 is known to keep subnormal values, which Vulkan lets it flush.
layout(constant_id = 5) const bool SUBNORMAL_HALVES = false;
// Whether that is also the fastest way to convert a byte.
layout(constant_id = 6) const bool BYTES_AS_HALVES = false;

layout(binding = 0) readonly buffer WeightWords { uint w_words[]; };
layout(binding = 0) readonly buffer WeightPairs { uvec2 w_pairs[]; };
layout(binding = 0) readonly buffer WeightVectors { uvec4 w_vectors[]; };
layout(binding = 1) readonly buffer InputFloats { float x_floats[]; };
layout(binding = 1) readonly buffer InputVectors { vec4 x_vectors[]; };
layout(binding = 2) writeonly buffer Output { float y[]; };
// Tiles of three words, as in `Tile`. Then for each of their tokens its line in x, and if ROUTED in y.
layout(binding = 3) readonly buffer Routes { uint routes[]; };

// The weights are counted in bytes, and the rest in elements.
layout(push_constant) uniform Shape {
    uint rows, columns, tokens;
    uint w_start, row_bytes;
    uint x_start, y_start, y_stride;
    uint routes_start;
    // If SORTED: where `routes` has each line's token, and whether x is in the order of those.
    uint lines_start, gathers;
#ifdef MORE_SHAPE
    MORE_SHAPE
#endif
};

const uint RUN = 16;

#include "loads.glsl"
#include "format.glsl"
#ifndef PARTNER
#define PARTNER 0u
#endif
#ifndef WEIGHT_GAIN
#define WEIGHT_GAIN 1
#endif
#ifndef HAS_TABLES
void load_tables() {}
#endif

struct Tile { uint w_start, first_token, tokens; };

// Workgroups that run together share rows. With many experts it is x that they can share.
uint token_tile() { return SORTED ? gl_WorkGroupID.y : gl_WorkGroupID.x; }
uint row_tile() { return SORTED ? gl_WorkGroupID.x : gl_WorkGroupID.y; }

Tile my_tile() {
    uint at = routes_start + token_tile() * 3, first = token_tile() * TILE_TOKENS;
    if (SORTED) return Tile(w_start + routes[at], routes[at + 1], routes[at + 2]);
    if (ROUTED) return Tile(routes[at], routes[at + 1], routes[at + 2]);
    return Tile(w_start, first, min(TILE_TOKENS, tokens - first));
}

bool is_empty(Tile tile) { return SORTED && tile.tokens == 0; }

// Rows and tokens beyond the edge repeat the last one, so that loops need no test for them.
uint row_at(Tile tile, uint row) {
    return tile.w_start + min(row_tile() * TILE_ROWS + row, rows - 1) * row_bytes;
}

uint line_of_x(Tile tile, uint token) {
    token = min(token, tile.tokens - 1);
    return ROUTED ? routes[tile.first_token + 2 * token] : tile.first_token + token;
}

uint line_at(uint line) { return x_start + (SORTED && gathers != 0 ? routes[lines_start + line] : line) * columns; }

uint token_at(Tile tile, uint token) { return line_at(line_of_x(tile, token)); }

// Four inputs from column k on, whose run begins inside the row.
vec4 load_inputs(uint at, uint k) {
    if (ALIGNED) return x_vectors[at / 4 + k / 4];
    vec4 values = vec4(0);
    [[unroll]] for (uint i = 0; i < 4; i++)
        if (k + i < columns) values[i] = x_floats[at + k + i];
    return values;
}

bool is_in_y(Tile tile, uint token, uint row) {
    return token < tile.tokens && row_tile() * TILE_ROWS + row < rows;
}

uint output_at(Tile tile, uint token, uint row) {
    uint line = ROUTED ? routes[tile.first_token + 2 * token + 1] : tile.first_token + token;
    return y_start + line * y_stride + row_tile() * TILE_ROWS + row;
}

void store_output(Tile tile, uint token, uint row, float value) {
    if (is_in_y(tile, token, row)) y[output_at(tile, token, row)] = value;
}
