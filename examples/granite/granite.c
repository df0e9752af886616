// Runs the expert layers of Granite 3.1 1B in a quarter of their size. For each token of floats
// on stdin, it writes every layer's output to stdout. docs/models.md says how to run it.
#include <err.h>
#include <math.h>
#include <sluice.h>
#include <stdio.h>

#define CHECK(call) ((call) == SLUICE_OK ? (void)0 : errx(1, "%s", sluice_last_error()))
enum { WIDTH = 1024, EXPERTS = 32, CHOICES = 8 };
static struct token {
    float y[WIDTH], x[WIDTH], weights[CHOICES];
    int32_t ids[CHOICES];
} token;

static sluice_tensor_info find(const sluice_model *model, size_t layer, const char *part) {
    char name[64];
    snprintf(name, sizeof name, "blk.%zu.ffn_%s.weight", layer, part);
    sluice_tensor_info tensor = {.struct_size = sizeof tensor};
    CHECK(sluice_model_find_tensor(model, name, &tensor));
    return tensor;
}

// Chooses the experts with the best scores, and weights them by a softmax.
static void route(sluice_tensor_info router) {
    if (router.weight_type != SLUICE_TYPE_F32 || router.size != EXPERTS * sizeof token.x) {
        errx(1, "%s is not F32 in the shape [%d, %d]", router.name, EXPERTS, WIDTH);
    }
    double scores[EXPERTS] = {0}, odds[CHOICES], sum = 0;
    for (int i = 0; i < EXPERTS * WIDTH; i++) {
        scores[i / WIDTH] += ((const float *)router.data)[i] * token.x[i % WIDTH];
    }
    for (int choice = 0, best = 0; choice < CHOICES; choice++) {
        for (int expert = 0; expert < EXPERTS; expert++) {
            best = scores[expert] > scores[best] ? expert : best;
        }
        sum += odds[choice] = exp(scores[token.ids[choice] = best]);
        scores[best] = -INFINITY;
    }
    for (int choice = 0; choice < CHOICES; choice++) {
        token.weights[choice] = (float)(odds[choice] / sum);
    }
}

int main(int argc, char **argv) {
    sluice_model *model;
    sluice_value layers = {.struct_size = sizeof layers};
    CHECK(sluice_model_open(argc > 1 ? argv[1] : "granite.gguf", &model));
    CHECK(sluice_model_find_value(model, "granitemoe.block_count", &layers));
    sluice_feed_forward_desc desc = {sizeof desc, .model = model, .layer_count = layers.integer};
    for (size_t i = 0; i < desc.layer_count; i++) {
        desc.budget += (2 * find(model, i, "up_exps").size + find(model, i, "down_exps").size) / 4;
    }
    sluice_device *device;
    sluice_feed_forward *block;
    sluice_feed_forward_batch op = {sizeof op, .batch = 1, .experts_per_token = CHOICES};
    CHECK(sluice_device_create(NULL, &device));
    CHECK(sluice_feed_forward_create(device, &desc, &block));
    CHECK(sluice_buffer_create(device, sizeof token, &op.y));
    op.x = op.y, op.x_offset = offsetof(struct token, x);
    op.ids = op.y, op.ids_offset = offsetof(struct token, ids);
    op.weights = op.y, op.weights_offset = offsetof(struct token, weights);
    for (sluice_point point; fread(token.x, sizeof token.x, 1, stdin) == 1;) {
        for (op.layer = 0; op.layer < desc.layer_count; op.layer++) {
            route(find(model, op.layer, "gate_inp"));
            CHECK(sluice_upload(op.y, 0, &token, sizeof token, NULL, &point));
            CHECK(sluice_feed_forward_run(block, &op, &point, &point));
            CHECK(sluice_download(op.y, 0, token.y, sizeof token.y, &point, &point));
            CHECK(sluice_wait(device, &point, SLUICE_FOREVER));
            fwrite(token.y, sizeof token.y, 1, stdout);
        }
    }
    sluice_experts_stats stats = {.struct_size = sizeof stats};
    CHECK(sluice_feed_forward_get_stats(block, &stats));
    fprintf(stderr, "the experts took %zu bytes of GPU memory\n", (size_t)stats.gpu_bytes);
    sluice_buffer_destroy(op.y);
    sluice_feed_forward_destroy(block);
    sluice_device_destroy(device);
    sluice_model_destroy(model);
}
