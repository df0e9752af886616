// Runs a model through llama.h alone, since most of llama.cpp's builds come without programs.
//
// Usage: drive [OPTION...] STEP...
//
// These options are those of llama.cpp's own programs, with all layers on the GPU by default:
//   -m FILE, -ngl N, -ot PATTERN=BUFFER, -dev NAME, -ts A,B, --mmap, --no-mmap, -c N, -ub N, -t N,
//   -fa on|off, --no-op-offload, --moe-cache-mib N, -v
// These are its own:
//   --logits FILE    Writes every logit that a step asks for.
//   --read-weights   Prints a digest of each matmul's weight, as an evaluation callback sees it.
//   --retry          Prints "failed" after a batch that cannot be decoded, and tries it once more.
//
// Each step prints a line with its name and the seconds that llama.cpp spent decoding:
//   logits=N    Reads a prompt of N tokens, and asks for the logits of each.
//   prompt=N    Reads a prompt of N tokens, and asks for the logits of the last.
//   generate=N  Reads N tokens, one at a time.
//   token=N     Goes on with this token.
//   clear       Forgets the tokens that were read.
//   batch=N     Goes on in a new context, with an -ub of N.
//   other=N     Makes a second context with a -c of N, which only takes memory.
//   hook=TEXT   Calls drive_hook(TEXT), which a preloaded library defines.
//   abandon     Starts on a token and exits, without waiting for it or freeing anything.
//   devices     Prints each device's name, free bytes and description first.
//   -           Takes further steps from stdin.
//
// The tokens are 0, 1, 2 and so on, so that every run routes alike. The build defines
// HAS_LOAD_MODE and HAS_MOE_CACHE where llama.h has those settings.
#include <dlfcn.h>
#include <inttypes.h>
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_OVERRIDES = 8, MOST_DEVICES = 128 };

struct run {
    const char *path;
    struct llama_model_params model_params;
    struct llama_context_params context_params;
    struct llama_model_tensor_buft_override overrides[MOST_OVERRIDES + 1];
    int override_count;
    ggml_backend_dev_t devices[2];
    float shares[MOST_DEVICES];
    FILE *logits;
    struct llama_model *model;
    struct llama_context *context, *other;
    ggml_threadpool_t threads;
    bool retries, abandons;
    int next_token;
    int64_t microseconds;
};

static bool verbose;

__attribute__((noreturn)) static void fail(const char *problem, const char *subject) {
    fprintf(stderr, "drive: %s %s\n", problem, subject);
    exit(1);
}

static bool is(const char *text, const char *word) {
    return strcmp(text, word) == 0;
}

static int number(const char *text) {
    char *end = NULL;
    long value = strtol(text, &end, 10);
    if (end == text || *end != '\0' || value < 0 || value > INT32_MAX) {
        fail("a count is expected in place of", text);
    }
    return (int)value;
}

static void log_text(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (verbose || level == GGML_LOG_LEVEL_ERROR) {
        fputs(text, stderr);
    }
}

static uint64_t digest_of(const struct ggml_tensor *tensor) {
    size_t size = ggml_nbytes(tensor);
    unsigned char *bytes = malloc(size);
    if (!bytes) {
        fail("there is no memory to read", tensor->name);
    }
    ggml_backend_tensor_get(tensor, bytes, 0, size);
    // This is FNV-1a.
    uint64_t digest = 0xcbf29ce484222325;
    for (size_t at = 0; at < size; at++) {
        digest = (digest ^ bytes[at]) * 0x100000001b3;
    }
    free(bytes);
    return digest;
}

// Experts are left out, since llama.cpp itself fills in only those that the router has chosen.
static bool read_weight(struct ggml_tensor *node, bool asking, void *unused) {
    (void)unused;
    if (asking) {
        return is(ggml_op_name(node->op), "MUL_MAT") && strstr(node->src[0]->name, ".weight");
    }
    printf("weight %s %016" PRIx64 "\n", node->src[0]->name, digest_of(node->src[0]));
    return true;
}

static ggml_backend_buffer_type_t buffer_type_named(const char *name) {
    for (size_t index = 0; index < ggml_backend_dev_count(); index++) {
        ggml_backend_buffer_type_t type = ggml_backend_dev_buffer_type(ggml_backend_dev_get(index));
        if (is(ggml_backend_buft_name(type), name)) {
            return type;
        }
    }
    fail("there is no buffer type", name);
}

