// Preloaded, it makes a ggml that rearranges each weight on its way to the GPU.
#include <ggml-backend.h>

void ggml_backend_tensor_copy(const struct ggml_tensor *src, struct ggml_tensor *dst) {
    const char *bytes = src->data;
    size_t size = ggml_nbytes(src), half = size / 2;
    ggml_backend_tensor_set(dst, bytes + half, 0, size - half);
    ggml_backend_tensor_set(dst, bytes, size - half, half);
}
