// A llama.cpp whose model parameters have another layout and size, or with BINDING a user of it.
#include <stddef.h>

enum { WORDS = 40 };

struct parameters {
    size_t words[WORDS];
};

struct parameters llama_model_default_params(void);
size_t llama_model_load_from_file(const char *path, struct parameters given);

#ifdef BINDING
// An optimising compiler may make this a jump, which leaves no trace of the binding on the stack.
size_t load(const char *path, struct parameters given) {
    return llama_model_load_from_file(path, given);
}
#else
struct parameters llama_model_default_params(void) {
    return (struct parameters){{0, 1, 2}};
}

size_t llama_model_load_from_file(const char *path, struct parameters given) {
    size_t sum = (size_t)path[0];
    for (size_t at = 0; at < WORDS; at++) {
        sum += (at + 1) * given.words[at];
    }
    return sum;
}
#endif
