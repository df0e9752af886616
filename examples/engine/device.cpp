#include "device.hpp"

#include <vector>

namespace {

constexpr uint32_t api_version = VK_API_VERSION_1_2;
constexpr int exit_skipped = 77;

void lock_queue(void *device, uint32_t /*family*/, uint32_t /*index*/) {
    static_cast<Device *>(device)->queue_lock.lock();
}

void unlock_queue(void *device, uint32_t /*family*/, uint32_t /*index*/) {
    static_cast<Device *>(device)->queue_lock.unlock();
}

uint32_t first_compute_family(VkPhysicalDevice physical) {
    uint32_t count = 0;
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, nullptr);
    std::vector<VkQueueFamilyProperties> families(count);
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families.data());
    for (uint32_t family = 0; family < count; family++) {
        if (families[family].queueFlags & VK_QUEUE_COMPUTE_BIT) {
            return family;
        }
    }
    die("the device has no compute queue", exit_skipped);
}

} // namespace

Device::Device() {
    create_instance();
    choose_adapter();
    create_and_adopt();
}

Device::~Device() {
    sluice_device_destroy(sluice);
    vkDestroyDevice(handle, nullptr);
    vkDestroyInstance(instance, nullptr);
}

void Device::create_instance() {
    VkApplicationInfo application{VK_STRUCTURE_TYPE_APPLICATION_INFO};
    application.apiVersion = api_version;
    VkInstanceCreateInfo info{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO};
    info.pApplicationInfo = &application;
    const VkResult created = vkCreateInstance(&info, nullptr, &instance);
    if (created == VK_ERROR_INCOMPATIBLE_DRIVER) {
        die("there is no Vulkan driver", exit_skipped);
    }
    check(created, "vkCreateInstance");
}

void Device::choose_adapter() {
    uint32_t count = 0;
    CHECK(vkEnumeratePhysicalDevices(instance, &count, nullptr));
    std::vector<VkPhysicalDevice> adapters(count);
    CHECK(vkEnumeratePhysicalDevices(instance, &count, adapters.data()));

    int best_rank = -1;
    for (VkPhysicalDevice adapter : adapters) {
        VkPhysicalDeviceDriverProperties driver{
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
        VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &driver};
        vkGetPhysicalDeviceProperties2(adapter, &all);
        const VkPhysicalDeviceProperties &properties = all.properties;
        // A layer may show lavapipe as a discrete GPU.
        const bool on_cpu = driver.driverID == VK_DRIVER_ID_MESA_LLVMPIPE ||
                            properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
        const bool discrete = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
        const int rank = on_cpu ? 0 : (discrete ? 2 : 1);
        if (properties.apiVersion >= api_version && rank > best_rank) {
            best_rank = rank;
            physical = adapter;
            name = properties.deviceName;
            runs_on_cpu = on_cpu;
        }
    }
    if (physical == VK_NULL_HANDLE) {
        die("there is no device of Vulkan 1.2", exit_skipped);
    }
    compute_queue = {first_compute_family(physical), 0};
}

void Device::create_and_adopt() {
    // The draft is what the engine would create without Sluice.
    const float priority = 1;
    VkDeviceQueueCreateInfo queue{VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO};
    queue.queueFamilyIndex = compute_queue.family;
    queue.queueCount = 1;
    queue.pQueuePriorities = &priority;
    VkPhysicalDeviceVulkan12Features features{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
    features.timelineSemaphore = VK_TRUE;
    VkDeviceCreateInfo draft{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &features};
    draft.queueCreateInfoCount = 1;
    draft.pQueueCreateInfos = &queue;

    sluice_host_desc host{sizeof host};
    host.api_version = api_version;
    host.get_instance_proc_addr = reinterpret_cast<sluice_vk_function>(vkGetInstanceProcAddr);
    host.instance = instance;
    host.physical_device = physical;
    host.compute_queue = compute_queue;

    sluice_requirements *requirements = nullptr;
    sluice_requirements_info wanted{sizeof wanted};
    CHECK(sluice_requirements_create(&host, nullptr, &draft, &requirements));
    CHECK(sluice_requirements_get_info(requirements, &wanted));
    const auto *create_info = static_cast<const VkDeviceCreateInfo *>(wanted.create_info);
    CHECK(vkCreateDevice(physical, create_info, nullptr, &handle));

    host.device = handle;
    host.create_info = create_info;
    host.transfer_queues = wanted.transfer_queues;
    host.transfer_queue_count = wanted.transfer_queue_count;
    host.lock_queue = lock_queue;
    host.unlock_queue = unlock_queue;
    host.queue_user = this;
    CHECK(sluice_device_adopt(&host, nullptr, &sluice));
    sluice_requirements_destroy(requirements);
}
