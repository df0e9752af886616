// Times Sluice's feed-forward block beside the same ops in ggml's Vulkan backend, with all experts
// on the GPU, and checks that the two agree. `./dev bench matmul` runs it.
#include <err.h>
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <math.h>
#include <sluice.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#define CHECK(call) ((call) == SLUICE_OK ? (void)0 : errx(1, "%s", sluice_last_error()))
#define TYPE(name)                                                                                 \
    { #name, SLUICE_TYPE_##name, GGML_TYPE_##name }

typedef struct {
    const char *name;
    uint32_t sluice;
    enum ggml_type ggml;
} Type;

static const Type types[] = {
    TYPE(Q4_K),    TYPE(Q2_K),   TYPE(Q3_K),   TYPE(Q4_1),    TYPE(Q5_0),
    TYPE(Q5_1),    TYPE(IQ4_NL), TYPE(IQ4_XS), TYPE(IQ3_XXS), TYPE(IQ3_S),
    TYPE(IQ2_XXS), TYPE(IQ2_XS), TYPE(IQ2_S),  TYPE(NVFP4),   TYPE(Q8_0),
    TYPE(Q4_0),    TYPE(Q5_K),   TYPE(Q6_K),   TYPE(MXFP4),
};

typedef struct {
    int64_t experts, chosen, width, hidden, large_batch;
    // A timing has so many calls, each with ids of its own, so that the GPU's L2 cannot serve them.
    int64_t calls;
} Shape;

static const Shape qwen3_30b_a3b = {128, 8, 2048, 768, 512, 32}, tiny = {4, 2, 256, 256, 16, 2};

// The weights repeat a prime number of runs of 256, so that no two experts are alike.
enum { MATRICES = 3, RUN = 256, RUNS = 1009, ROUNDS = 15, MOST_EXPERTS = 128, MOST_CALLS = 32 };
// ggml may round x to 8 bits and sum in F16.
static const double tolerance = 0.05;

// What both sides get, and the buffer for the last call's result.
typedef struct {
    const Shape *shape;
    int64_t batch;
    float *x, *weights, *y;
    int32_t *ids;
    size_t x_size, routing_size;
} Batch;

static void *allocate(size_t size) {
    void *memory = malloc(size);
    if (memory == NULL) {
        errx(1, "there is no memory for %zu bytes", size);
    }
    return memory;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static float *random_floats(size_t count, double least, double most) {
    float *values = allocate(count * sizeof *values);
    for (size_t at = 0; at < count; at++) {
        values[at] = (float)(least + (most - least) * drand48());
    }
    return values;
}

// Gate, up and down, one after another.
static char *random_matrices(const Type *type, size_t matrix_size) {
    float *values = random_floats(RUNS * RUN, -0.05, 0.05), *importance = random_floats(RUN, 1, 1);
    const size_t size = MATRICES * matrix_size, pool_size = RUNS * ggml_row_size(type->ggml, RUN);
    char *bytes = allocate(size + pool_size);
    ggml_quantize_chunk(type->ggml, values, bytes, 0, RUNS, RUN, importance);
    for (size_t at = pool_size; at < size; at += pool_size) {
        memcpy(bytes + at, bytes, pool_size);
    }
    free(values);
    free(importance);
    return bytes;
}

static Batch random_batch(const Shape *shape, int64_t tokens) {
    const size_t choices = tokens * shape->chosen, x_size = tokens * shape->width * sizeof(float);
    const Batch batch = {
        .shape = shape,
        .batch = tokens,
        .x = random_floats(tokens * shape->width, -1, 1),
        .weights = random_floats(choices, 0, 1),
        .y = allocate(x_size),
        .ids = allocate(shape->calls * choices * sizeof(int32_t)),
        .x_size = x_size,
        .routing_size = choices * sizeof(int32_t),
    };
    for (int64_t token = 0; token < shape->calls * tokens; token++) {
        int32_t shuffled[MOST_EXPERTS] = {0};
        for (int32_t id = 0; id < shape->experts; id++) {
            const long place = lrand48() % (id + 1);
            shuffled[id] = shuffled[place];
            shuffled[place] = id;
        }
        memcpy(batch.ids + token * shape->chosen, shuffled, shape->chosen * sizeof(int32_t));
    }
    return batch;
}

typedef struct {
    struct ggml_context *context;
    ggml_backend_buffer_t inputs;
    ggml_gallocr_t scratch;
    struct ggml_cgraph *graph;
    struct ggml_tensor *y;
} GgmlSide;

// The ops that llama.cpp makes for a layer, in the order that lets the backend fuse them.
static struct ggml_tensor *add_layer(const GgmlSide *side, struct ggml_tensor *const matrices[],
                                     struct ggml_tensor *x, struct ggml_tensor *ids,
                                     struct ggml_tensor *weights) {
    struct ggml_context *context = side->context;
    struct ggml_tensor *gate = ggml_mul_mat_id(context, matrices[0], x, ids);
    struct ggml_tensor *up = ggml_mul_mat_id(context, matrices[1], x, ids);
    struct ggml_tensor *hidden = ggml_swiglu_split(context, gate, up);
    struct ggml_tensor *all = ggml_mul_mat_id(context, matrices[2], hidden, ids);
    all = ggml_mul(context, all, weights);
    struct ggml_tensor *sum = NULL;
    for (int64_t choice = 0; choice < all->ne[1]; choice++) {
        struct ggml_tensor *one =
            ggml_view_2d(context, all, all->ne[0], all->ne[2], all->nb[2], choice * all->nb[1]);
        ggml_build_forward_expand(side->graph, one);
        sum = sum == NULL ? one : ggml_add(context, sum, one);
    }
    ggml_build_forward_expand(side->graph, sum);
    return sum;
}

static GgmlSide ggml_side(ggml_backend_t gpu, const Type *type, const char *bytes,
                          const Batch *in) {
    const Shape *shape = in->shape;
    const struct ggml_init_params parameters = {.mem_size = 16 << 20, .no_alloc = true};
    GgmlSide side = {.context = ggml_init(parameters)};
    struct ggml_context *context = side.context;
    struct ggml_tensor *const matrices[MATRICES] = {
        ggml_new_tensor_3d(context, type->ggml, shape->width, shape->hidden, shape->experts),
        ggml_new_tensor_3d(context, type->ggml, shape->width, shape->hidden, shape->experts),
        ggml_new_tensor_3d(context, type->ggml, shape->hidden, shape->width, shape->experts),
    };
    struct ggml_tensor *x = ggml_new_tensor_3d(context, GGML_TYPE_F32, shape->width, 1, in->batch);
    struct ggml_tensor *weights =
        ggml_new_tensor_3d(context, GGML_TYPE_F32, 1, shape->chosen, in->batch);
    struct ggml_tensor *ids[MOST_CALLS];
    const int64_t calls = shape->calls;
    for (int64_t call = 0; call < calls; call++) {
        ids[call] = ggml_new_tensor_2d(context, GGML_TYPE_I32, shape->chosen, in->batch);
    }
    if ((side.inputs = ggml_backend_alloc_ctx_tensors(context, gpu)) == NULL) {
        errx(1, "ggml has no GPU memory for the experts in %s", type->name);
    }
    for (size_t at = 0; at < MATRICES; at++) {
        const size_t size = ggml_nbytes(matrices[at]);
        ggml_backend_tensor_set(matrices[at], bytes + at * size, 0, size);
    }
    ggml_backend_tensor_set(x, in->x, 0, in->x_size);
    ggml_backend_tensor_set(weights, in->weights, 0, in->routing_size);
    side.graph = ggml_new_graph(context);
    for (int64_t call = 0; call < calls; call++) {
        const int32_t *chosen = in->ids + call * in->batch * shape->chosen;
        ggml_backend_tensor_set(ids[call], chosen, 0, in->routing_size);
        side.y = add_layer(&side, matrices, x, ids[call], weights);
    }
    side.scratch = ggml_gallocr_new(ggml_backend_get_default_buffer_type(gpu));
    if (!ggml_gallocr_alloc_graph(side.scratch, side.graph)) {
        errx(1, "ggml has no GPU memory for a batch of %d", (int)in->batch);
    }
    return side;
}

static double time_ggml(ggml_backend_t gpu, const GgmlSide *side) {
    const double start = seconds();
    if (ggml_backend_graph_compute(gpu, side->graph) != GGML_STATUS_SUCCESS) {
        errx(1, "ggml's graph failed");
    }
    return seconds() - start;
}

static sluice_buffer *filled_buffer(sluice_device *device, const void *bytes, size_t size) {
    sluice_buffer *buffer;
    sluice_point done;
    CHECK(sluice_buffer_create(device, size, &buffer));
    CHECK(sluice_upload(buffer, 0, bytes, size, NULL, &done));
    CHECK(sluice_wait(device, &done, SLUICE_FOREVER));
    return buffer;
}

static sluice_feed_forward *sluice_block(sluice_device *device, const Type *type,
                                         const Shape *shape, const char *bytes, size_t size) {
    const uint64_t widening[] = {shape->experts, shape->hidden, shape->width};
    const uint64_t narrowing[] = {shape->experts, shape->width, shape->hidden};
    sluice_tensor_info tensors[MATRICES];
    for (size_t at = 0; at < MATRICES; at++) {
        tensors[at] = (sluice_tensor_info){.struct_size = sizeof tensors[at],
                                           .weight_type = type->sluice,
                                           .shape = at < 2 ? widening : narrowing,
                                           .dimension_count = 3,
                                           .data = bytes + at * size,
                                           .size = size};
    }
    const sluice_feed_forward_layer layer = {
        .gate = tensors, .up = tensors + 1, .down = tensors + 2};
    const sluice_feed_forward_desc desc = {
        .struct_size = sizeof desc, .layers = &layer, .layer_count = 1, .budget = 4 * size};
    sluice_feed_forward *block;
    CHECK(sluice_feed_forward_create(device, &desc, &block));
    return block;
}

static double time_sluice(sluice_device *device, sluice_feed_forward *block,
                          sluice_feed_forward_batch op, const Batch *in) {
    const double start = seconds();
    sluice_point point = {0};
    for (int64_t call = 0; call < in->shape->calls; call++) {
        op.ids_offset = call * in->routing_size;
        CHECK(sluice_feed_forward_run(block, &op, &point, &point));
    }
    CHECK(sluice_wait(device, &point, SLUICE_FOREVER));
    return seconds() - start;
}

static int compare_times(const void *first, const void *second) {
    const double difference = *(const double *)first - *(const double *)second;
    return (difference > 0) - (difference < 0);
}

// The first round compiles the kernels, and a median does not see that.
static double median_microseconds(double times[ROUNDS], const Shape *shape) {
    qsort(times, ROUNDS, sizeof *times, compare_times);
    return times[ROUNDS / 2] / (double)shape->calls * 1e6;
}

// The root mean square of the difference, over that of ggml's result.
static double difference(const GgmlSide *peer, const Batch *ours) {
    float *theirs = allocate(ours->x_size);
    ggml_backend_tensor_get(peer->y, theirs, 0, ours->x_size);
    double off = 0, whole = 0;
    for (size_t at = 0; at < ours->x_size / sizeof *theirs; at++) {
        off += pow(ours->y[at] - theirs[at], 2);
        whole += pow(theirs[at], 2);
    }
    free(theirs);
    return sqrt(off / whole);
}

// Prints a row of the table, and gives whether the two sides agree.
static bool compare(sluice_device *device, sluice_feed_forward *block, ggml_backend_t gpu,
                    const Type *type, const char *bytes, Batch in) {
    const GgmlSide peer = ggml_side(gpu, type, bytes, &in);
    const sluice_feed_forward_batch op = {
        .struct_size = sizeof op,
        .batch = in.batch,
        .experts_per_token = in.shape->chosen,
        .x = filled_buffer(device, in.x, in.x_size),
        .y = filled_buffer(device, in.x, in.x_size),
        .ids = filled_buffer(device, in.ids, in.shape->calls * in.routing_size),
        .weights = filled_buffer(device, in.weights, in.routing_size),
    };
    double our_times[ROUNDS], their_times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        our_times[round] = time_sluice(device, block, op, &in);
        their_times[round] = time_ggml(gpu, &peer);
    }
    sluice_point done;
    CHECK(sluice_download(op.y, 0, in.y, in.x_size, NULL, &done));
    CHECK(sluice_wait(device, &done, SLUICE_FOREVER));
    const double ours = median_microseconds(our_times, in.shape), off = difference(&peer, &in);
    const double theirs = median_microseconds(their_times, in.shape);
    printf("| %s | %d | %.1f | %.1f | %.2fx | %.1e |\n", type->name, (int)in.batch, ours, theirs,
           theirs / ours, off);
    fflush(stdout);

    sluice_buffer *const buffers[] = {op.x, op.y, op.ids, op.weights};
    void *const arrays[] = {in.x, in.y, in.ids, in.weights};
    for (size_t at = 0; at < sizeof arrays / sizeof *arrays; at++) {
        sluice_buffer_destroy(buffers[at]);
        free(arrays[at]);
    }
    ggml_gallocr_free(peer.scratch);
    ggml_backend_buffer_free(peer.inputs);
    ggml_free(peer.context);
    return off < tolerance;
}

static bool compare_type(sluice_device *device, ggml_backend_t gpu, const Type *type,
                         const Shape *shape) {
    const size_t size = ggml_row_size(type->ggml, shape->width) * shape->hidden * shape->experts;
    char *bytes = random_matrices(type, size);
    sluice_feed_forward *block = sluice_block(device, type, shape, bytes, size);
    bool agree = compare(device, block, gpu, type, bytes, random_batch(shape, 1));
    agree &= compare(device, block, gpu, type, bytes, random_batch(shape, shape->large_batch));
    sluice_feed_forward_destroy(block);
    free(bytes);
    return agree;
}

enum { TYPES = sizeof types / sizeof *types };

static size_t index_of_type(const char *name) {
    for (size_t at = 0; at < TYPES; at++) {
        if (strcasecmp(types[at].name, name) == 0) {
            return at;
        }
    }
    errx(2, "%s is no quantised type of Sluice's; the arguments are [--tiny] [TYPE...]", name);
}

int main(int argc, char **argv) {
    const bool is_tiny = argc > 1 && strcmp(argv[1], "--tiny") == 0,
               wants_all = argc == 1 + is_tiny;
    bool is_named[TYPES] = {false}, agree = true;
    for (int at = 1 + is_tiny; at < argc; at++) {
        is_named[index_of_type(argv[at])] = true;
    }
    ggml_backend_load_all();
    ggml_backend_t gpu = ggml_backend_init_by_name("Vulkan0", NULL);
    if (gpu == NULL) {
        errx(1, "ggml has no Vulkan device; on lavapipe, set GGML_VK_VISIBLE_DEVICES=0");
    }
    sluice_device *device;
    sluice_adapter_info adapter = {.struct_size = sizeof adapter};
    CHECK(sluice_device_create(NULL, &device));
    CHECK(sluice_device_get_adapter(device, &adapter));
    printf("Sluice on %s, ggml on %s\n\n", adapter.name,
           ggml_backend_dev_description(ggml_backend_get_device(gpu)));
    puts(
        "| Type | Batch | Sluice, µs | ggml, µs | Speed | Difference |\n|---|---|---|---|---|---|");
    for (size_t at = 0; at < TYPES; at++) {
        if (wants_all || is_named[at]) {
            agree &= compare_type(device, gpu, &types[at], is_tiny ? &tiny : &qwen3_30b_a3b);
        }
    }
    sluice_device_destroy(device);
    ggml_backend_free(gpu);
    if (!agree) {
        errx(1, "the two sides' results differ by more than %g", tolerance);
    }
}
