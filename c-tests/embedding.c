// Sluice inside a host's device, a host inside Sluice's, and two devices side by side.
#include "host.h"
#include "threads_seen.h"

// Several times the staging memory, and a multiple of nothing.
enum { SIZE = 3 * STAGING_SIZE + 5 };

static const sluice_point reached;
static const sluice_device_desc as_discrete = {.struct_size = sizeof as_discrete,
                                               .disabled_features = SLUICE_FEATURE_UNIFIED_MEMORY,
                                               .staging_size = STAGING_SIZE};
static uint8_t *bytes;

static void open_bare_host(host *self) {
    open_host(self);
    self->features.timelineSemaphore = VK_TRUE;
    create_host_device(self, &self->draft);
}

static sluice_device *adopt_as_required(host *self, VkDeviceCreateInfo *draft) {
    sluice_requirements *requirements;
    sluice_requirements_info wanted = {.struct_size = sizeof wanted};
    OK(sluice_requirements_create(&self->desc, &as_discrete, draft, &requirements));
    OK(sluice_requirements_get_info(requirements, &wanted));
    create_host_device(self, wanted.create_info);
    self->desc.transfer_queues = wanted.transfer_queues;
    self->desc.transfer_queue_count = wanted.transfer_queue_count;
    sluice_device *device;
    OK(sluice_device_adopt(&self->desc, &as_discrete, &device));
    if (wanted.transfer_queue_count > 0) {
        CHECK(info_of(device).transfer_family == wanted.transfer_queues[0].family);
        CHECK(info_of(device).transfer_index == wanted.transfer_queues[0].index);
    }
    sluice_requirements_destroy(requirements);
    return device;
}

// The host copies an upload from one half of its buffer to the other, which is then downloaded.
static void check_exclusive_round_trip(host *self, sluice_device *device) {
    const uint32_t family = self->desc.compute_queue.family;
    const host_buffer own = new_exclusive_buffer(self->desc.device, 2 * SIZE);
    sluice_buffer *wrapped;
    OK(sluice_buffer_wrap(device, (uint64_t)own.handle, &own.info, family, &wrapped));
    sluice_buffer_info info = {.struct_size = sizeof info};
    OK(sluice_buffer_get_info(wrapped, &info));
    CHECK(info.vk_buffer == (uint64_t)own.handle && info.size == 2 * SIZE);

    sluice_point uploaded;
    OK(sluice_upload(wrapped, 0, bytes, SIZE, NULL, &uploaded));
    const batch copy = begin_batch(self->desc.device, family);
    OK(sluice_cmd_acquire(copy.commands, wrapped, 0, SIZE));
    vkCmdCopyBuffer(copy.commands, own.handle, own.handle, 1, &(VkBufferCopy){0, SIZE, SIZE});
    OK(sluice_cmd_release(copy.commands, wrapped, SIZE, SIZE));
    OK(sluice_flush(device, &uploaded, SLUICE_FOREVER));
    const sluice_point copied = submit_as_host(self, copy, uploaded);
    CHECK(holds(device, wrapped, SIZE, bytes, SIZE, &copied));
    finish_batch(copy);
    sluice_buffer_destroy(wrapped);
    destroy_host_buffer(self->desc.device, own);
}

static void requirements_without_a_draft_make_a_whole_device(void) {
    host self;
    open_host(&self);
    sluice_device *device = adopt_as_required(&self, NULL);
    check_exclusive_round_trip(&self, device);
    sluice_device_destroy(device);
    CHECK(self.locks_by_sluice > 0);
    close_host(&self);
}

