#include "options.h"

#include "fail.h"
#include <stdio.h>
#include <stdlib.h>

enum { MIB = 1 << 20, MAX_BUDGET_MIB = 1 << 20 };

static const char usage[] =
    "Usage: smollm [OPTION...] MODEL.safetensors ID...\n"
    "\n"
    "Continues the token ids with SmolLM2-135M, on the CPU and then with Sluice.\n"
    "Exits with 1 if the two differ, and with 2 after an error.\n"
    "\n"
    "  --budget MIB      GPU memory for the weights (default: 32)\n"
    "  --tokens COUNT    The most tokens to generate (default: 16)\n"
    "  --always-offload  Offload every linear layer, even where the CPU would be faster\n";

static long parse_number(const char *meaning, const char *text, long least, long most) {
    if (!text) {
        fail("%s needs a value", meaning);
    }
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *end != '\0' || number < least || number > most) {
        fail("%s must be a number from %ld to %ld, not '%s'", meaning, least, most, text);
    }
    return number;
}

Options options_parse(int argc, char **argv) {
    Options options = {.budget = 32 * MIB, .max_new_tokens = 16};
    Tokens *prompt = &options.prompt;
    for (int i = 1; i < argc; i++) {
        const char *word = argv[i];
        if (strcmp(word, "--help") == 0) {
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        } else if (strcmp(word, "--budget") == 0) {
            options.budget = (uint64_t)parse_number(word, argv[++i], 1, MAX_BUDGET_MIB) * MIB;
        } else if (strcmp(word, "--tokens") == 0) {
            options.max_new_tokens = (size_t)parse_number(word, argv[++i], 1, MAX_POSITIONS - 1);
        } else if (strcmp(word, "--always-offload") == 0) {
            options.always_offload = true;
        } else if (strncmp(word, "--", 2) == 0) {
            fail("there is no option %s; see --help", word);
        } else if (!options.model_path) {
            options.model_path = word;
        } else if (prompt->count < MAX_POSITIONS) {
            prompt->ids[prompt->count++] = (int)parse_number("a token id", word, 0, VOCABULARY - 1);
        }
    }
    if (prompt->count == 0) {
        fail("give a model file and at least one token id; see --help");
    }
    if (prompt->count + options.max_new_tokens > MAX_POSITIONS) {
        fail("the prompt and --tokens exceed the model's %d positions", MAX_POSITIONS);
    }
    return options;
}