static void add_override(struct run *run, char *text) {
    char *sign = strrchr(text, '=');
    if (!sign || run->override_count == MOST_OVERRIDES) {
        fail("-ot cannot take", text);
    }
    *sign = '\0';
    run->overrides[run->override_count].pattern = text;
    run->overrides[run->override_count++].buft = buffer_type_named(sign + 1);
    run->model_params.tensor_buft_overrides = run->overrides;
}

static void choose_device(struct run *run, const char *name) {
    run->devices[0] = ggml_backend_dev_by_name(name);
    if (!run->devices[0]) {
        fail("there is no device", name);
    }
    run->model_params.devices = run->devices;
}

static void share_layers(struct run *run, char *text) {
    for (int device = 0; text && device < MOST_DEVICES; device++) {
        run->shares[device] = (float)number(strsep(&text, ","));
    }
    run->model_params.tensor_split = run->shares;
}

static void choose_mapping(struct run *run, bool mapped) {
#ifdef HAS_LOAD_MODE
    run->model_params.load_mode = mapped ? LLAMA_LOAD_MODE_MMAP : LLAMA_LOAD_MODE_NONE;
#else
    run->model_params.use_mmap = mapped;
#endif
}

static bool take_flag(struct run *run, const char *name) {
    if (is(name, "--mmap") || is(name, "--no-mmap")) {
        choose_mapping(run, is(name, "--mmap"));
    } else if (is(name, "--no-op-offload")) {
        run->context_params.op_offload = false;
    } else if (is(name, "--read-weights")) {
        run->context_params.cb_eval = read_weight;
    } else if (is(name, "--retry")) {
        run->retries = true;
    } else if (is(name, "-v")) {
        verbose = true;
    } else {
        return false;
    }
    return true;
}

static void take_setting(struct run *run, const char *name, char *value) {
    struct llama_context_params *context = &run->context_params;
    if (!value) {
        fail("a value must follow", name);
    } else if (is(name, "-m")) {
        run->path = value;
    } else if (is(name, "-ngl")) {
        run->model_params.n_gpu_layers = number(value);
    } else if (is(name, "-ot")) {
        add_override(run, value);
    } else if (is(name, "-dev")) {
        choose_device(run, value);
    } else if (is(name, "-ts")) {
        share_layers(run, value);
    } else if (is(name, "-c")) {
        context->n_ctx = context->n_batch = number(value);
    } else if (is(name, "-ub")) {
        context->n_ubatch = number(value);
    } else if (is(name, "-t")) {
        context->n_threads = context->n_threads_batch = number(value);
    } else if (is(name, "-fa")) {
        context->flash_attn_type =
            is(value, "on") ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
#ifdef HAS_MOE_CACHE
    } else if (is(name, "--moe-cache-mib")) {
        context->moe_cache_size = (size_t)number(value) << 20;
#endif
    } else if (is(name, "--logits")) {
        run->logits = fopen(value, "wb");
        if (!run->logits) {
            fail("cannot write", value);
        }
    } else {
        fail("this build has no option", name);
    }
}

// llama.cpp's own programs keep the CPU's threads from one split to the next, and so does this.
static ggml_threadpool_t start_threads(int count) {
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    ggml_threadpool_t (*start)(struct ggml_threadpool_params *) =
        ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu), "ggml_threadpool_new");
    struct ggml_threadpool_params params = ggml_threadpool_params_default(count);
    return start(&params);
}

// The model is loaded by the first step that needs it.
static struct llama_context *context_of(struct run *run) {
    if (!run->model) {
        run->model = llama_model_load_from_file(run->path, run->model_params);
        if (!run->model) {
            fail("cannot load", run->path);
        }
        run->threads = start_threads(run->context_params.n_threads);
    }
    if (!run->context) {
        run->context = llama_init_from_model(run->model, run->context_params);
        if (!run->context) {
            fail("cannot make a context for", run->path);
        }
        llama_attach_threadpool(run->context, run->threads, NULL);
    }
    return run->context;
}

