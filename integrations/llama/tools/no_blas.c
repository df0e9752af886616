// Preloaded, this makes llama.cpp register no BLAS backend.
#include <stddef.h>

void *ggml_backend_blas_reg(void) {
    return NULL;
}
