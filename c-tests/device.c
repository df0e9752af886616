// Adapters, a device's choices and how a host overrides them, and structs of other releases.
#include "fixtures.h"

static sluice_device_info info_with(sluice_device_desc desc) {
    sluice_device *device;
    OK(sluice_device_create(&desc, &device));
    sluice_device_info info = info_of(device);
    info.transfer_reason = NULL;
    sluice_device_destroy(device);
    return info;
}

static void an_adapter_is_chosen_by_index_or_name(void) {
    sluice_adapter_list *list;
    uint32_t count = 0;
    OK(sluice_adapter_list_create(&list, &count));
    CHECK(count > 0);
    sluice_adapter_info listed = {.struct_size = sizeof listed};
    INVALID(sluice_adapter_list_get(list, count, &listed), "there is no adapter");
    for (uint32_t index = 0; index < count; index++) {
        OK(sluice_adapter_list_get(list, index, &listed));
        CHECK(listed.index == index && listed.memory_size > 0 && listed.driver[0] != '\0');
        CHECK(listed.kind >= SLUICE_ADAPTER_DISCRETE && listed.kind <= SLUICE_ADAPTER_OTHER);
        if (listed.unusable) {
            continue;
        }
        CHECK(listed.api_version >= (1U << 22 | 2U << 12));
        char number[16];
        snprintf(number, sizeof number, "%u", index);
        const char *spellings[] = {number, listed.name, listed.name + 1};
        for (size_t i = 0; i < COUNT(spellings); i++) {
            sluice_device_desc desc = {.struct_size = sizeof desc, .adapter = spellings[i]};
            sluice_adapter_info chosen = {.struct_size = sizeof chosen};
            sluice_device *device;
            OK(sluice_device_create(&desc, &device));
            OK(sluice_device_get_adapter(device, &chosen));
            CHECK(strcmp(chosen.name, listed.name) == 0);
            sluice_device_destroy(device);
        }
    }
    sluice_adapter_list_destroy(list);
}

static void the_defaults_are_bounded_and_explained(void) {
    sluice_device *device;
    OK(sluice_device_create(NULL, &device));
    sluice_device_info info = info_of(device);
    CHECK(info.workers >= 1 && info.workers <= 8);
    CHECK(info.staging_size >= 64 * KIB && info.staging_size <= 256 * MIB);
    CHECK(info.max_buffer_size >= 128 * MIB && strlen(info.transfer_reason) > 0);

    OK(sluice_device_set_transfer_queue(device, SLUICE_QUEUE_COMPUTE));
    info = info_of(device);
    CHECK(info.transfer_queue == SLUICE_QUEUE_COMPUTE);
    CHECK(info.transfer_family == info.compute_family && info.transfer_index == info.compute_index);
    check_usable(device);
    sluice_device_destroy(device);
}

static void the_environment_fills_what_the_descriptor_leaves_zero(void) {
    sluice_device_desc desc = {.struct_size = sizeof desc};
    sluice_device *device;
    setenv("SLUICE_STAGING", "0.5 MiB", 1);
    setenv("SLUICE_WORKERS", "1", 1);
    setenv("SLUICE_TRANSFER_QUEUE", "Compute", 1);
    setenv("SLUICE_UNIFIED_MEMORY", "OFF", 1);
    OK(sluice_device_create(&desc, &device));
    sluice_device_info info = info_of(device);
    CHECK(info.staging_size == 512 * KIB && info.workers == 1);
    CHECK(strstr(info.transfer_reason, "SLUICE_TRANSFER_QUEUE") != NULL);
    CHECK(!(info.features & SLUICE_FEATURE_UNIFIED_MEMORY));
    sluice_device_destroy(device);
    unsetenv("SLUICE_UNIFIED_MEMORY");

    const char *variables[] = {"SLUICE_STAGING", "SLUICE_WORKERS", "SLUICE_TRANSFER_QUEUE"};
    for (size_t i = 0; i < COUNT(variables); i++) {
        setenv(variables[i], "plenty", 1);
        INVALID(sluice_device_create(&desc, &device), variables[i]);
        CHECK(strstr(sluice_last_error(), "plenty") != NULL);
        unsetenv(variables[i]);
    }
    setenv("SLUICE_DEVICE", "abacus", 1);
    FAILS(sluice_device_create(&desc, &device), SLUICE_ERROR_NO_DEVICE, "abacus");
    unsetenv("SLUICE_DEVICE");
}

