#version 460
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

// Follows a kernel that rounds to F16, tile for tile, and computes again in F32 the sums for which the
// range of F16 was too small. That takes a weight that F16 cannot hold, or a sum that is made of its
// token's tiny values (see scaling.glsl) rather than of the others. Most workgroups find none at once.
//
// Inside that kernel, this code makes NVIDIA's compiler emit a main loop that is eight times slower.

#include "operands.glsl"
#include "scaling.glsl"

const float LARGEST_HALF = 65504;
// A tiny value is off by up to 2^-25, and the error bound leaves 2^-12 of the sum of |w * x| for that.
const float LEAST_SUM_FOR_EACH_TINY = 1.0 / 8192;

layout(binding = 2) readonly buffer Sums { float sums[]; };

shared float scales[TILE_TOKENS], tiny_counts[TILE_TOKENS];
shared uint has_tiny;

// One row by four tokens. `least` is what each scaled sum of |w * x| must reach to be left as it is.
// Where a sum has only cancelled, the first run usually gets there.
void repair(Tile tile, uint token, uint row, vec4 scale, vec4 least, bool is_needed) {
    uint w_at = row_at(tile, row), x_at[4];
    [[unroll]] for (uint t = 0; t < 4; t++) x_at[t] = token_at(tile, token + t);
    vec4 exact = vec4(0), magnitude = vec4(0);
    for (uint k = 0; k < columns; k += RUN) {
        mat4 run = decode(fetch(w_at, k), k);
        [[unroll]] for (uint t = 0; t < 4; t++) {
            [[unroll]] for (uint v = 0; v < 4; v++) {
                vec4 x = load_inputs(x_at[t], k + v * 4);
                exact[t] += dot(run[v], x);
                magnitude[t] += dot(abs(run[v]), abs(x));
            }
        }
        if (!is_needed && all(greaterThanEqual(magnitude * scale, least))) return;
    }
    [[unroll]] for (uint t = 0; t < 4; t++) store_output(tile, token + t, row, exact[t]);
}

void main() {
    load_tables();
    Tile tile = my_tile();
    if (is_empty(tile)) return;
    uint me = gl_LocalInvocationIndex;
    float limit = uintBitsToFloat(weight_limits[my_limit()]);
    bool is_too_large = limit > LARGEST_HALF;

    if (me == 0) has_tiny = 0;
    barrier();
    for (uint token = me; token < TILE_TOKENS; token += gl_WorkGroupSize.x) {
        Scaling scaling = scalings[line_of_x(tile, token)];
        scales[token] = scale_of(scaling.exponent);
        tiny_counts[token] = scaling.tiny_count;
        if (scaling.tiny_count != 0) atomicOr(has_tiny, 1);
    }
    barrier();
    if (has_tiny == 0 && !is_too_large) return;

    for (uint i = me; i < TILE_TOKENS / 4 * TILE_ROWS; i += gl_WorkGroupSize.x) {
        uint token = i / TILE_ROWS * 4, row = i % TILE_ROWS;
        if (!is_in_y(tile, token, row)) continue;
        vec4 scale, least, sum;
        [[unroll]] for (uint t = 0; t < 4; t++) {
            scale[t] = scales[token + t];
            least[t] = tiny_counts[token + t] * limit * LEAST_SUM_FOR_EACH_TINY;
            sum[t] = sums[output_at(tile, min(token + t, tile.tokens - 1), row)];
        }
        // A sum is no larger than its sum of magnitudes.
        bvec4 is_small = lessThan(abs(sum) * scale, least);
        if (is_too_large || any(is_small)) repair(tile, token, row, scale, mix(vec4(0), least, is_small), is_too_large);
    }
}
