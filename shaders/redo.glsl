// Finds the blocks of y for which the range of F16 was too small, and computes them again in F32.
//
// That takes a weight that F16 cannot hold, or a sum that is made of its token's tiny values (see
// scaling.glsl) rather than of the others. It is slow, so a sum that merely cancels must not count.

const float LARGEST_HALF = 65504;
// A tiny value is off by up to 2^-25, and the error bound leaves 2^-12 of the sum of |w * x| for that.
const float LEAST_SUM_FOR_EACH_TINY = 1.0 / 8192;
// An invocation takes a strip of a block: one row, and four tokens.
const uint STRIPS = M / 4 * N;

shared float weight_limits[ROW_GROUPS * TOKEN_GROUPS];

struct Strip { uint token, row; };

Strip strip_of(uint block, uint i) {
    return Strip(first_token + block / ROW_BLOCKS * M + i / N * 4, first_row + block % ROW_BLOCKS * N + i % N);
}

uvec4 tokens_at(Tile tile, Strip strip) {
    uvec4 starts;
    [[unroll]] for (uint t = 0; t < 4; t++) starts[t] = token_at(tile, strip.token + t);
    return starts;
}

// Adds the products of one run to `total`, or else their magnitudes.
void add_run(inout vec4 total, uint row_start, uvec4 token_starts, uint k, bool takes_magnitudes) {
    mat4 run = decode(fetch(row_start, k), k);
    [[unroll]] for (uint i = 0; i < RUN; i++) {
        // Single loads, since with packed x `ALIGNED` says nothing about x. Weights beyond the row are 0.
        uvec4 at = token_starts + (ALIGNED ? k + i : min(k + i, columns - 1));
        vec4 x = vec4(x_floats[at.x], x_floats[at.y], x_floats[at.z], x_floats[at.w]), w = vec4(run[i / 4][i % 4]);
        total = takes_magnitudes ? fma(abs(w), abs(x), total) : fma(w, x, total);
    }
}

// No weight of the tile is larger. The whole workgroup calls this.
float tile_weight_limit() {
    float limit = subgroupMax(weight_limit(vec2(largest_magnitudes)));
    if (subgroupElect()) weight_limits[gl_SubgroupID] = limit;
    barrier();
    [[unroll]] for (uint i = 0; i < ROW_GROUPS * TOKEN_GROUPS; i++) limit = max(limit, weight_limits[i]);
    return limit;
}

// Those with a sum below `least_for_each` times its token's number of tiny values.
uint blocks_with_small_sums(float least_for_each) {
    bool has_tiny = false;
    for (uint t = gl_SubgroupInvocationID; t < TOKEN_BLOCKS * M; t += gl_SubgroupSize)
        has_tiny = has_tiny || tiny_counts[first_token + t] != 0;
    if (!subgroupAny(has_tiny)) return 0;

    uint blocks = 0;
    [[unroll]] for (uint t = 0; t < TOKEN_BLOCKS; t++) {
        SUMS least;
        LOAD_FOR_EACH_TOKEN(least, tiny_counts, t);
        least *= least_for_each;
        [[unroll]] for (uint block = t * ROW_BLOCKS; block < (t + 1) * ROW_BLOCKS; block++)
            [[unroll]] for (int i = 0; i < least.length(); i++)
                blocks |= abs(sums[block][i]) < least[i] ? 1u << block : 0;
    }
    return subgroupOr(blocks);
}

// The same test for the sums of magnitudes. Where a sum has only cancelled, the first run usually passes it.
bool has_small_magnitudes(Tile tile, Strip strip, float least_for_each) {
    vec4 least, scales, total = vec4(0);
    [[unroll]] for (uint t = 0; t < 4; t++) {
        least[t] = tiny_counts[strip.token + t] * least_for_each;
        scales[t] = 1 / inverse_scales[strip.token + t];
    }
    uint row_start = row_at(tile, strip.row);
    uvec4 token_starts = tokens_at(tile, strip);
    bool is_small = any(greaterThan(least, vec4(0)));
    [[dont_unroll]] for (uint k = 0; k < columns && is_small; k += RUN) {
        add_run(total, row_start, token_starts, k, true);
        is_small = any(lessThan(total * scales, least));
    }
    return is_small;
}

// A bit for each of the subgroup's blocks, in the order of `sums`.
uint blocks_to_redo(Tile tile) {
    float limit = tile_weight_limit(), least_for_each = limit * LEAST_SUM_FOR_EACH_TINY;
    if (limit > LARGEST_HALF) return ~0u >> 32 - TOKEN_BLOCKS * ROW_BLOCKS;

    uint blocks = 0;
    [[dont_unroll]] for (uint rest = blocks_with_small_sums(least_for_each); rest != 0; rest &= rest - 1) {
        uint block = findLSB(rest);
        [[dont_unroll]] for (uint i = gl_SubgroupInvocationID; i < STRIPS; i += gl_SubgroupSize)
            if (has_small_magnitudes(tile, strip_of(block, i), least_for_each)) blocks |= 1u << block;
    }
    return subgroupOr(blocks);
}

void redo_strip(Tile tile, Strip strip) {
    uint row_start = row_at(tile, strip.row);
    uvec4 token_starts = tokens_at(tile, strip);
    vec4 exact = vec4(0);
    [[dont_unroll]] for (uint k = 0; k < columns; k += RUN) add_run(exact, row_start, token_starts, k, false);
    [[unroll]] for (uint t = 0; t < 4; t++) store_output(tile, strip.token + t, strip.row, exact[t]);
}

void redo_blocks(Tile tile, uint blocks) {
    [[dont_unroll]] for (; blocks != 0; blocks &= blocks - 1) {
        [[dont_unroll]] for (uint i = gl_SubgroupInvocationID; i < STRIPS; i += gl_SubgroupSize) {
            Strip strip = strip_of(findLSB(blocks), i);
            if (is_in_y(tile, strip.token, strip.row)) redo_strip(tile, strip);
        }
    }
}
