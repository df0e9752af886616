// A model's tensors and metadata, from a GGUF file that is written here.
#include "fixtures.h"
#include <unistd.h>

enum { ROWS = 2, COLUMNS = 32, GGUF_Q8_1 = 9, Q8_1_BLOCK = 36 };
enum { GGUF_I16 = 3, GGUF_F32 = 6, GGUF_BOOL = 7, GGUF_STRING = 8, GGUF_ARRAY = 9, GGUF_U64 = 10 };

static char path[] = "/tmp/sluice-model-XXXXXX";
static FILE *file;
static float matrix[ROWS * COLUMNS];

static void put(const void *bytes, size_t size) {
    CHECK(fwrite(bytes, 1, size, file) == size);
}

static void put_number(uint64_t number, size_t size) {
    put(&number, size);
}

static void put_string(const char *text) {
    put_number(strlen(text), 8);
    put(text, strlen(text));
}

static void put_key(const char *key, uint32_t type) {
    put_string(key);
    put_number(type, 4);
}

static void put_tensor(const char *name, uint32_t type, uint64_t offset) {
    put_string(name);
    put_number(2, 4);
    put_number(COLUMNS, 8);
    put_number(ROWS, 8);
    put_number(type, 4);
    put_number(offset, 8);
}

static void write_model(void) {
    static const uint8_t blocks[ROWS * Q8_1_BLOCK];
    for (size_t i = 0; i < COUNT(matrix); i++) {
        matrix[i] = (float)i;
    }
    file = fdopen(mkstemp(path), "w");
    CHECK(file != NULL);
    put("GGUF", 4);
    put_number(3, 4);
    put_number(2, 8);
    put_number(5, 8);
    put_key("tokens", GGUF_ARRAY);
    put_number(GGUF_STRING, 4);
    put_number(2, 8);
    put_string("one");
    put_string("three");
    put_key("signed", GGUF_I16);
    put_number(0xfffe, 2);
    put_key("large", GGUF_U64);
    put_number(UINT64_MAX - 1, 8);
    put_key("float", GGUF_F32);
    put(&matrix[3], 4);
    put_key("bool", GGUF_BOOL);
    put_number(1, 1);
    put_tensor("matrix", 0, 0);
    put_tensor("blocks", GGUF_Q8_1, sizeof matrix);
    while (ftell(file) % 32 != 0) {
        put_number(0, 1);
    }
    put(matrix, sizeof matrix);
    put(blocks, sizeof blocks);
    CHECK(fclose(file) == 0);
}

static sluice_tensor_info find_tensor(const sluice_model *model, const char *name) {
    sluice_tensor_info tensor = {.struct_size = sizeof tensor};
    OK(sluice_model_find_tensor(model, name, &tensor));
    return tensor;
}

static sluice_value find_value(const sluice_model *model, const char *key, uint32_t kind) {
    sluice_value value = {.struct_size = sizeof value};
    OK(sluice_model_find_value(model, key, &value));
    CHECK(value.kind == kind && strcmp(value.key, key) == 0);
    return value;
}

static void tensors_are_found_by_name_and_index(const sluice_model *model) {
    sluice_model_info info = {.struct_size = sizeof info};
    OK(sluice_model_get_info(model, &info));
    CHECK(info.format == SLUICE_FORMAT_GGUF && info.tensor_count == 2 && info.key_count == 5);

    sluice_tensor_info first = {.struct_size = sizeof first}, second = find_tensor(model, "blocks");
    OK(sluice_model_get_tensor(model, 0, &first));
    CHECK(strcmp(first.name, "matrix") == 0 && strcmp(first.path, path) == 0);
    CHECK(first.weight_type == SLUICE_TYPE_F32 && first.size == sizeof matrix);
    CHECK(first.dimension_count == 2 && first.shape[0] == ROWS && first.shape[1] == COLUMNS);
    CHECK(second.index == 1 && second.weight_type == 0 && strcmp(second.type_name, "Q8_1") == 0);
    CHECK(second.size / ROWS == Q8_1_BLOCK && second.offset == first.offset + first.size);
    INVALID(sluice_model_get_tensor(model, 2, &first), "no tensor 2");
    INVALID(sluice_model_find_tensor(model, "absent", &first), "no tensor absent");

    float some[2];
    OK(sluice_model_read_tensor(model, 0, 5 * sizeof(float), some, sizeof some));
    CHECK(some[0] == 5 && some[1] == 6);
    OK(sluice_model_read_tensor(model, 0, first.size, NULL, 0));
    INVALID(sluice_model_read_tensor(model, 0, first.size - 1, some, 2), "matrix has 256 bytes");
}

