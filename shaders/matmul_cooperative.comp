#version 460
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

// The matmul on cooperative matrices: x is rounded to the weights' 16-bit type, and sums are F32.

#ifdef BFLOAT16
#extension GL_EXT_bfloat16 : require
#define ELEMENT bfloat16_t
#else
#define ELEMENT float16_t
#endif

#include "matmul_common.glsl"

// One cooperative multiply takes M tokens by K columns, and K columns by N rows.
layout(constant_id = 5) const uint M = 16;
layout(constant_id = 6) const uint N = 16;
layout(constant_id = 7) const uint K = 16;
// How the workgroup's subgroups share the tile.
layout(constant_id = 8) const uint ROW_GROUPS = 4;
layout(constant_id = 9) const uint TOKEN_GROUPS = 2;

const uint TILE_DEPTH = 32;
const uint PARTS = TILE_DEPTH / 8;
// In vectors of eight. The odd one out spreads a column over the memory banks.
const uint STRIDE = PARTS + 1;
const uint ROW_BLOCKS = TILE_ROWS / ROW_GROUPS / N;
const uint TOKEN_BLOCKS = TILE_TOKENS / TOKEN_GROUPS / M;
const uint LINES_AT_ONCE = gl_WorkGroupSize.x / PARTS;
const uint W_LOADS = (TILE_ROWS + LINES_AT_ONCE - 1) / LINES_AT_ONCE;
const uint X_LOADS = (TILE_TOKENS + LINES_AT_ONCE - 1) / LINES_AT_ONCE;

shared uvec4 w_tile[TILE_ROWS * STRIDE];
shared uvec4 x_tile[TILE_TOKENS * STRIDE];
shared float finished[ROW_GROUPS * TOKEN_GROUPS * M * N];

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

void main() {
    uint first_token = gl_WorkGroupID.x * TILE_TOKENS, first_row = gl_WorkGroupID.y * TILE_ROWS;
    uint my_line = gl_LocalInvocationIndex / PARTS, my_part = gl_LocalInvocationIndex % PARTS;
    uint group_row = gl_SubgroupID % ROW_GROUPS * ROW_BLOCKS * N;
    uint group_token = gl_SubgroupID / ROW_GROUPS * TOKEN_BLOCKS * M;

    SUMS sums[TOKEN_BLOCKS * ROW_BLOCKS];
    [[unroll]] for (uint i = 0; i < TOKEN_BLOCKS * ROW_BLOCKS; i++) sums[i] = SUMS(0.0);

    // The next tile is loaded into registers while this one is multiplied.
    uvec4 next_w[W_LOADS];
    Eight next_x[X_LOADS];
    [[unroll]] for (uint i = 0; i < W_LOADS; i++)
        next_w[i] = load_packed_weights(first_row + my_line + i * LINES_AT_ONCE, my_part * 8);
    [[unroll]] for (uint i = 0; i < X_LOADS; i++)
        next_x[i] = load_inputs(first_token + my_line + i * LINES_AT_ONCE, my_part * 8);

    for (uint k = 0; k < columns; k += TILE_DEPTH) {
        uint next_k = k + TILE_DEPTH + my_part * 8;
        [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
            uint line = my_line + i * LINES_AT_ONCE;
            if (line < TILE_ROWS) {
                w_tile[line * STRIDE + my_part] = next_w[i];
                next_w[i] = load_packed_weights(first_row + line, next_k);
            }
        }
        [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
            uint line = my_line + i * LINES_AT_ONCE;
            if (line < TILE_TOKENS) {
                Eight x = next_x[i];
                x_tile[line * STRIDE + my_part] =
                    uvec4(narrow(x.low.xy), narrow(x.low.zw), narrow(x.high.xy), narrow(x.high.zw));
                next_x[i] = load_inputs(first_token + line, next_k);
            }
        }
        barrier();
        [[unroll]] for (uint part = 0; part < PARTS; part += K / 8) {
            coopmat<ELEMENT, gl_ScopeSubgroup, K, N, gl_MatrixUseB> w[ROW_BLOCKS];
            [[unroll]] for (uint r = 0; r < ROW_BLOCKS; r++)
                coopMatLoad(w[r], w_tile, (group_row + r * N) * STRIDE + part, STRIDE,
                            gl_CooperativeMatrixLayoutColumnMajor);
            [[unroll]] for (uint t = 0; t < TOKEN_BLOCKS; t++) {
                coopmat<ELEMENT, gl_ScopeSubgroup, M, K, gl_MatrixUseA> x;
                coopMatLoad(x, x_tile, (group_token + t * M) * STRIDE + part, STRIDE,
                            gl_CooperativeMatrixLayoutRowMajor);
                [[unroll]] for (uint r = 0; r < ROW_BLOCKS; r++)
                    sums[t * ROW_BLOCKS + r] = coopMatMulAdd(x, w[r], sums[t * ROW_BLOCKS + r]);
            }
        }
        barrier();
    }

    // Blocks leave through shared memory, since y may end inside one and need not be aligned.
    uint mine = gl_SubgroupID * M * N;
    [[unroll]] for (uint t = 0; t < TOKEN_BLOCKS; t++) {
        [[unroll]] for (uint r = 0; r < ROW_BLOCKS; r++) {
            coopMatStore(sums[t * ROW_BLOCKS + r], finished, mine, N, gl_CooperativeMatrixLayoutRowMajor);
            subgroupBarrier();
            uint token = first_token + group_token + t * M, row = first_row + group_row + r * N;
            for (uint i = gl_SubgroupInvocationID; i < M * N; i += gl_SubgroupSize)
                store_output(token + i / N, row + i % N, finished[mine + i]);
            subgroupBarrier();
        }
    }
}
