// A host with a Vulkan instance, device, queue and buffers of its own.
#ifndef HOST_H
#define HOST_H

#include "fixtures.h"
#include <pthread.h>
#include <vulkan/vulkan.h>

#define VK(call) CHECK((call) == VK_SUCCESS)

typedef struct host {
    sluice_host_desc desc;
    VkDeviceQueueCreateInfo queue_info;
    VkPhysicalDeviceVulkan12Features features;
    // One compute queue, and nothing enabled but what `features` has.
    VkDeviceCreateInfo draft;
    // One lock for all queues.
    pthread_mutex_t lock;
    unsigned locks_by_sluice;
} host;

typedef struct host_buffer {
    VkBufferCreateInfo info;
    VkBuffer handle;
    VkDeviceMemory memory;
} host_buffer;

// One submission, with a timeline that it raises to 1.
typedef struct batch {
    VkDevice device;
    VkCommandPool pool;
    VkCommandBuffer commands;
    VkSemaphore timeline;
} batch;

static inline void lock_for_sluice(void *user, uint32_t family, uint32_t index) {
    (void)family, (void)index;
    host *self = user;
    CHECK(pthread_mutex_lock(&self->lock) == 0);
    self->locks_by_sluice++;
}

static inline void unlock_for_sluice(void *user, uint32_t family, uint32_t index) {
    (void)family, (void)index;
    CHECK(pthread_mutex_unlock(&((host *)user)->lock) == 0);
}

static inline uint32_t compute_family_of(VkPhysicalDevice physical) {
    VkQueueFamilyProperties families[16];
    uint32_t count = COUNT(families), family = 0;
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    while (family < count && !(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT)) {
        family++;
    }
    CHECK(family < count);
    return family;
}

// Goes as far as the draft: there is no device yet.
static inline void open_host(host *self) {
    const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .apiVersion = VK_API_VERSION_1_2};
    const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    VkInstance instance;
    VkPhysicalDevice physical;
    uint32_t count = 1;
    if (vkCreateInstance(&info, NULL, &instance) != VK_SUCCESS ||
        vkEnumeratePhysicalDevices(instance, &count, &physical) < 0 || count == 0) {
        skip("there is no Vulkan device");
    }
    static const float priority = 0.5F;
    const uint32_t family = compute_family_of(physical);
    *self = (host){.desc = {.struct_size = sizeof self->desc,
                            .get_instance_proc_addr = (sluice_vk_function)vkGetInstanceProcAddr,
                            .instance = instance,
                            .physical_device = physical,
                            .compute_queue = {family, 0},
                            .lock_queue = lock_for_sluice,
                            .unlock_queue = unlock_for_sluice,
                            .queue_user = self},
                   .queue_info = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                  .queueFamilyIndex = family,
                                  .queueCount = 1,
                                  .pQueuePriorities = &priority},
                   .features = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES},
                   .draft = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             .pNext = &self->features,
                             .queueCreateInfoCount = 1,
                             .pQueueCreateInfos = &self->queue_info}};
    CHECK(pthread_mutex_init(&self->lock, NULL) == 0);
}

static inline void create_host_device(host *self, const VkDeviceCreateInfo *info) {
    VkDevice device;
    VK(vkCreateDevice(self->desc.physical_device, info, NULL, &device));
    self->desc.device = device;
    self->desc.create_info = info;
}

static inline void close_host(host *self) {
    vkDestroyDevice(self->desc.device, NULL);
    vkDestroyInstance(self->desc.instance, NULL);
    CHECK(pthread_mutex_destroy(&self->lock) == 0);
}

static inline host_buffer new_exclusive_buffer(VkDevice device, VkDeviceSize size) {
    host_buffer buffer = {
        .info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                 .size = size,
                 .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT}};
    VK(vkCreateBuffer(device, &buffer.info, NULL, &buffer.handle));
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device, buffer.handle, &needs);
    const VkMemoryAllocateInfo allocation = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                             .allocationSize = needs.size,
                                             .memoryTypeIndex =
                                                 __builtin_ctz(needs.memoryTypeBits)};
    VK(vkAllocateMemory(device, &allocation, NULL, &buffer.memory));
    VK(vkBindBufferMemory(device, buffer.handle, buffer.memory, 0));
    return buffer;
}

static inline void destroy_host_buffer(VkDevice device, host_buffer buffer) {
    vkDestroyBuffer(device, buffer.handle, NULL);
    vkFreeMemory(device, buffer.memory, NULL);
}

static inline batch begin_batch(VkDevice device, uint32_t family) {
    batch work = {.device = device};
    const VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                            .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    const VkSemaphoreCreateInfo semaphore = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                             .pNext = &type};
    VK(vkCreateSemaphore(device, &semaphore, NULL, &work.timeline));
    const VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .queueFamilyIndex = family};
    VK(vkCreateCommandPool(device, &pool, NULL, &work.pool));
    const VkCommandBufferAllocateInfo allocation = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = work.pool,
        .commandBufferCount = 1};
    VK(vkAllocateCommandBuffers(device, &allocation, &work.commands));
    const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    VK(vkBeginCommandBuffer(work.commands, &begin));
    return work;
}

// The caller holds the queue's lock. `after` may be all zero.
static inline sluice_point submit_batch(batch work, VkQueue queue, sluice_point after) {
    VK(vkEndCommandBuffer(work.commands));
    const sluice_point done = {(uint64_t)work.timeline, 1};
    const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a point holds its VkSemaphore as an integer.
    VkSemaphore awaited = (VkSemaphore)after.semaphore;
    const VkTimelineSemaphoreSubmitInfo values = {
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .waitSemaphoreValueCount = after.semaphore != 0,
        .pWaitSemaphoreValues = &after.value,
        .signalSemaphoreValueCount = 1,
        .pSignalSemaphoreValues = &done.value};
    const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                               .pNext = &values,
                               .waitSemaphoreCount = values.waitSemaphoreValueCount,
                               .pWaitSemaphores = &awaited,
                               .pWaitDstStageMask = &stage,
                               .commandBufferCount = 1,
                               .pCommandBuffers = &work.commands,
                               .signalSemaphoreCount = 1,
                               .pSignalSemaphores = &work.timeline};
    VK(vkQueueSubmit(queue, 1, &info, VK_NULL_HANDLE));
    return done;
}

static inline sluice_point submit_as_host(host *self, batch work, sluice_point after) {
    VkQueue queue;
    vkGetDeviceQueue(work.device, self->desc.compute_queue.family, 0, &queue);
    CHECK(pthread_mutex_lock(&self->lock) == 0);
    const sluice_point done = submit_batch(work, queue, after);
    CHECK(pthread_mutex_unlock(&self->lock) == 0);
    return done;
}

static inline void finish_batch(batch work) {
    const uint64_t done = 1;
    const VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                      .semaphoreCount = 1,
                                      .pSemaphores = &work.timeline,
                                      .pValues = &done};
    VK(vkWaitSemaphores(work.device, &info, UINT64_MAX));
    vkDestroyCommandPool(work.device, work.pool, NULL);
    vkDestroySemaphore(work.device, work.timeline, NULL);
}

#endif
