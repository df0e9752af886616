// Finds the blocks of y for which the range of F16 was too small, and computes them again in F32.
//
// Real models almost never have one: it takes a weight that F16 cannot hold, or a sum that is made of
// its token's tiny values (see scaling.glsl) rather than of the others.

const float LARGEST_HALF = 65504;
// A tiny value is off by up to 2^-25, and the error bound leaves 2^-12 of a sum for that.
const float LEAST_SUM_FOR_EACH_TINY = 1.0 / 8192;
const uint REDONE_TOKENS = 4;

shared float weight_limits[ROW_GROUPS * TOKEN_GROUPS];

// No weight of the tile is larger. The whole workgroup calls this.
float tile_weight_limit() {
    float limit = subgroupMax(weight_limit(vec2(largest_magnitudes)));
    if (subgroupElect()) weight_limits[gl_SubgroupID] = limit;
    barrier();
    [[unroll]] for (uint i = 0; i < ROW_GROUPS * TOKEN_GROUPS; i++) limit = max(limit, weight_limits[i]);
    return limit;
}

// A bit for each of the subgroup's blocks, in the order of `sums`.
uint blocks_to_redo() {
    float limit = tile_weight_limit();
    if (limit > LARGEST_HALF) return ~0u >> 32 - TOKEN_BLOCKS * ROW_BLOCKS;

    bool has_tiny = false;
    for (uint t = gl_SubgroupInvocationID; t < TOKEN_BLOCKS * M; t += gl_SubgroupSize)
        has_tiny = has_tiny || tiny_counts[first_token + t] != 0;
    if (!subgroupAny(has_tiny)) return 0;

    uint blocks = 0;
    [[unroll]] for (uint t = 0; t < TOKEN_BLOCKS; t++) {
        SUMS least;
        LOAD_FOR_EACH_TOKEN(least, tiny_counts, t);
        least *= limit * LEAST_SUM_FOR_EACH_TINY;
        [[unroll]] for (uint block = t * ROW_BLOCKS; block < (t + 1) * ROW_BLOCKS; block++)
            [[unroll]] for (int i = 0; i < least.length(); i++)
                blocks |= abs(sums[block][i]) < least[i] ? 1u << block : 0;
    }
    return subgroupOr(blocks);
}

void redo_row(Tile tile, uint token, uint row) {
    uint row_start = row_at(tile, row), token_starts[REDONE_TOKENS];
    [[unroll]] for (uint t = 0; t < REDONE_TOKENS; t++) token_starts[t] = token_at(tile, token + t);
    vec4 exact = vec4(0);
    [[dont_unroll]] for (uint k = 0; k < columns; k += RUN) {
        mat4 run = decode(fetch(row_start, k), k);
        [[unroll]] for (uint i = 0; i < RUN; i++) {
            // Single loads, since with packed x `ALIGNED` says nothing about x. Weights beyond the row are 0.
            uint column = ALIGNED ? k + i : min(k + i, columns - 1);
            [[unroll]] for (uint t = 0; t < REDONE_TOKENS; t++)
                exact[t] = fma(run[i / 4][i % 4], x_floats[token_starts[t] + column], exact[t]);
        }
    }
    [[unroll]] for (uint t = 0; t < REDONE_TOKENS; t++) store_output(tile, token + t, row, exact[t]);
}

void redo_blocks(Tile tile, uint blocks) {
    [[dont_unroll]] for (; blocks != 0; blocks &= blocks - 1) {
        uint block = findLSB(blocks);
        [[dont_unroll]] for (uint i = gl_SubgroupInvocationID; i < M / REDONE_TOKENS * N; i += gl_SubgroupSize) {
            uint token = first_token + block / ROW_BLOCKS * M + i / N * REDONE_TOKENS;
            uint row = first_row + block % ROW_BLOCKS * N + i % N;
            if (is_in_y(tile, token, row)) redo_row(tile, token, row);
        }
    }
}
