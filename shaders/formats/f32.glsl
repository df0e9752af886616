// IEEE single precision.

#define SLUICE_TYPE 1
#define GGML_TYPE 0
#define BLOCK_WEIGHTS 1
#define BLOCK_BYTES 4
#define ALIGNMENT 4

struct Stored { mat4 run; };

Stored fetch(uint row_at, uint k) {
    Stored stored = Stored(mat4(0));
    [[unroll]] for (uint i = 0; i < RUN; i++) {
        if (ALIGNED && i % 4 == 0) stored.run[i / 4] = uintBitsToFloat(load_16_bytes(row_at + (k + i) * 4, 16));
        if (!ALIGNED && k + i < columns) stored.run[i / 4][i % 4] = uintBitsToFloat(w_words[row_at / 4 + k + i]);
    }
    return stored;
}

mat4 decode(Stored stored, uint k) { return stored.run; }
