// The engine's own Vulkan instance and device, with Sluice living inside them.
#pragma once

#include "check.hpp"
#include <mutex>

class Device {
  public:
    Device();
    Device(const Device &) = delete;
    ~Device();

    // One for all queues: validation loses track of ownership if two threads submit at once.
    std::mutex queue_lock;
    VkPhysicalDevice physical = VK_NULL_HANDLE;
    VkDevice handle = VK_NULL_HANDLE;
    sluice_queue compute_queue{};
    sluice_device *sluice = nullptr;
    std::string name;
    bool runs_on_cpu = false;

  private:
    void create_instance();
    void choose_adapter();
    void create_and_adopt();

    VkInstance instance = VK_NULL_HANDLE;
};
