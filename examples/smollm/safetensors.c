#include "safetensors.h"

#include "fail.h"
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LENGTH_SIZE = 8, MAX_HEADER_SIZE = 100000000 };

static void map_file(Safetensors *file) {
    struct stat status;
    // Without O_NONBLOCK, a named pipe would hang here instead of being refused.
    int descriptor = open(file->path, O_RDONLY | O_NONBLOCK);
    if (descriptor < 0 || fstat(descriptor, &status) != 0) {
        fail("%s: %s", file->path, strerror(errno));
    }
    if (!S_ISREG(status.st_mode) || status.st_size <= LENGTH_SIZE) {
        fail("%s is not a safetensors file", file->path);
    }
    file->size = (size_t)status.st_size;
    file->bytes = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (file->bytes == MAP_FAILED) {
        fail("%s cannot be mapped: %s", file->path, strerror(errno));
    }
    close(descriptor);
}

Safetensors safetensors_open(const char *path) {
    Safetensors file = {.path = path};
    map_file(&file);

    uint64_t header_size;
    memcpy(&header_size, file.bytes, LENGTH_SIZE);
    if (file.bytes[LENGTH_SIZE] != '{' || header_size > MAX_HEADER_SIZE) {
        fail("%s is not a safetensors file", path);
    }
    file.data_start = LENGTH_SIZE + header_size;
    if (file.data_start > file.size) {
        fail("%s is cut off in its header", path);
    }

    file.header = allocate(header_size + 1, 1);
    for (size_t from = LENGTH_SIZE, to = 0; from < file.data_start; from++) {
        if (!isspace(file.bytes[from])) {
            file.header[to++] = (char)file.bytes[from];
        }
    }
    return file;
}

// Gives what follows the first `"key":` in `json`, or "".
static const char *value_of(const char *json, const char *key) {
    char pattern[128];
    snprintf(pattern, sizeof pattern, "\"%s\":", key);
    const char *found = strstr(json, pattern);
    return found ? found + strlen(pattern) : "";
}

static int starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

// A tensor's entry is a flat object with known keys, so searching does the work of a JSON parser.
const bf16 *safetensors_find(const Safetensors *file, const char *name, const char *shape,
                             size_t value_count) {
    char entry[256];
    if (sscanf(value_of(file->header, name), "{%255[^}]", entry) != 1) {
        fail("%s has no tensor %s", file->path, name);
    }
    if (!starts_with(value_of(entry, "dtype"), "\"BF16\"") ||
        !starts_with(value_of(entry, "shape"), shape)) {
        fail("%s: %s is not BF16 of shape %s", file->path, name, shape);
    }

    // 18 digits cannot overflow.
    unsigned long long begin, end;
    if (sscanf(value_of(entry, "data_offsets"), "[%18llu,%18llu", &begin, &end) != 2 ||
        begin > end || end - begin != value_count * sizeof(bf16) ||
        (file->data_start + begin) % sizeof(bf16) != 0) {
        fail("%s: %s has bad offsets", file->path, name);
    }
    if (end > file->size - file->data_start) {
        fail("%s is cut off before the end of %s", file->path, name);
    }
    return (const bf16 *)(file->bytes + file->data_start + begin);
}

void safetensors_close(Safetensors *file) {
    free(file->header);
    munmap(file->bytes, file->size);
}