static void the_descriptor_wins_over_the_environment(void) {
    const char *variables[] = {"SLUICE_STAGING", "SLUICE_WORKERS", "SLUICE_TRANSFER_QUEUE",
                               "SLUICE_DEVICE"};
    for (size_t i = 0; i < COUNT(variables); i++) {
        setenv(variables[i], "plenty", 1);
    }
    sluice_device_desc desc = {.struct_size = sizeof desc,
                               .transfer_queue = SLUICE_QUEUE_COMPUTE,
                               .adapter = "0",
                               .workers = 1,
                               .disabled_features =
                                   SLUICE_FEATURE_UNIFIED_MEMORY | SLUICE_FEATURE_HOST_IMPORT |
                                   SLUICE_FEATURE_COOPERATIVE_MATRICES | SLUICE_FEATURE_RAM_CACHE,
                               .staging_size = MIB};
    sluice_device_info info = info_with(desc);
    CHECK(info.transfer_queue == SLUICE_QUEUE_COMPUTE && info.workers == 1);
    CHECK(info.staging_size == MIB && info.features == 0 && info.cooperative_types == 0);
    for (size_t i = 0; i < COUNT(variables); i++) {
        unsetenv(variables[i]);
    }
}

static void count_line(void *user, uint32_t level, const char *message) {
    CHECK(level >= SLUICE_LOG_ERROR && level <= SLUICE_LOG_INFO);
    CHECK(message[0] != '\0' && !strchr(message, '\n'));
    __atomic_fetch_add((int *)user + level, 1, __ATOMIC_RELAXED);
}

static void the_log_gets_choices_and_warnings(void) {
    int lines[SLUICE_LOG_INFO + 1] = {0};
    sluice_device_desc desc = {.struct_size = sizeof desc, .log = count_line, .log_user = lines};
    sluice_device *device;
    OK(sluice_device_create(&desc, &device));
    CHECK(lines[SLUICE_LOG_INFO] > 0);

    int warnings = lines[SLUICE_LOG_WARNING];
    char less_than_a_page[16];
    sluice_pinned *pinned;
    OK(sluice_pinned_register(device, less_than_a_page, sizeof less_than_a_page, &pinned));
    sluice_pinned_destroy(pinned);
    sluice_device_destroy(device);
    CHECK(lines[SLUICE_LOG_WARNING] == warnings + 1 && lines[SLUICE_LOG_ERROR] == 0);
}

static void an_older_host_has_shorter_structs(void) {
    sluice_device_desc desc = {.struct_size = offsetof(sluice_device_desc, staging_size),
                               .workers = 1,
                               .staging_size = 1}; // An error, if it were read.
    sluice_device *device;
    OK(sluice_device_create(&desc, &device));
    sluice_device_info info = {.struct_size = offsetof(sluice_device_info, staging_size),
                               .staging_size = 7};
    OK(sluice_device_get_info(device, &info));
    CHECK(info.workers == 1 && info.staging_size == 7);
    CHECK(info.struct_size == offsetof(sluice_device_info, staging_size));
    info.struct_size = sizeof(void *);
    FAILS(sluice_device_get_info(device, &info), SLUICE_ERROR_INVALID_ARGUMENT, "struct_size");
    sluice_device_destroy(device);
}

static void a_newer_host_has_longer_structs(void) {
    struct {
        sluice_device_desc known;
        uint64_t added;
    } desc = {{.struct_size = sizeof desc, .workers = 1}, 1};
    struct {
        sluice_device_info known;
        uint64_t added;
    } info = {{.struct_size = sizeof info}, 7};
    sluice_device *device;
    FAILS(sluice_device_create(&desc.known, &device), SLUICE_ERROR_UNSUPPORTED, "update");
    desc.added = 0;
    OK(sluice_device_create(&desc.known, &device));
    OK(sluice_device_get_info(device, &info.known));
    CHECK(info.known.workers == 1 && info.added == 0);
    sluice_device_destroy(device);
}

int main(void) {
    sluice_device_destroy(open_device(0));
    an_adapter_is_chosen_by_index_or_name();
    the_defaults_are_bounded_and_explained();
    the_environment_fills_what_the_descriptor_leaves_zero();
    the_descriptor_wins_over_the_environment();
    the_log_gets_choices_and_warnings();
    an_older_host_has_shorter_structs();
    a_newer_host_has_longer_structs();
    return 0;
}
