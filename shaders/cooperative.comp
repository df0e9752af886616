#version 460
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

// The matmul on cooperative matrices: x and decoded weights are rounded to 16 bits, and sums are F32.

#ifdef BFLOAT16
#extension GL_EXT_bfloat16 : require
#define ELEMENT bfloat16_t
#else
#define ELEMENT float16_t
#endif

#include "operands.glsl"

// One cooperative multiply takes M tokens by K columns, and K columns by N rows.
layout(constant_id = 6) const uint M = 16;
layout(constant_id = 7) const uint N = 16;
layout(constant_id = 8) const uint K = 16;
// How the workgroup's subgroups share the tile.
layout(constant_id = 9) const uint ROW_GROUPS = 4;
layout(constant_id = 10) const uint TOKEN_GROUPS = 2;

// The columns that pass through shared memory in one step, and whether rows have whole steps.
layout(constant_id = 11) const uint DEPTH = 32;
layout(constant_id = 12) const bool WHOLE_STEPS = false;
// Lavapipe abandons a subgroup that meets more barriers than another, even its own subgroup barriers.
layout(constant_id = 13) const bool EQUAL_BARRIERS = false;

const uint ROW_BLOCKS = TILE_ROWS / ROW_GROUPS / N;
const uint TOKEN_BLOCKS = TILE_TOKENS / TOKEN_GROUPS / M;
// An invocation moves runs of the weights, and eights of x.
const uint RUNS = DEPTH / RUN, EIGHTS = DEPTH / 8;
const uint W_LINES = gl_WorkGroupSize.x / RUNS, X_LINES = gl_WorkGroupSize.x / EIGHTS;
const uint W_LOADS = (TILE_ROWS + W_LINES - 1) / W_LINES, X_LOADS = (TILE_TOKENS + X_LINES - 1) / X_LINES;
// In eights. The odd one out spreads a column over the memory banks.
const uint STRIDE = EIGHTS + 1;

// The rows, and then the tokens. At the end, it carries blocks of y.
shared uvec4 tiles[(TILE_ROWS + TILE_TOKENS) * STRIDE];

#define SUMS coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

uint narrow(vec2 pair) {
#ifdef BFLOAT16
    uvec2 bits = floatBitsToUint(pair);
    // Rounds to nearest even. The carry would turn some NaNs into numbers.
    bits = mix(bits + 0x7fff + ((bits >> 16) & 1), uvec2(0x7fc00000), isnan(pair));
    return (bits.x >> 16) | (bits.y & 0xffff0000u);
#else
    return packHalf2x16(pair);
#endif
}

uvec4 narrow(vec4 low, vec4 high) {
    return uvec4(narrow(low.xy), narrow(low.zw), narrow(high.xy), narrow(high.zw));
}

uint w_line = gl_LocalInvocationIndex / RUNS, w_k = gl_LocalInvocationIndex % RUNS * RUN;
uint x_line = gl_LocalInvocationIndex / EIGHTS, x_eight = gl_LocalInvocationIndex % EIGHTS;
// An eight has the even or the odd quarters of a run, so that neighbours load x side by side.
uint x_k = x_eight / 2 * RUN + x_eight % 2 * 4;
uint w_at[W_LOADS], x_at[X_LOADS];
// The next step is loaded into registers while this one is multiplied.
Stored next_w[W_LOADS];
vec4 next_x[X_LOADS * 2];
SUMS sums[TOKEN_BLOCKS * ROW_BLOCKS];

bool has_w_line(uint i) { return TILE_ROWS % W_LINES == 0 || w_line + i * W_LINES < TILE_ROWS; }
bool has_x_line(uint i) { return TILE_TOKENS % X_LINES == 0 || x_line + i * X_LINES < TILE_TOKENS; }
bool is_inside(uint k) { return WHOLE_STEPS || k < columns; }

void load_step(uint k) {
    // Loading the last step twice costs less than a branch, at which the loads would be waited for.
    if (WHOLE_STEPS) k = min(k, columns - DEPTH);
    [[unroll]] for (uint i = 0; i < W_LOADS; i++)
        if (has_w_line(i) && is_inside(k + w_k)) next_w[i] = fetch(w_at[i], k + w_k);
    [[unroll]] for (uint i = 0; i < X_LOADS * 2; i++)
        if (has_x_line(i / 2) && is_inside(k + x_k)) next_x[i] = load_inputs(x_at[i / 2], k + x_k + i % 2 * 8);
}

