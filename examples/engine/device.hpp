// The engine's own Vulkan instance and device, with Sluice living inside them.
#pragma once

#include "check.hpp"
#include <map>
#include <mutex>

class Device {
  public:
    Device();
    Device(const Device &) = delete;
    ~Device();

    std::mutex &lock_of(sluice_queue queue);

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
    // By family and index. Complete before Sluice's threads start, so lookups need no lock.
    std::map<std::pair<uint32_t, uint32_t>, std::mutex> queue_locks;
};