static void requirements_keep_the_draft_and_extend_its_chain(void) {
    host self;
    open_host(&self);
    self.features.hostQueryReset = VK_TRUE;
    sluice_requirements *requirements;
    sluice_requirements_info wanted = {.struct_size = sizeof wanted};
    OK(sluice_requirements_create(&self.desc, NULL, &self.draft, &requirements));
    OK(sluice_requirements_get_info(requirements, &wanted));
    CHECK(self.features.timelineSemaphore && self.features.hostQueryReset);

    const VkDeviceCreateInfo *info = wanted.create_info;
    CHECK(info->pQueueCreateInfos[0].pQueuePriorities[0] == self.queue_info.pQueuePriorities[0]);
    bool has_ours = false;
    for (const VkBaseInStructure *link = info->pNext; link; link = link->pNext) {
        has_ours |= link == (const void *)&self.features;
        // Vulkan forbids this one beside Vulkan12Features.
        CHECK(link->sType != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES);
    }
    CHECK(has_ours);
    sluice_requirements_destroy(requirements);

    sluice_device *device = adopt_as_required(&self, &self.draft);
    check_usable(device);
    sluice_device_destroy(device);
    close_host(&self);
}

static void nothing_optional_is_needed(void) {
    host self;
    open_bare_host(&self);
    sluice_device *device;
    OK(sluice_device_adopt(&self.desc, NULL, &device));
    const sluice_device_info info = info_of(device);
    const uint32_t need_no_extension = SLUICE_FEATURE_UNIFIED_MEMORY | SLUICE_FEATURE_RAM_CACHE;
    CHECK((info.features & ~need_no_extension) == 0 && info.cooperative_types == 0);
    CHECK(info.transfer_queue == SLUICE_QUEUE_COMPUTE);
    sluice_vulkan_info vulkan = {.struct_size = sizeof vulkan};
    OK(sluice_device_get_vulkan(device, &vulkan));
    CHECK(vulkan.device == self.desc.device && vulkan.instance == self.desc.instance);
    CHECK(!vulkan.device_address);

    sluice_pinned *pinned;
    sluice_pinned_info pinned_info = {.struct_size = sizeof pinned_info};
    OK(sluice_pinned_register(device, bytes, SIZE, &pinned));
    OK(sluice_pinned_get_info(pinned, &pinned_info));
    CHECK(pinned_info.refusal != NULL);
    check_exclusive_round_trip(&self, device);
    sluice_pinned_destroy(pinned);
    sluice_device_destroy(device);
    close_host(&self);
}

static void the_hosts_device_outlives_sluice(void) {
    host self;
    open_bare_host(&self);
    for (int adoption = 0; adoption < 2; adoption++) {
        sluice_device *device;
        OK(sluice_device_adopt(&self.desc, &as_discrete, &device));
        check_usable(device);
        sluice_device_destroy(device);
        const batch work = begin_batch(self.desc.device, self.desc.compute_queue.family);
        submit_as_host(&self, work, reached);
        finish_batch(work);
    }
    close_host(&self);
}

static const char *hidden_function;

static PFN_vkVoidFunction device_function(VkDevice device, const char *name) {
    return strcmp(name, hidden_function) == 0 ? NULL : vkGetDeviceProcAddr(device, name);
}

static PFN_vkVoidFunction instance_function(VkInstance instance, const char *name) {
    if (strcmp(name, hidden_function) == 0) {
        return NULL;
    }
    return strcmp(name, "vkGetDeviceProcAddr") == 0 ? (PFN_vkVoidFunction)device_function
                                                    : vkGetInstanceProcAddr(instance, name);
}

static void a_missing_function_is_named(void) {
    host self;
    open_bare_host(&self);
    self.desc.get_instance_proc_addr = (sluice_vk_function)instance_function;
    const char *const names[] = {"vkGetDeviceProcAddr", "vkGetPhysicalDeviceProperties2",
                                 "vkQueueSubmit", "vkWaitSemaphores"};
    sluice_device *device = NULL;
    for (size_t i = 0; i < COUNT(names); i++) {
        hidden_function = names[i];
        FAILS(sluice_device_adopt(&self.desc, NULL, &device), SLUICE_ERROR_UNSUPPORTED, names[i]);
    }
    sluice_requirements *requirements = NULL;
    hidden_function = "vkGetPhysicalDeviceFeatures2";
    FAILS(sluice_requirements_create(&self.desc, NULL, NULL, &requirements),
          SLUICE_ERROR_UNSUPPORTED, hidden_function);
    CHECK(device == NULL && requirements == NULL);
    close_host(&self);
}

