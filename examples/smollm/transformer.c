#include "transformer.h"

#include "fail.h"
#include <math.h>
#include <stdlib.h>

static const float norm_epsilon = 1e-5F;
static const float rotary_base = 100000;

struct Transformer {
    const Model *model;
    Offload *offload;
    // The number of tokens before this batch.
    size_t position;
    // A row for each position.
    float *keys[LAYERS], *values[LAYERS];
    // A row for each token of the batch.
    float *residual, *normed, *queries, *attended, *gate, *up, *update;
    float scores[MAX_POSITIONS], logits[VOCABULARY];
};

Transformer *transformer_create(const Model *model, Offload *offload, size_t max_batch,
                                size_t max_positions) {
    Transformer *t = allocate(1, sizeof *t);
    t->model = model;
    t->offload = offload;
    for (int layer = 0; layer < LAYERS; layer++) {
        t->keys[layer] = allocate(max_positions * KEY_WIDTH, sizeof(float));
        t->values[layer] = allocate(max_positions * KEY_WIDTH, sizeof(float));
    }
    t->residual = allocate(max_batch * WIDTH, sizeof(float));
    t->normed = allocate(max_batch * WIDTH, sizeof(float));
    t->queries = allocate(max_batch * WIDTH, sizeof(float));
    t->attended = allocate(max_batch * WIDTH, sizeof(float));
    t->gate = allocate(max_batch * FEED_FORWARD_WIDTH, sizeof(float));
    t->up = allocate(max_batch * FEED_FORWARD_WIDTH, sizeof(float));
    t->update = allocate(max_batch * WIDTH, sizeof(float));
    return t;
}

static void project(Transformer *t, size_t index, const float *x, float *y, size_t batch) {
    linear(t->model, t->offload, index, x, y, batch);
}

static float dot(const float *a, const float *b, size_t count) {
    float sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

static void add_scaled(float *sum, const float *term, float scale, size_t count) {
    for (size_t i = 0; i < count; i++) {
        sum[i] += scale * term[i];
    }
}

static void rms_norm(const bf16 *gains, const float *x, float *y, size_t batch) {
    for (size_t token = 0; token < batch; token++, x += WIDTH, y += WIDTH) {
        float scale = 1 / sqrtf(dot(x, x, WIDTH) / WIDTH + norm_epsilon);
        for (size_t i = 0; i < WIDTH; i++) {
            y[i] = x[i] * scale * widen(gains[i]);
        }
    }
}

// The checkpoint pairs each value in a head's first half with the same one in its second.
static void rotate(float *heads, size_t head_count, size_t position) {
    for (size_t pair = 0; pair < HEAD_WIDTH / 2; pair++) {
        float angle = (float)position * powf(rotary_base, -2 * (float)pair / HEAD_WIDTH);
        float cosine = cosf(angle), sine = sinf(angle);
        for (size_t head = 0; head < head_count; head++) {
            float *first = heads + head * HEAD_WIDTH + pair, *second = first + HEAD_WIDTH / 2;
            float rotated_first = *first * cosine - *second * sine;
            *second = *first * sine + *second * cosine;
            *first = rotated_first;
        }
    }
}

static void attend(Transformer *t, size_t layer, size_t token, size_t head) {
    size_t visible = t->position + token + 1;
    size_t key_head = head / (HEADS / KEY_HEADS);
    const float *query = t->queries + token * WIDTH + head * HEAD_WIDTH;
    const float *keys = t->keys[layer] + key_head * HEAD_WIDTH;
    const float *values = t->values[layer] + key_head * HEAD_WIDTH;
    float *attended = t->attended + token * WIDTH + head * HEAD_WIDTH;

    float highest = -INFINITY, total = 0;
    for (size_t i = 0; i < visible; i++) {
        t->scores[i] = dot(query, keys + i * KEY_WIDTH, HEAD_WIDTH) / sqrtf(HEAD_WIDTH);
        highest = fmaxf(highest, t->scores[i]);
    }
    for (size_t i = 0; i < visible; i++) {
        t->scores[i] = expf(t->scores[i] - highest);
        total += t->scores[i];
    }
    memset(attended, 0, HEAD_WIDTH * sizeof *attended);
    for (size_t i = 0; i < visible; i++) {
        add_scaled(attended, values + i * KEY_WIDTH, t->scores[i] / total, HEAD_WIDTH);
    }
}

static void add_attention(Transformer *t, size_t layer, size_t batch) {
    size_t first_linear = layer * LINEARS_PER_LAYER;
    float *new_keys = t->keys[layer] + t->position * KEY_WIDTH;
    float *new_values = t->values[layer] + t->position * KEY_WIDTH;

    rms_norm(t->model->attention_norms[layer], t->residual, t->normed, batch);
    project(t, first_linear + QUERY, t->normed, t->queries, batch);
    project(t, first_linear + KEY, t->normed, new_keys, batch);
    project(t, first_linear + VALUE, t->normed, new_values, batch);
    for (size_t token = 0; token < batch; token++) {
        rotate(t->queries + token * WIDTH, HEADS, t->position + token);
        rotate(new_keys + token * KEY_WIDTH, KEY_HEADS, t->position + token);
        for (size_t head = 0; head < HEADS; head++) {
            attend(t, layer, token, head);
        }
    }
    project(t, first_linear + ATTENTION_OUTPUT, t->attended, t->update, batch);
    add_scaled(t->residual, t->update, 1, batch * WIDTH);
}

static void add_feed_forward(Transformer *t, size_t layer, size_t batch) {
    size_t first_linear = layer * LINEARS_PER_LAYER;

    rms_norm(t->model->feed_forward_norms[layer], t->residual, t->normed, batch);
    project(t, first_linear + GATE, t->normed, t->gate, batch);
    project(t, first_linear + UP, t->normed, t->up, batch);
    for (size_t i = 0; i < batch * FEED_FORWARD_WIDTH; i++) {
        t->up[i] *= t->gate[i] / (1 + expf(-t->gate[i]));
    }
    project(t, first_linear + DOWN, t->up, t->update, batch);
    add_scaled(t->residual, t->update, 1, batch * WIDTH);
}

int transformer_predict(Transformer *t, const int *tokens, size_t batch) {
    // A row lookup is never worth sending a matrix for.
    for (size_t token = 0; token < batch; token++) {
        const bf16 *embedding = t->model->embeddings.values + (size_t)tokens[token] * WIDTH;
        for (size_t i = 0; i < WIDTH; i++) {
            t->residual[token * WIDTH + i] = widen(embedding[i]);
        }
    }
    for (size_t layer = 0; layer < LAYERS; layer++) {
        add_attention(t, layer, batch);
        add_feed_forward(t, layer, batch);
    }
    t->position += batch;

    rms_norm(t->model->final_norm, t->residual + (batch - 1) * WIDTH, t->normed, 1);
    project(t, LOGITS, t->normed, t->logits, 1);
    int likeliest = 0;
    for (int id = 1; id < VOCABULARY; id++) {
        if (t->logits[id] > t->logits[likeliest]) {
            likeliest = id;
        }
    }
    return likeliest;
}

void transformer_destroy(Transformer *t) {
    for (int layer = 0; layer < LAYERS; layer++) {
        free(t->keys[layer]);
        free(t->values[layer]);
    }
    free(t->residual);
    free(t->normed);
    free(t->queries);
    free(t->attended);
    free(t->gate);
    free(t->up);
    free(t->update);
    free(t);
}
