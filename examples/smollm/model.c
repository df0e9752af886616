#include "model.h"

#include <stdio.h>

static const struct {
    const char *name;
    size_t rows, columns;
} layer_linears[LINEARS_PER_LAYER] = {
    [QUERY] = {"self_attn.q_proj", WIDTH, WIDTH},
    [KEY] = {"self_attn.k_proj", KEY_WIDTH, WIDTH},
    [VALUE] = {"self_attn.v_proj", KEY_WIDTH, WIDTH},
    [ATTENTION_OUTPUT] = {"self_attn.o_proj", WIDTH, WIDTH},
    [GATE] = {"mlp.gate_proj", FEED_FORWARD_WIDTH, WIDTH},
    [UP] = {"mlp.up_proj", FEED_FORWARD_WIDTH, WIDTH},
    [DOWN] = {"mlp.down_proj", WIDTH, FEED_FORWARD_WIDTH},
};

static Matrix find_matrix(const Safetensors *file, const char *name, size_t rows, size_t columns) {
    char shape[48];
    snprintf(shape, sizeof shape, "[%zu,%zu]", rows, columns);
    return (Matrix){safetensors_find(file, name, shape, rows * columns), rows, columns};
}

static const bf16 *find_norm(const Safetensors *file, const char *name) {
    char shape[16];
    snprintf(shape, sizeof shape, "[%d]", WIDTH);
    return safetensors_find(file, name, shape, WIDTH);
}

Model model_find(const Safetensors *file) {
    Model model;
    model.embeddings = find_matrix(file, "model.embed_tokens.weight", VOCABULARY, WIDTH);
    for (int layer = 0; layer < LAYERS; layer++) {
        char name[64];
        snprintf(name, sizeof name, "model.layers.%d.input_layernorm.weight", layer);
        model.attention_norms[layer] = find_norm(file, name);
        snprintf(name, sizeof name, "model.layers.%d.post_attention_layernorm.weight", layer);
        model.feed_forward_norms[layer] = find_norm(file, name);
        for (int i = 0; i < LINEARS_PER_LAYER; i++) {
            snprintf(name, sizeof name, "model.layers.%d.%s.weight", layer, layer_linears[i].name);
            model.linears[layer * LINEARS_PER_LAYER + i] =
                find_matrix(file, name, layer_linears[i].rows, layer_linears[i].columns);
        }
    }
    model.final_norm = find_norm(file, "model.norm.weight");
    model.linears[LOGITS] = model.embeddings; // The model ties the two.
    return model;
}
