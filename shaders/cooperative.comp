#version 460
#extension GL_GOOGLE_include_directive : require

// The matmul on cooperative matrices for any shape: x is scaled and rounded on its way through shared memory.

// The rows, and then the tokens.
#define SHARED_LINES (TILE_ROWS + TILE_TOKENS)
#include "matrices.glsl"

// An invocation moves eights of x.
const uint X_LINES = gl_WorkGroupSize.x / EIGHTS, X_LOADS = (TILE_TOKENS + X_LINES - 1) / X_LINES;

uint x_line = gl_LocalInvocationIndex / EIGHTS, x_eight = gl_LocalInvocationIndex % EIGHTS;
uint x_k = column_of(x_eight);
uint x_at[X_LOADS];
float x_scales[X_LOADS];
vec4 next_x[X_LOADS * 2];

bool has_x_line(uint i) { return TILE_TOKENS % X_LINES == 0 || x_line + i * X_LINES < TILE_TOKENS; }

void load_step(uint k) {
    load_weights(k);
    [[unroll]] for (uint i = 0; i < X_LOADS * 2; i++)
        if (has_x_line(i / 2) && is_inside(k + x_k)) next_x[i] = load_inputs(x_at[i / 2], k + x_k + i % 2 * 8);
}

void share_step(uint k) {
    share_weights(k, 0);
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        uint at = (TILE_ROWS + x_line + i * X_LINES) * STRIDE + x_eight;
        uvec4 eight = narrow(next_x[i * 2] * x_scales[i], next_x[i * 2 + 1] * x_scales[i]);
        if (has_x_line(i)) tiles[at] = is_inside(k + x_k) ? eight : uvec4(0);
    }
}

void multiply_step() {
    [[unroll]] for (uint part = 0; part < EIGHTS; part += K / 8) {
        take_weights(part);
        [[unroll]] for (uint t = 0; t < TOKEN_BLOCKS; t++) {
            INPUTS x;
            coopMatLoad(x, tiles, (TILE_ROWS + first_token + t * M) * STRIDE + part, STRIDE,
                        gl_CooperativeMatrixLayoutRowMajor);
            add_products(x, t);
        }
    }
}

void main() {
    load_tables();
    Tile tile = my_tile();
    if (is_empty(tile)) return;
    begin_tile(tile);
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        uint token = x_line + i * X_LINES;
        x_at[i] = token_at(tile, token);
        x_scales[i] = SCALES ? scale_of(scalings[line_of_x(tile, token)].exponent) : 1;
    }

    load_step(0);
    share_scalings(tile);
    for (uint k = 0; k < columns; k += DEPTH) {
        share_step(k);
        load_step(step_to_load(k + DEPTH));
        barrier();
        multiply_step();
        barrier();
    }
    store_tile(tile);
}
