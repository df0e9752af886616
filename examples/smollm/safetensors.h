// Maps a safetensors file and finds its BF16 tensors.
#ifndef SAFETENSORS_H
#define SAFETENSORS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef uint16_t bf16;

// A BF16 value is the upper half of a float.
static inline float widen(bf16 value) {
    uint32_t bits = (uint32_t)value << 16;
    float wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

typedef struct {
    const char *path;
    unsigned char *bytes;
    size_t size;
    size_t data_start;
    // The JSON header, without white space.
    char *header;
} Safetensors;

Safetensors safetensors_open(const char *path);

// `shape` is as in the header, such as "[192,576]". The values last until the file is closed.
const bf16 *safetensors_find(const Safetensors *file, const char *name, const char *shape,
                             size_t value_count);

void safetensors_close(Safetensors *file);

#endif