static void timelines_are_a_must(void) {
    host self;
    open_host(&self);
    create_host_device(&self, &self.draft);
    sluice_device *device;
    FAILS(sluice_device_adopt(&self.desc, NULL, &device), SLUICE_ERROR_UNSUPPORTED,
          "timelineSemaphore");
    close_host(&self);
}

static void a_wrong_description_is_refused(void) {
    host self;
    open_bare_host(&self);
    sluice_device *device = NULL;
    sluice_host_desc desc = self.desc;
    desc.transfer_queues = &(sluice_queue){desc.compute_queue.family, 1};
    desc.transfer_queue_count = 1;
    INVALID(sluice_device_adopt(&desc, NULL, &device), "created without queue 1");
    desc = self.desc;
    desc.compute_queue.family = 99;
    INVALID(sluice_device_adopt(&desc, NULL, &device), "family 99");

    sluice_requirements *requirements = NULL;
    desc = self.desc;
    desc.create_info = &self.features;
    INVALID(sluice_device_adopt(&desc, NULL, &device), "sType of `host->create_info`");
    INVALID(sluice_requirements_create(&desc, NULL, &self.features, &requirements),
            "sType of `draft`");

    desc = self.desc;
    desc.unlock_queue = NULL;
    INVALID(sluice_device_adopt(&desc, NULL, &device), "unlock_queue");
    desc.lock_queue = NULL;
    INVALID(sluice_device_adopt(&desc, NULL, &device), "SLUICE_HOST_UNSHARED_QUEUES");
    CHECK(device == NULL && requirements == NULL);

    desc.flags = SLUICE_HOST_UNSHARED_QUEUES;
    OK(sluice_device_adopt(&desc, NULL, &device));
    const host_buffer own = new_exclusive_buffer(desc.device, SIZE);
    sluice_buffer *wrapped = NULL;
    INVALID(sluice_buffer_wrap(device, (uint64_t)own.handle, &self.draft, 0, &wrapped), "sType");
    INVALID(sluice_buffer_wrap(device, (uint64_t)own.handle, &own.info, 99, &wrapped), "family 99");
    CHECK(wrapped == NULL);
    destroy_host_buffer(desc.device, own);
    check_usable(device);
    sluice_device_destroy(device);
    close_host(&self);
}

static void a_pause_lets_the_host_wait_for_idle(void) {
    host self;
    open_host(&self);
    sluice_device *device = adopt_as_required(&self, &self.draft);
    sluice_buffer *buffer = new_buffer(device, 2 * SIZE);
    sluice_point before, during;
    OK(sluice_upload(buffer, 0, bytes, SIZE, NULL, &before));
    OK(sluice_device_pause(device, SLUICE_FOREVER));
    OK(sluice_device_pause(device, SLUICE_FOREVER));
    const unsigned locks = self.locks_by_sluice;
    OK(sluice_upload(buffer, SIZE, bytes, SIZE, NULL, &during));
    VK(vkDeviceWaitIdle(self.desc.device));
    OK(sluice_wait(device, &before, 0));

    OK(sluice_device_resume(device));
    const uint64_t a_moment = 20000000;
    FAILS(sluice_wait(device, &during, a_moment), SLUICE_ERROR_TIMEOUT, "");
    CHECK(self.locks_by_sluice == locks);
    OK(sluice_device_resume(device));
    FAILS(sluice_device_resume(device), SLUICE_ERROR_INVALID_STATE, "pause");
    CHECK(holds(device, buffer, SIZE, bytes, SIZE, &during));
    sluice_buffer_destroy(buffer);
    sluice_device_destroy(device);
    close_host(&self);
}

