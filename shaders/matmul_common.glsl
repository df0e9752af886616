// y[token][row] = sum over k of w[row][k] * x[token][k]: the operands, shared by every matmul kernel.

const uint TYPE_F32 = 1, TYPE_F16 = 2, TYPE_BF16 = 3;

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint WEIGHT_TYPE = TYPE_F32;
// Whether every row of w and of x starts on 16 bytes and has a multiple of 8 elements.
layout(constant_id = 2) const bool ALIGNED = false;
// The part of y that one workgroup computes.
layout(constant_id = 3) const uint TILE_ROWS = 64;
layout(constant_id = 4) const uint TILE_TOKENS = 64;

layout(binding = 0) readonly buffer WeightWords { uint w_words[]; };
layout(binding = 0) readonly buffer WeightVectors { uvec4 w_vectors[]; };
layout(binding = 1) readonly buffer InputFloats { float x_floats[]; };
layout(binding = 1) readonly buffer InputVectors { vec4 x_vectors[]; };
layout(binding = 2) writeonly buffer Output { float y[]; };

// Starts and the stride count elements.
layout(push_constant) uniform Shape {
    uint rows, columns, tokens;
    uint w_start, x_start, y_start, y_stride;
};

// Eight consecutive elements of a row.
struct Eight { vec4 low, high; };

// Eight 16-bit weights as stored, with zeros outside the matrix.
uvec4 load_packed_weights(uint row, uint k) {
    uvec4 bits = uvec4(0);
    if (row >= rows || k >= columns) return bits;
    uint at = w_start + row * columns + k;
    if (ALIGNED) return w_vectors[at / 8];
    [[unroll]] for (uint i = 0; i < 8; i++) {
        if (k + i < columns) {
            uint element = (w_words[(at + i) / 2] >> ((at + i) % 2 * 16)) & 0xffff;
            bits[i / 2] |= element << (i % 2 * 16);
        }
    }
    return bits;
}

vec2 widen(uint pair) {
    if (WEIGHT_TYPE == TYPE_F16) return unpackHalf2x16(pair);
    return uintBitsToFloat(uvec2(pair << 16, pair & 0xffff0000u));
}

Eight load_weights(uint row, uint k) {
    if (WEIGHT_TYPE != TYPE_F32) {
        uvec4 bits = load_packed_weights(row, k);
        return Eight(vec4(widen(bits.x), widen(bits.y)), vec4(widen(bits.z), widen(bits.w)));
    }
    Eight values = Eight(vec4(0), vec4(0));
    if (row >= rows || k >= columns) return values;
    uint at = w_start + row * columns + k;
    if (ALIGNED) return Eight(uintBitsToFloat(w_vectors[at / 4]), uintBitsToFloat(w_vectors[at / 4 + 1]));
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (k + i < columns) values.low[i] = uintBitsToFloat(w_words[at + i]);
        if (k + i + 4 < columns) values.high[i] = uintBitsToFloat(w_words[at + i + 4]);
    }
    return values;
}

Eight load_inputs(uint token, uint k) {
    Eight values = Eight(vec4(0), vec4(0));
    if (token >= tokens || k >= columns) return values;
    uint at = x_start + token * columns + k;
    if (ALIGNED) return Eight(x_vectors[at / 4], x_vectors[at / 4 + 1]);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (k + i < columns) values.low[i] = x_floats[at + i];
        if (k + i + 4 < columns) values.high[i] = x_floats[at + i + 4];
    }
    return values;
}

void store_output(uint token, uint row, float value) {
    if (token < tokens && row < rows) y[y_start + token * y_stride + row] = value;
}
