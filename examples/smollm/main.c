// An engine that has only CPU code, and hands its linear layers to Sluice: see linear.c.
// It generates text with SmolLM2-135M-Instruct both ways, and compares the tokens.
//
//   ./dev demo   # builds the library and downloads the model
//   make -C examples/smollm
//   model=~/.cache/sluice/models/HuggingFaceTB/SmolLM2-135M-Instruct/model.safetensors
//   france="1 4093 198 1780 314 260 3575 282 4649 47 2 198 1 520 9531 198"
//   target/smollm/smollm --always-offload $model $france
#include "fail.h"
#include "options.h"
#include "transformer.h"
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static Tokens generate(const char *label, const Model *model, Offload *offload,
                       const Options *options) {
    const Tokens *prompt = &options->prompt;
    Transformer *transformer =
        transformer_create(model, offload, prompt->count, prompt->count + options->max_new_tokens);

    double start = seconds_now();
    int latest = transformer_predict(transformer, prompt->ids, prompt->count);
    double prompt_end = seconds_now();
    Tokens answer = {{latest}, 1};
    while (answer.count < options->max_new_tokens && latest != END_OF_TURN) {
        latest = transformer_predict(transformer, &latest, 1);
        answer.ids[answer.count++] = latest;
    }
    double end = seconds_now();
    transformer_destroy(transformer);

    printf("%s ids:", label);
    for (size_t i = 0; i < answer.count; i++) {
        printf(" %d", answer.ids[i]);
    }
    printf("\n%s time: %.3f s for a prompt of %zu, then %.3f s for %zu more\n", label,
           prompt_end - start, prompt->count, end - prompt_end, answer.count - 1);
    return answer;
}

int main(int argc, char **argv) {
    Options options = options_parse(argc, argv);
    sluice_model *file = NULL;
    check(sluice_model_open(options.model_path, &file));
    Model model = model_find(file);

    Tokens on_cpu = generate("CPU", &model, NULL, &options);

    Offload *offload =
        offload_create(&model, options.budget, options.prompt.count, options.always_offload);
    Tokens offloaded = generate("Sluice", &model, offload, &options);
    offload_report(offload);
    offload_destroy(offload);
    sluice_model_destroy(file);

    bool same = on_cpu.count == offloaded.count &&
                memcmp(on_cpu.ids, offloaded.ids, on_cpu.count * sizeof *on_cpu.ids) == 0;
    puts(same ? "The tokens are the same." : "The tokens differ.");
    return same ? EXIT_SUCCESS : EXIT_FAILURE;
}