// Asks for the logits of the last `outputs` tokens.
static void decode(struct run *run, int count, int outputs) {
    struct llama_context *context = context_of(run);
    int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(run->model));
    int position = llama_memory_seq_pos_max(llama_get_memory(context), 0) + 1;
    struct llama_batch batch = llama_batch_init(count, 0, 1);
    for (int at = 0; at < count; at++) {
        batch.token[at] = run->next_token++ % vocabulary;
        batch.pos[at] = position + at;
        batch.n_seq_id[at] = 1;
        batch.seq_id[at][0] = 0;
        batch.logits[at] = (int8_t)(at >= count - outputs);
    }
    batch.n_tokens = count;
    int64_t start = ggml_time_us();
    int status = llama_decode(context, batch);
    if (status != 0 && run->retries) {
        puts("failed");
        status = llama_decode(context, batch);
    }
    if (status != 0) {
        fail("cannot decode with", run->path);
    }
    if (run->abandons) {
        exit(0);
    }
    llama_synchronize(context);
    run->microseconds += ggml_time_us() - start;
    for (int at = count - outputs; run->logits && at < count; at++) {
        fwrite(llama_get_logits_ith(context, at), sizeof(float), vocabulary, run->logits);
    }
    llama_batch_free(batch);
}

static void print_devices(void) {
    for (size_t index = 0; index < ggml_backend_dev_count(); index++) {
        size_t free_bytes = 0, total_bytes = 0;
        ggml_backend_dev_t device = ggml_backend_dev_get(index);
        ggml_backend_dev_memory(device, &free_bytes, &total_bytes);
        printf("device %s %zu %s\n", ggml_backend_dev_name(device), free_bytes,
               ggml_backend_dev_description(device));
    }
}

static void make_other_context(struct run *run, int size) {
    struct llama_context_params params = run->context_params;
    params.n_ctx = size;
    context_of(run);
    llama_free(run->other);
    run->other = llama_init_from_model(run->model, params);
    if (!run->other) {
        fail("cannot make a second context for", run->path);
    }
}

static void call_hook(const char *text) {
    void (*hook)(const char *) = dlsym(RTLD_DEFAULT, "drive_hook");
    if (!hook) {
        fail("no library defines", "drive_hook");
    }
    hook(text ? text : "");
}

static void take_step(struct run *run, char *text) {
    const char *name = strsep(&text, "=");
    int count = text && !is(name, "hook") ? number(text) : 1;
    run->microseconds = 0;
    if (is(name, "logits") || is(name, "prompt")) {
        decode(run, count, is(name, "logits") ? count : 1);
    } else if (is(name, "generate")) {
        for (int token = 0; token < count; token++) {
            decode(run, 1, 1);
        }
    } else if (is(name, "token")) {
        run->next_token = count;
    } else if (is(name, "other")) {
        make_other_context(run, count);
    } else if (is(name, "hook")) {
        call_hook(text);
    } else if (is(name, "abandon")) {
        run->abandons = true;
        decode(run, 1, 1);
    } else if (is(name, "clear")) {
        llama_memory_clear(llama_get_memory(context_of(run)), false);
    } else if (is(name, "batch")) {
        llama_free(run->context);
        run->context = NULL;
        run->context_params.n_ubatch = count;
        context_of(run);
    } else if (is(name, "devices")) {
        print_devices();
    } else {
        fail("there is no step", name);
    }
    printf("step %s %.6f\n", name, (double)run->microseconds / 1e6);
    // Whoever waits for this line may then read the logits.
    if (run->logits && (fflush(run->logits) != 0 || ferror(run->logits))) {
        fail("cannot write", "the logits");
    }
    fflush(stdout);
}

int main(int count, char **words) {
    static struct run run = {.path = "no model"};
    llama_log_set(log_text, NULL);
    ggml_backend_load_all();
    llama_backend_init();
    run.model_params = llama_model_default_params();
    run.model_params.n_gpu_layers = 999;
    run.context_params = llama_context_default_params();
    run.context_params.n_threads = run.context_params.n_threads_batch = 1;
    for (int at = 1; at < count; at++) {
        if (is(words[at], "-")) {
            char step[128];
            while (scanf("%127s", step) == 1) {
                take_step(&run, step);
            }
        } else if (words[at][0] != '-') {
            take_step(&run, words[at]);
        } else if (!take_flag(&run, words[at])) {
            take_setting(&run, words[at], words[at + 1]);
            at++;
        }
    }
    llama_free(run.other);
    llama_free(run.context);
    llama_model_free(run.model);
    llama_backend_free();
    return 0;
}
