// An exclusive VkBuffer with memory of its own.
#pragma once

#include "device.hpp"

enum class Memory : uint8_t { gpu, host };

class Buffer {
  public:
    Buffer(const Device &device, VkDeviceSize size, Memory place);
    Buffer(const Buffer &) = delete;
    ~Buffer();

    VkBufferCreateInfo create_info{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO};
    VkBuffer handle = VK_NULL_HANDLE;
    // Null in GPU memory.
    void *mapped = nullptr;

  private:
    VkDevice device;
    VkDeviceMemory memory = VK_NULL_HANDLE;
};
