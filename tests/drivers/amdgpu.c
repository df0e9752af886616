// Preloaded ahead of Mesa's stand-in for amdgpu, which has only 4 GiB for all buffers and ignores
// the address that a mapping asks for. Here a buffer takes one page of that, and a mapping is plain
// memory.
#include <dlfcn.h>
#include <libdrm/amdgpu_drm.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/types.h>

int ioctl(int fd, unsigned long request, ...) {
    int (*next)(int, unsigned long, ...);
    *(void **)&next = dlsym(RTLD_NEXT, "ioctl");
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if ((uint32_t)request == DRM_IOCTL_AMDGPU_GEM_CREATE) {
        ((union drm_amdgpu_gem_create *)argument)->in.bo_size = 4096;
    }
    return next(fd, request, argument);
}

// In these tests, only the driver maps a file as shared.
void *mmap64(void *address, size_t size, int access, int flags, int fd, off64_t offset) {
    if (flags & MAP_SHARED) {
        return mmap(address, size, access, flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    }
    return mmap(address, size, access, flags, fd, offset);
}
