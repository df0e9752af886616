// The shape of SmolLM2-135M, and where its weights are.
#ifndef MODEL_H
#define MODEL_H

#include <sluice.h>
#include <string.h>

typedef uint16_t bf16;

// A BF16 value is the upper half of a float.
static inline float widen(bf16 value) {
    uint32_t bits = (uint32_t)value << 16;
    float wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

enum {
    LAYERS = 30,
    WIDTH = 576,
    FEED_FORWARD_WIDTH = 1536,
    HEADS = 9,
    KEY_HEADS = 3,
    HEAD_WIDTH = WIDTH / HEADS,
    KEY_WIDTH = KEY_HEADS * HEAD_WIDTH,
    VOCABULARY = 49152,
    MAX_POSITIONS = 8192,
    END_OF_TURN = 2,
};

// The linear layers are numbered in their order of use, which is the order that a stream wants.
enum { QUERY, KEY, VALUE, ATTENTION_OUTPUT, GATE, UP, DOWN, LINEARS_PER_LAYER };
enum { LOGITS = LAYERS * LINEARS_PER_LAYER, LINEARS };

typedef struct {
    const bf16 *values;
    size_t rows, columns;
} Matrix;

typedef struct {
    Matrix embeddings;
    Matrix linears[LINEARS];
    const bf16 *attention_norms[LAYERS], *feed_forward_norms[LAYERS], *final_norm;
} Model;

// The model points into the file.
Model model_find(const sluice_model *file);

#endif
