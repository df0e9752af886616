#include "queue.hpp"

void record_barrier(VkCommandBuffer commands) {
    VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER};
    barrier.srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_HOST_WRITE_BIT;
    barrier.dstAccessMask =
        VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_HOST_READ_BIT;
    const VkPipelineStageFlags all =
        VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT;
    vkCmdPipelineBarrier(commands, all, all, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

Queue::Queue(Device &device) : device(device) {
    const auto [family, index] = device.compute_queue;
    vkGetDeviceQueue(device.handle, family, index, &queue);

    VkSemaphoreTypeCreateInfo type{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO};
    type.semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE;
    const VkSemaphoreCreateInfo semaphore{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
    CHECK(vkCreateSemaphore(device.handle, &semaphore, nullptr, &timeline));

    VkCommandPoolCreateInfo pool_info{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
    pool_info.flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT;
    pool_info.queueFamilyIndex = family;
    CHECK(vkCreateCommandPool(device.handle, &pool_info, nullptr, &pool));
    VkCommandBufferAllocateInfo allocation{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO};
    allocation.commandPool = pool;
    allocation.commandBufferCount = frame_count;
    CHECK(vkAllocateCommandBuffers(device.handle, &allocation, command_buffers.data()));
}

Queue::~Queue() {
    wait(submissions);
    vkDestroyCommandPool(device.handle, pool, nullptr);
    vkDestroySemaphore(device.handle, timeline, nullptr);
}

Frame Queue::begin() {
    if (submissions >= frame_count) {
        wait(submissions + 1 - frame_count);
    }
    const auto index = static_cast<uint32_t>(submissions % frame_count);
    VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    info.flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT;
    CHECK(vkBeginCommandBuffer(command_buffers[index], &info));
    record_barrier(command_buffers[index]);
    return {command_buffers[index], index};
}

sluice_point Queue::submit(Frame frame, sluice_point after) {
    CHECK(vkEndCommandBuffer(frame.commands));
    const uint64_t done = ++submissions;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a point holds its VkSemaphore as an integer.
    const auto awaited = reinterpret_cast<VkSemaphore>(after.semaphore);
    const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;

    VkTimelineSemaphoreSubmitInfo values{VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO};
    values.waitSemaphoreValueCount = awaited == VK_NULL_HANDLE ? 0 : 1;
    values.pWaitSemaphoreValues = &after.value;
    values.signalSemaphoreValueCount = 1;
    values.pSignalSemaphoreValues = &done;
    VkSubmitInfo info{VK_STRUCTURE_TYPE_SUBMIT_INFO, &values};
    info.waitSemaphoreCount = values.waitSemaphoreValueCount;
    info.pWaitSemaphores = &awaited;
    info.pWaitDstStageMask = &stage;
    info.commandBufferCount = 1;
    info.pCommandBuffers = &frame.commands;
    info.signalSemaphoreCount = 1;
    info.pSignalSemaphores = &timeline;

    const std::lock_guard lock(device.queue_lock);
    CHECK(vkQueueSubmit(queue, 1, &info, VK_NULL_HANDLE));
    return {reinterpret_cast<uint64_t>(timeline), done};
}

void Queue::wait(uint64_t submission) const {
    VkSemaphoreWaitInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO};
    info.semaphoreCount = 1;
    info.pSemaphores = &timeline;
    info.pValues = &submission;
    CHECK(vkWaitSemaphores(device.handle, &info, UINT64_MAX));
}