static void waiting_for_the_host_takes_no_cpu(void) {
    host self;
    open_host(&self);
    sluice_device *device = adopt_as_required(&self, &self.draft);
    sluice_buffer *buffer = new_buffer(device, SIZE);
    const batch late = begin_batch(self.desc.device, self.desc.compute_queue.family);
    sluice_point point = {(uint64_t)late.timeline, 1};
    OK(sluice_upload(buffer, 0, bytes, SIZE, &point, &point));
    CHECK(threads_sleep("sluice"));
    submit_as_host(&self, late, reached);
    CHECK(holds(device, buffer, 0, bytes, SIZE, &point));
    finish_batch(late);
    sluice_buffer_destroy(buffer);
    sluice_device_destroy(device);
    close_host(&self);
}

static void the_host_submits_on_sluices_device(sluice_device *device) {
    sluice_vulkan_info vulkan = {.struct_size = sizeof vulkan};
    OK(sluice_device_get_vulkan(device, &vulkan));
    const PFN_vkGetInstanceProcAddr resolve =
        (PFN_vkGetInstanceProcAddr)vulkan.get_instance_proc_addr;
    CHECK(resolve(vulkan.instance, "vkQueueSubmit") != NULL && vulkan.physical_device != NULL);
    const sluice_queue compute = {info_of(device).compute_family, info_of(device).compute_index};
    sluice_buffer *buffer = new_buffer(device, 2 * SIZE);
    sluice_buffer_info info = {.struct_size = sizeof info};
    OK(sluice_buffer_get_info(buffer, &info));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the info holds its VkBuffer as an integer.
    VkBuffer handle = (VkBuffer)info.vk_buffer;

    sluice_point uploaded;
    OK(sluice_upload(buffer, 0, bytes, SIZE, NULL, &uploaded));
    const batch copy = begin_batch(vulkan.device, compute.family);
    vkCmdCopyBuffer(copy.commands, handle, handle, 1, &(VkBufferCopy){0, SIZE, SIZE});
    OK(sluice_flush(device, &uploaded, SLUICE_FOREVER));
    void *queue;
    OK(sluice_device_lock_queue(device, compute, &queue));
    FAILS(sluice_device_lock_queue(device, compute, &queue), SLUICE_ERROR_INVALID_STATE, "already");
    const sluice_point copied = submit_batch(copy, queue, uploaded);
    OK(sluice_device_unlock_queue(device, compute));
    CHECK(holds(device, buffer, SIZE, bytes, SIZE, &copied));

    FAILS(sluice_device_unlock_queue(device, compute), SLUICE_ERROR_INVALID_STATE, "not locked");
    INVALID(sluice_device_lock_queue(device, (sluice_queue){99, 0}, &queue), "99");
    finish_batch(copy);
    sluice_buffer_destroy(buffer);
}

static void check_copy(sluice_device *from, sluice_device *to) {
    sluice_buffer *source = new_buffer(from, SIZE + 1), *target = new_buffer(to, SIZE + 3);
    sluice_point point;
    OK(sluice_upload(source, 1, bytes, SIZE, NULL, &point));
    OK(sluice_copy(target, 3, source, 1, SIZE, &point, &point));
    OK(sluice_copy(target, 0, source, 0, 0, &point, &point));
    CHECK(holds(to, target, 3, bytes, SIZE, &point));
    INVALID(sluice_copy(target, 4, source, 0, SIZE, NULL, &point), "destination");
    INVALID(sluice_copy(target, 0, source, 2, SIZE, NULL, &point), "source");
    INVALID(sluice_copy(source, 1, source, 0, 2, NULL, &point), "overlap");
    sluice_buffer_destroy(source);
    sluice_buffer_destroy(target);
}

static void copies_within_and_between_devices(sluice_device *device) {
    host self;
    open_host(&self);
    sluice_device *adopted = adopt_as_required(&self, NULL);
    check_copy(device, device);
    check_copy(device, adopted);
    check_copy(adopted, device);
    sluice_device_destroy(adopted);
    close_host(&self);
}

