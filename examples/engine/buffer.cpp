#include "buffer.hpp"

namespace {

uint32_t memory_type(VkPhysicalDevice physical, uint32_t allowed, Memory place) {
    const VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    const VkMemoryPropertyFlags mappable =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    const VkMemoryPropertyFlags needed = place == Memory::gpu ? local : mappable;
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(physical, &memory);
    // A type that is both local and mappable may be a small window, so it comes last.
    for (const VkMemoryPropertyFlags compared : {local | mappable, needed}) {
        for (uint32_t type = 0; type < memory.memoryTypeCount; type++) {
            const VkMemoryPropertyFlags flags = memory.memoryTypes[type].propertyFlags;
            if ((allowed >> type & 1) && (flags & compared) == needed) {
                return type;
            }
        }
    }
    die("no memory type suits a buffer");
}

} // namespace

Buffer::Buffer(const Device &device, VkDeviceSize size, Memory place) : device(device.handle) {
    create_info.size = size;
    create_info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                        VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    create_info.sharingMode = VK_SHARING_MODE_EXCLUSIVE;
    CHECK(vkCreateBuffer(device.handle, &create_info, nullptr, &handle));

    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device.handle, handle, &needs);
    VkMemoryAllocateInfo allocation{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO};
    allocation.allocationSize = needs.size;
    allocation.memoryTypeIndex = memory_type(device.physical, needs.memoryTypeBits, place);
    CHECK(vkAllocateMemory(device.handle, &allocation, nullptr, &memory));
    CHECK(vkBindBufferMemory(device.handle, handle, memory, 0));
    if (place == Memory::host) {
        CHECK(vkMapMemory(device.handle, memory, 0, VK_WHOLE_SIZE, 0, &mapped));
    }
}

Buffer::~Buffer() {
    vkDestroyBuffer(device, handle, nullptr);
    vkFreeMemory(device, memory, nullptr);
}
