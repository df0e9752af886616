#include "model.h"

#include "fail.h"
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

// The CPU reads the values in place, and a stream reads them from the file.
static const bf16 *find(const sluice_model *file, const char *name, const uint64_t *shape,
                        size_t dimension_count) {
    sluice_tensor_info tensor = {.struct_size = sizeof tensor};
    check(sluice_model_find_tensor(file, name, &tensor));
    if (tensor.weight_type != SLUICE_TYPE_BF16 || tensor.dimension_count != dimension_count ||
        memcmp(tensor.shape, shape, dimension_count * sizeof *shape) != 0) {
        fail("%s: %s is not BF16 in the shape that SmolLM2-135M has", tensor.path, name);
    }
    if (tensor.offset % sizeof(bf16) != 0) {
        fail("%s: %s starts at an odd offset", tensor.path, name);
    }
    return tensor.data;
}

static Matrix find_matrix(const sluice_model *file, const char *name, size_t rows, size_t columns) {
    return (Matrix){find(file, name, (const uint64_t[]){rows, columns}, 2), rows, columns};
}

static const bf16 *find_norm(const sluice_model *file, const char *name) {
    return find(file, name, (const uint64_t[]){WIDTH}, 1);
}

Model model_find(const sluice_model *file) {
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