static void another_devices_buffer_or_point_is_refused(sluice_device *device) {
    sluice_device *other = open_device(0);
    sluice_buffer *ours = new_buffer(device, SIZE), *theirs = new_buffer(other, SIZE);
    sluice_point foreign, done;
    OK(sluice_upload(theirs, 0, bytes, SIZE, NULL, &foreign));
    const char *wrong_point = "point belongs to another device";
    INVALID(sluice_wait(device, &foreign, 0), wrong_point);
    INVALID(sluice_flush(device, &foreign, 0), wrong_point);
    INVALID(sluice_join(device, &foreign, 1, &done), wrong_point);
    INVALID(sluice_upload(ours, 0, bytes, SIZE, &foreign, &done), wrong_point);

    const char *wrong_buffer = "buffer belongs to another device";
    const sluice_upload_region region = {theirs, 0, bytes, SIZE};
    INVALID(sluice_upload_batch(device, &region, 1, NULL, &done), wrong_buffer);
    const sluice_stream_desc desc = {.struct_size = sizeof desc,
                                     .weights = &(sluice_weight){bytes, SIZE},
                                     .weight_count = 1,
                                     .ring_buffers = &theirs,
                                     .ring_buffer_count = 1};
    sluice_stream *stream;
    INVALID(sluice_stream_create(device, &desc, &stream), wrong_buffer);
    check_usable(device);
    sluice_buffer_destroy(ours);
    sluice_buffer_destroy(theirs);
    sluice_device_destroy(other);
}

static void calibration_applies_what_it_reports(void) {
    host self;
    open_host(&self);
    sluice_device *device = adopt_as_required(&self, NULL);
    sluice_calibration result = {.struct_size = sizeof result};
    OK(sluice_device_calibrate(device, &result));
    CHECK(result.link_gbps > 0 && result.upload_gbps > 0 && result.workers > 0);
    CHECK(info_of(device).transfer_queue == result.transfer_queue);
    CHECK(info_of(device).workers == result.workers);
    check_exclusive_round_trip(&self, device);
    sluice_device_destroy(device);
    close_host(&self);
}

static void destroy_returns_while_the_host_blocks_the_queue(void) {
    // Not closed: on a CPU driver, Sluice has to leave a fence on it.
    static host self;
    open_host(&self);
    sluice_device *device = adopt_as_required(&self, &self.draft);
    sluice_buffer *buffer = new_buffer(device, SIZE);
    write_buffer(device, buffer, 0, bytes, SIZE);
    CHECK(holds(device, buffer, 0, bytes, SIZE, NULL) && self.locks_by_sluice > 0);
    const batch gate = begin_batch(self.desc.device, self.desc.compute_queue.family);
    const batch blocked = begin_batch(self.desc.device, self.desc.compute_queue.family);
    submit_as_host(&self, blocked, (sluice_point){(uint64_t)gate.timeline, 1});
    sluice_buffer_destroy(buffer);
    sluice_device_destroy(device);
    const VkSemaphoreSignalInfo open = {
        .sType = VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, .semaphore = gate.timeline, .value = 1};
    VK(vkSignalSemaphore(self.desc.device, &open));
    VK(vkDeviceWaitIdle(self.desc.device));
    finish_batch(blocked);
    finish_batch(gate);
}

int main(void) {
    bytes = random_bytes(SIZE, 1);
    requirements_without_a_draft_make_a_whole_device();
    requirements_keep_the_draft_and_extend_its_chain();
    nothing_optional_is_needed();
    the_hosts_device_outlives_sluice();
    a_missing_function_is_named();
    timelines_are_a_must();
    a_wrong_description_is_refused();
    a_pause_lets_the_host_wait_for_idle();
    waiting_for_the_host_takes_no_cpu();
    calibration_applies_what_it_reports();
    const device_test tests[] = {the_host_submits_on_sluices_device,
                                 copies_within_and_between_devices,
                                 another_devices_buffer_or_point_is_refused};
    run_on_both_routes(tests, COUNT(tests));
    destroy_returns_while_the_host_blocks_the_queue();
    free(bytes);
    return 0;
}
