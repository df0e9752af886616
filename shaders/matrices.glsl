// What the kernels on cooperative matrices share: x and decoded weights have 16 bits, and sums are F32.
//
// Weights pass through shared memory, of which a kernel asks for `SHARED_LINES` lines.

#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_arithmetic : require

#ifdef BFLOAT16
#extension GL_EXT_bfloat16 : require
#define ELEMENT bfloat16_t
#else
#define ELEMENT float16_t
#endif

#define ROUNDS_WEIGHTS
#include "narrow.glsl"

// How the workgroup's subgroups share the tile.
layout(constant_id = 10) const uint ROW_GROUPS = 4;
layout(constant_id = 11) const uint TOKEN_GROUPS = 2;

// The columns that pass through shared memory in one step, and whether rows have whole steps.
layout(constant_id = 12) const uint DEPTH = 32;
layout(constant_id = 13) const bool WHOLE_STEPS = false;
// Lavapipe abandons a subgroup that meets more barriers than another, even its own subgroup barriers.
layout(constant_id = 14) const bool EQUAL_BARRIERS = false;

const uint ROW_BLOCKS = TILE_ROWS / ROW_GROUPS / N;
const uint TOKEN_BLOCKS = TILE_TOKENS / TOKEN_GROUPS / M;
const uint RUNS = DEPTH / RUN, EIGHTS = DEPTH / 8;
// An invocation moves runs of the weights.
const uint W_LINES = gl_WorkGroupSize.x / RUNS, W_LOADS = (TILE_ROWS + W_LINES - 1) / W_LINES;
// In eights. The odd one out spreads a column over the memory banks.
const uint STRIDE = EIGHTS + 1;

// At the end, it carries blocks of y.
shared uvec4 tiles[SHARED_LINES * STRIDE];
shared float inverse_scales[TILE_TOKENS];

#define INPUTS coopmat<ELEMENT, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define WEIGHTS coopmat<ELEMENT, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define SUMS coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

// The subgroup's corner of the tile.
uint first_row = gl_SubgroupID % ROW_GROUPS * ROW_BLOCKS * N;
uint first_token = gl_SubgroupID / ROW_GROUPS * TOKEN_BLOCKS * M;
uint w_line = gl_LocalInvocationIndex / RUNS, w_k = gl_LocalInvocationIndex % RUNS * RUN;
uint w_at[W_LOADS];
// The next step is loaded into registers while this one is multiplied.
Stored next_w[W_LOADS];
WEIGHTS w[ROW_BLOCKS];
SUMS sums[TOKEN_BLOCKS * ROW_BLOCKS];

#ifdef BFLOAT16
void note_magnitudes(Stored stored) {}
void publish_weight_limit() {}
#else
// Of the weights that this invocation has moved.
f16vec2 largest_magnitudes = f16vec2(0);

void note_pair(uint pair) { largest_magnitudes = max(largest_magnitudes, abs(unpackFloat2x16(pair))); }

void note_magnitudes(Stored stored) {
#ifdef STORED_AS_HALVES
    [[unroll]] for (uint i = 0; i < 8; i++) note_pair(stored.halves[i / 4][i % 4]);
#else
    note_pair(magnitudes(stored));
#endif
}

// For repair.comp. Positive floats have the order of their bits.
void publish_weight_limit() {
    uint bits = subgroupMax(floatBitsToUint(weight_limit(vec2(largest_magnitudes))));
    if (subgroupElect())
        atomicMax(weight_limits[my_limit()], bits, gl_ScopeQueueFamily, gl_StorageSemanticsNone, gl_SemanticsRelaxed);
}
#endif

bool has_w_line(uint i) { return TILE_ROWS % W_LINES == 0 || w_line + i * W_LINES < TILE_ROWS; }
bool is_inside(uint k) { return WHOLE_STEPS || k < columns; }

// Loading the last step twice costs less than a branch, at which the loads would be waited for.
uint step_to_load(uint k) { return WHOLE_STEPS ? min(k, columns - DEPTH) : k; }

void begin_tile(Tile tile) {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) w_at[i] = row_at(tile, w_line + i * W_LINES);
    [[unroll]] for (uint i = 0; i < TOKEN_BLOCKS * ROW_BLOCKS; i++) sums[i] = SUMS(0.0);
}

// A barrier must follow.
void share_scalings(Tile tile) {
    for (uint token = gl_LocalInvocationIndex; SCALES && token < TILE_TOKENS; token += gl_WorkGroupSize.x)
        inverse_scales[token] = inverse_scale_of(scalings[line_of_x(tile, token)].exponent) / WEIGHT_GAIN;
}

void load_weights(uint k) {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++)
        if (has_w_line(i) && is_inside(k + w_k)) next_w[i] = fetch(w_at[i], k + w_k);
}

// Decodes what was loaded, into shared memory from `start` on.
void share_weights(uint k, uint start) {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        uvec4 even = uvec4(0), odd = uvec4(0);
        if (has_w_line(i) && is_inside(k + w_k)) {
            note_magnitudes(next_w[i]);
#ifdef STORED_AS_HALVES
            even = uvec4(next_w[i].halves[0].xy, next_w[i].halves[1].xy);
            odd = uvec4(next_w[i].halves[0].zw, next_w[i].halves[1].zw);
#else
            mat4 run = decode(next_w[i], k + w_k);
            even = narrow(run[0], run[2]), odd = narrow(run[1], run[3]);
#endif
        }
        uint at = start + (w_line + i * W_LINES) * STRIDE + w_k / 8;
        if (has_w_line(i)) tiles[at] = even, tiles[at + 1] = odd;
    }
}

// Takes K columns of the subgroup's rows from shared memory.
void take_weights(uint start) {
    [[unroll]] for (uint r = 0; r < ROW_BLOCKS; r++)
        coopMatLoad(w[r], tiles, start + (first_row + r * N) * STRIDE, STRIDE, gl_CooperativeMatrixLayoutColumnMajor);
}

void add_products(INPUTS x, uint token_block) {
    [[unroll]] for (uint r = 0; r < ROW_BLOCKS; r++)
        sums[token_block * ROW_BLOCKS + r] = coopMatMulAdd(x, w[r], sums[token_block * ROW_BLOCKS + r]);
}

void store_block(Tile tile, SUMS block, uint token, uint row) {
    uint y_row = row_tile() * TILE_ROWS + row;
    // Sorted lines are padded to whole blocks.
    bool is_whole = (SORTED || token + M <= tile.tokens) && y_row + N <= rows;
    if (!ROUTED && is_whole && (y_start | y_stride) % 4 == 0) {
        uint at = y_start + (tile.first_token + token) * y_stride + y_row;
        if (!SORTED || token < tile.tokens) coopMatStore(block, y, at, y_stride, gl_CooperativeMatrixLayoutRowMajor);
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

void store_tile(Tile tile) {
    [[unroll]] for (uint t = 0; t < TOKEN_BLOCKS; t++) {
        SUMS factors = SUMS(1.0);
        // With a stride of 0, each element gets the value of its token.
        if (SCALES) coopMatLoad(factors, inverse_scales, first_token + t * M, 0, gl_CooperativeMatrixLayoutColumnMajor);
        [[unroll]] for (uint r = 0; r < ROW_BLOCKS; r++)
            store_block(tile, sums[t * ROW_BLOCKS + r] * factors, first_token + t * M, first_row + r * N);
    }
    publish_weight_limit();
}
