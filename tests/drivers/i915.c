// Preloaded in place of the i915 kernel driver, so that ANV opens the GPU whose PCI ID is in
// SLUICE_TEST_PCI_ID. Buffers are parts of a sparse file, and work is done once it is submitted.
// Debian packages such a library for amdgpu, but not for Intel.
#include <errno.h>
#include <libdrm/i915_drm.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xf86drm.h>

#define GIB (1ULL << 30)
// A buffer is at its handle times this in the file.
#define BUFFER_SPACING (8 * GIB)
#define MOST_HANDLES (1U << 24)

static drmPciDeviceInfo chip = {.vendor_id = 0x8086};
static drmPciBusInfo bus;
static char path[32];
static char *nodes[DRM_NODE_MAX] = {[DRM_NODE_PRIMARY] = path, [DRM_NODE_RENDER] = path};
static drmDevice gpu = {.nodes = nodes,
                        .available_nodes = 1 << DRM_NODE_RENDER,
                        .bustype = DRM_BUS_PCI,
                        .businfo.pci = &bus,
                        .deviceinfo.pci = &chip};

__attribute__((constructor)) static void start(void) {
    const char *id = getenv("SLUICE_TEST_PCI_ID");
    int file = memfd_create("i915", MFD_CLOEXEC);
    if (!id || file < 0 || ftruncate(file, (off_t)(MOST_HANDLES * BUFFER_SPACING)) != 0) {
        perror("i915.c needs SLUICE_TEST_PCI_ID and a sparse file");
        abort();
    }
    // ANV prints a shader a few characters at a time.
    setvbuf(stderr, NULL, _IOFBF, BUFSIZ);
    chip.device_id = (uint16_t)strtoul(id, NULL, 16);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
}

int drmGetDevices2(uint32_t flags, drmDevicePtr devices[], int max_devices) {
    (void)flags;
    if (devices && max_devices > 0) {
        devices[0] = &gpu;
    }
    return 1;
}

int drmGetDevice2(int fd, uint32_t flags, drmDevicePtr *device) {
    (void)fd;
    return drmGetDevices2(flags, device, 1) - 1;
}

void drmFreeDevice(drmDevicePtr *device) {
    *device = NULL;
}

void drmFreeDevices(drmDevicePtr devices[], int count) {
    for (int i = 0; i < count; i++) {
        drmFreeDevice(&devices[i]);
    }
}

static uint32_t new_handle(void) {
    static uint32_t last;
    return __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED);
}

// A caller asks twice: first for the length, and then with room for the bytes.
static void answer(struct drm_i915_query_item *item, const void *bytes, size_t size) {
    if (item->length > 0) {
        memcpy((void *)(uintptr_t)item->data_ptr, bytes, size); // NOLINT(performance-no-int-to-ptr)
    }
    item->length = (int32_t)size;
}

// One slice with four subslices of 16 execution units. No kernel's code depends on these numbers.
static void answer_topology(struct drm_i915_query_item *item) {
    struct drm_i915_query_topology_info head = {.max_slices = 1,
                                                .max_subslices = 4,
                                                .max_eus_per_subslice = 16,
                                                .subslice_offset = 1,
                                                .subslice_stride = 1,
                                                .eu_offset = 2,
                                                .eu_stride = 2};
    unsigned char bytes[sizeof head + 10];
    memset(bytes, 0xff, sizeof bytes);
    memcpy(bytes, &head, sizeof head);
    bytes[sizeof head] = 0x1;
    bytes[sizeof head + 1] = 0xf;
    answer(item, bytes, sizeof bytes);
}

