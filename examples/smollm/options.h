// The command line.
#ifndef OPTIONS_H
#define OPTIONS_H

#include "model.h"
#include <stdbool.h>

typedef struct {
    int ids[MAX_POSITIONS];
    size_t count;
} Tokens;

typedef struct {
    const char *model_path;
    uint64_t budget;
    size_t max_new_tokens;
    bool always_offload;
    Tokens prompt;
} Options;

Options options_parse(int argc, char **argv);

#endif