static void values_have_their_kinds(const sluice_model *model) {
    CHECK(find_value(model, "signed", SLUICE_VALUE_INTEGER).integer == -2);
    CHECK((uint64_t)find_value(model, "large", SLUICE_VALUE_LARGE_INTEGER).integer ==
          UINT64_MAX - 1);
    CHECK(find_value(model, "float", SLUICE_VALUE_FLOAT).real == 3);
    CHECK(find_value(model, "bool", SLUICE_VALUE_BOOL).integer == 1);

    sluice_value tokens = {.struct_size = sizeof tokens}, token = tokens;
    OK(sluice_model_get_value(model, 4, &tokens));
    CHECK(tokens.kind == SLUICE_VALUE_ARRAY && tokens.length == 2);
    OK(sluice_array_get(tokens.array, 0, &token));
    CHECK(token.kind == SLUICE_VALUE_TEXT && token.key == NULL);
    CHECK(token.length == 3 && strcmp(token.text, "one") == 0);
    INVALID(sluice_array_get(tokens.array, 2, &token), "no item 2");
    INVALID(sluice_model_get_value(model, 5, &token), "no key 5");
    INVALID(sluice_model_find_value(model, "absent", &token), "no key absent");
}

static void null_is_refused(const sluice_model *model) {
    sluice_model *other = NULL;
    sluice_tensor_info tensor = {.struct_size = sizeof tensor};
    sluice_value value = {.struct_size = sizeof value};
    INVALID(sluice_model_open(NULL, &other), "`path` is NULL");
    INVALID(sluice_model_open(path, NULL), "`out` is NULL");
    INVALID(sluice_model_get_info(model, NULL), "`info` is NULL");
    INVALID(sluice_model_get_tensor(NULL, 0, &tensor), "`model` is NULL");
    INVALID(sluice_model_find_tensor(model, NULL, &tensor), "`name` is NULL");
    INVALID(sluice_model_read_tensor(model, 0, 0, NULL, 1), "`destination` is NULL");
    INVALID(sluice_model_get_value(model, 0, NULL), "`value` is NULL");
    INVALID(sluice_model_find_value(model, NULL, &value), "`key` is NULL");
    INVALID(sluice_array_get(NULL, 0, &value), "`array` is NULL");
    CHECK(other == NULL && tensor.name == NULL && value.kind == 0);
}

static void a_tensor_is_a_source(const sluice_model *model) {
    const sluice_tensor_info tensor = find_tensor(model, "matrix");
    sluice_device *device = open_device(0);
    sluice_buffer *buffer = new_buffer(device, tensor.size);
    float back[COUNT(matrix)];
    sluice_point point;
    OK(sluice_upload(buffer, 0, tensor.data, tensor.size, NULL, &point));
    OK(sluice_download(buffer, 0, back, sizeof back, &point, &point));
    OK(sluice_wait(device, &point, SLUICE_FOREVER));
    for (size_t i = 0; i < COUNT(matrix); i++) {
        CHECK(back[i] == matrix[i]);
    }
    sluice_buffer_destroy(buffer);
    sluice_device_destroy(device);
}

static void a_file_cut_short_is_an_error(const sluice_model *model) {
    sluice_model *other = NULL;
    float value;
    CHECK(truncate(path, (off_t)find_tensor(model, "matrix").offset) == 0);
    FAILS(sluice_model_read_tensor(model, 0, 0, &value, sizeof value), SLUICE_ERROR_IO, path);
    FAILS(sluice_model_open(path, &other), SLUICE_ERROR_IO, "cut off: matrix");
    CHECK(unlink(path) == 0);
    FAILS(sluice_model_open(path, &other), SLUICE_ERROR_IO, "No such file");
}

int main(void) {
    sluice_model *model = NULL;
    write_model();
    OK(sluice_model_open(path, &model));
    tensors_are_found_by_name_and_index(model);
    values_have_their_kinds(model);
    null_is_refused(model);
    a_tensor_is_a_source(model);
    a_file_cut_short_is_an_error(model);
    sluice_model_destroy(model);
    return 0;
}