void share_step(uint k) {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        uvec4 even = uvec4(0), odd = uvec4(0);
        if (has_w_line(i) && is_inside(k + w_k)) {
#ifdef STORED_AS_HALVES
            even = uvec4(next_w[i].halves[0].xy, next_w[i].halves[1].xy);
            odd = uvec4(next_w[i].halves[0].zw, next_w[i].halves[1].zw);
#else
            mat4 run = decode(next_w[i], k + w_k);
            even = narrow(run[0], run[2]), odd = narrow(run[1], run[3]);
#endif
        }
        uint at = (w_line + i * W_LINES) * STRIDE + w_k / 8;
        if (has_w_line(i)) tiles[at] = even, tiles[at + 1] = odd;
    }
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        uint at = (TILE_ROWS + x_line + i * X_LINES) * STRIDE + x_eight;
        if (has_x_line(i)) tiles[at] = is_inside(k + x_k) ? narrow(next_x[i * 2], next_x[i * 2 + 1]) : uvec4(0);
    }
}

void multiply_step(uint first_row, uint first_token) {
    [[unroll]] for (uint part = 0; part < EIGHTS; part += K / 8) {
        coopmat<ELEMENT, gl_ScopeSubgroup, K, N, gl_MatrixUseB> w[ROW_BLOCKS];
        [[unroll]] for (uint r = 0; r < ROW_BLOCKS; r++)
            coopMatLoad(w[r], tiles, (first_row + r * N) * STRIDE + part, STRIDE,
                        gl_CooperativeMatrixLayoutColumnMajor);
        [[unroll]] for (uint t = 0; t < TOKEN_BLOCKS; t++) {
            coopmat<ELEMENT, gl_ScopeSubgroup, M, K, gl_MatrixUseA> x;
            coopMatLoad(x, tiles, (TILE_ROWS + first_token + t * M) * STRIDE + part, STRIDE,
                        gl_CooperativeMatrixLayoutRowMajor);
            [[unroll]] for (uint r = 0; r < ROW_BLOCKS; r++)
                sums[t * ROW_BLOCKS + r] = coopMatMulAdd(x, w[r], sums[t * ROW_BLOCKS + r]);
        }
    }
}

void store_block(Tile tile, SUMS block, uint token, uint row) {
    uint y_row = gl_WorkGroupID.y * TILE_ROWS + row;
    if (!ROUTED && token + M <= tile.tokens && y_row + N <= rows && (y_start | y_stride) % 4 == 0) {
        uint at = y_start + (tile.first_token + token) * y_stride + y_row;
        coopMatStore(block, y, at, y_stride, gl_CooperativeMatrixLayoutRowMajor);
        if (EQUAL_BARRIERS) subgroupBarrier(), subgroupBarrier();
        return;
    }
    // Through shared memory, since y ends inside the block, is scattered, or is not aligned.
    uint mine = gl_SubgroupID * M * N / 4;
    coopMatStore(block, tiles, mine, N / 4, gl_CooperativeMatrixLayoutRowMajor);
    subgroupBarrier();
    for (uint i = gl_SubgroupInvocationID; i < M * N; i += gl_SubgroupSize)
        store_output(tile, token + i / N, row + i % N, uintBitsToFloat(tiles[mine + i / 4][i % 4]));
    subgroupBarrier();
}

void main() {
    Tile tile = my_tile();
    uint first_row = gl_SubgroupID % ROW_GROUPS * ROW_BLOCKS * N;
    uint first_token = gl_SubgroupID / ROW_GROUPS * TOKEN_BLOCKS * M;
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) w_at[i] = row_at(tile, w_line + i * W_LINES);
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) x_at[i] = token_at(tile, x_line + i * X_LINES);
    [[unroll]] for (uint i = 0; i < TOKEN_BLOCKS * ROW_BLOCKS; i++) sums[i] = SUMS(0.0);

    load_step(0);
    for (uint k = 0; k < columns; k += DEPTH) {
        share_step(k);
        load_step(k + DEPTH);
        barrier();
        multiply_step(first_row, first_token);
        barrier();
    }

    [[unroll]] for (uint t = 0; t < TOKEN_BLOCKS; t++)
        [[unroll]] for (uint r = 0; r < ROW_BLOCKS; r++)
            store_block(tile, sums[t * ROW_BLOCKS + r], first_token + t * M, first_row + r * N);
}