// 32 GiB of RAM. With SLUICE_TEST_DISCRETE, also 8 GiB on the card, behind a BAR of 256 MiB.
static void answer_memory(struct drm_i915_query_item *item) {
    struct drm_i915_query_memory_regions head = {.num_regions = 1};
    struct drm_i915_memory_region_info regions[] = {
        {.region.memory_class = I915_MEMORY_CLASS_SYSTEM,
         .probed_size = 32 * GIB,
         .unallocated_size = 32 * GIB},
        {.region.memory_class = I915_MEMORY_CLASS_DEVICE,
         .probed_size = 8 * GIB,
         .unallocated_size = 8 * GIB,
         .probed_cpu_visible_size = GIB / 4,
         .unallocated_cpu_visible_size = GIB / 4}};
    unsigned char bytes[sizeof head + sizeof regions];
    head.num_regions += getenv("SLUICE_TEST_DISCRETE") != NULL;
    memcpy(bytes, &head, sizeof head);
    memcpy(bytes + sizeof head, regions, sizeof regions);
    answer(item, bytes, sizeof bytes);
}

static void query(const struct drm_i915_query *list) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    struct drm_i915_query_item *items = (void *)(uintptr_t)list->items_ptr;
    for (struct drm_i915_query_item *item = items; item < items + list->num_items; item++) {
        if (item->query_id == DRM_I915_QUERY_MEMORY_REGIONS) {
            answer_memory(item);
        } else if (item->query_id == DRM_I915_QUERY_TOPOLOGY_INFO ||
                   item->query_id == DRM_I915_QUERY_GEOMETRY_SUBSLICES) {
            answer_topology(item);
        } else {
            item->length = -EINVAL;
        }
    }
}

static int parameter(int name) {
    switch (name) {
    case I915_PARAM_CS_TIMESTAMP_FREQUENCY:
        return 19200000;
    case I915_PARAM_MMAP_GTT_VERSION:
        return 4;
    default:
        // Most of the others ask whether the kernel has a feature.
        return 1;
    }
}

static void name_driver(struct drm_version *version) {
    static const char name[] = "i915";
    char *texts[] = {version->name, version->date, version->desc};
    for (int i = 0; i < 3 && texts[i]; i++) {
        memcpy(texts[i], name, sizeof name - 1);
    }
    version->name_len = version->date_len = version->desc_len = sizeof name - 1;
}

// Gives the error number. What needs no answer succeeds.
static int serve(unsigned long request, void *argument) {
    struct drm_i915_gem_context_param *context = argument;
    struct drm_i915_gem_mmap_offset *mapping = argument;
    struct drm_i915_gem_userptr *import = argument;
    struct drm_i915_getparam *wanted = argument;
    switch (request) {
    case DRM_IOCTL_VERSION:
        name_driver(argument);
        return 0;
    case DRM_IOCTL_GET_CAP:
        ((struct drm_get_cap *)argument)->value = 1;
        return 0;
    case DRM_IOCTL_SYNCOBJ_CREATE:
        ((struct drm_syncobj_create *)argument)->handle = new_handle();
        return 0;
    case DRM_IOCTL_I915_GETPARAM:
        *wanted->value = parameter(wanted->param);
        return 0;
    case DRM_IOCTL_I915_QUERY:
        query(argument);
        return 0;
    case DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM:
        context->value = context->param == I915_CONTEXT_PARAM_GTT_SIZE ? 1ULL << 48 : 0;
        return 0;
    case DRM_IOCTL_I915_GEM_CREATE:
        ((struct drm_i915_gem_create *)argument)->handle = new_handle();
        return 0;
    case DRM_IOCTL_I915_GEM_CREATE_EXT:
        ((struct drm_i915_gem_create_ext *)argument)->handle = new_handle();
        return 0;
    case DRM_IOCTL_I915_GEM_USERPTR:
        import->handle = new_handle();
        return import->user_size == 0 ? EINVAL : 0;
    case DRM_IOCTL_I915_GEM_MMAP_OFFSET:
        mapping->offset = mapping->handle * BUFFER_SPACING;
        return 0;
    default:
        return 0;
    }
}

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) != DRM_IOCTL_BASE) {
        return (int)syscall(SYS_ioctl, fd, request, argument);
    }
    // Callers pass the request as an int or as a long, and the kernel reads 32 bits.
    int failure = serve((uint32_t)request, argument);
    if (failure) {
        errno = failure;
    }
    return failure ? -1 : 0;
}
