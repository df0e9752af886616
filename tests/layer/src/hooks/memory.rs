//! Allocations, imports, mappings and memory type bits.

use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;

use ash::vk;

use crate::device::{DEVICES, Device};
use crate::hardware::Heap;
use crate::raw::{self, Allocator, status};
use crate::resources::Allocation;
use crate::settings::Import;

const OUT_OF_MEMORY: vk::Result = vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;

pub fn check_size(device: &Device, what: &str, size: u64) -> Result<(), vk::Result> {
    let limit = device.advertised.max_allocation;
    if size > limit {
        device.scope.error(format!("{what} of {size} bytes exceeds max_allocation, {limit}"));
        return Err(OUT_OF_MEMORY);
    }
    Ok(())
}

pub unsafe extern "system" fn allocate(
    handle: vk::Device,
    info: *const vk::MemoryAllocateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::DeviceMemory,
) -> vk::Result {
    // SAFETY: valid usage.
    let (device, info, import) = unsafe {
        (DEVICES.get(handle), *info, raw::find::<vk::ImportMemoryHostPointerInfoEXT<'_>>(info))
    };
    let import = import.filter(|import| !import.handle_type.is_empty());
    let (size, index) = (info.allocation_size, info.memory_type_index);
    status(|| {
        device.scope.allocation_fault().map_err(|_| OUT_OF_MEMORY)?;
        check_size(&device, "an allocation", size)?;
        let Some(kind) = device.memory.memory_types_as_slice().get(index as usize) else {
            device.scope.error(format!("the device has no memory type {index}"));
            return Err(OUT_OF_MEMORY);
        };
        let heap = Heap::of(device.memory.memory_heaps[kind.heap_index as usize]);
        match import {
            Some(import) => admit_import(&device, import.p_host_pointer as u64, size, index)?,
            None => device.scope.reserve(heap, size)?,
        }
        let heap = import.is_none().then_some(heap);
        let info = info.memory_type_index(device.advertised.memory.driver_type(index));
        // SAFETY: valid usage, with the driver's own memory type.
        let memory = unsafe { device.below.allocate_memory(&info, allocator.as_ref()) }
            .inspect_err(|_| heap.into_iter().for_each(|heap| device.scope.release(heap, size)))?;
        let mappable = kind.property_flags.contains(vk::MemoryPropertyFlags::HOST_VISIBLE);
        device.resources.lock().allocations.insert(memory, Allocation { size, heap, mappable });
        device.note_created(memory);
        // SAFETY: valid usage.
        unsafe { out.write(memory) };
        Ok(())
    })
}

/// NVIDIA's driver refuses read-only pages, and from then on every import.
fn admit_import(device: &Device, address: u64, size: u64, index: u32) -> Result<(), vk::Result> {
    if device.advertised.memory.import_type_bits(!0) & (1 << index) == 0 {
        device.scope.error(format!("host pages cannot be imported into memory type {index}"));
    } else if device.scope.settings().import == Import::Ok
        && !device.has_refused_import.load(SeqCst)
    {
        if is_writable(address, size) {
            return Ok(());
        }
        device.has_refused_import.store(true, SeqCst);
    }
    Err(vk::Result::ERROR_INVALID_EXTERNAL_HANDLE)
}

fn is_writable(address: u64, size: u64) -> bool {
    let maps = std::fs::read("/proc/self/maps").expect("/proc/self/maps is readable");
    let maps = String::from_utf8_lossy(&maps);
    let writable = maps.lines().filter_map(|line| {
        let (range, permissions) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        permissions.starts_with("rw").then_some(hex(start)?..hex(end)?)
    });
    // Mappings are listed in address order, so adjacent ones extend the reach.
    let reach =
        writable.fold(address, |at, range| if range.contains(&at) { range.end } else { at });
    reach - address >= size
}

pub unsafe extern "system" fn free(
    handle: vk::Device,
    memory: vk::DeviceMemory,
    allocator: Allocator<'_>,
) {
    // SAFETY: valid usage.
    let device = unsafe { DEVICES.get(handle) };
    if !device.note_destroyed(memory) {
        return;
    }
    device.check_unused(format_args!("memory {memory:?} was freed"), |batch| {
        batch.uses.iter().any(|used| *used.span.buffer.memory.lock() == memory)
    });
    let allocation = device.resources.lock().allocations.remove(&memory);
    if let Some(Allocation { size, heap: Some(heap), .. }) = allocation {
        device.scope.release(heap, size);
    }
    // SAFETY: the memory is alive, and no submit will use it.
    unsafe { device.below.free_memory(memory, allocator.as_ref()) };
}

fn admit_mapping(device: &Device, memory: vk::DeviceMemory) -> Result<(), vk::Result> {
    if !device.resources.lock().allocations.get(&memory).is_some_and(|known| known.mappable) {
        device.scope.error(format!("memory {memory:?} was mapped but is not host-visible"));
        return Err(vk::Result::ERROR_MEMORY_MAP_FAILED);
    }
    device.scope.allocation_fault()
}

pub unsafe extern "system" fn map(
    handle: vk::Device,
    memory: vk::DeviceMemory,
    offset: u64,
    size: u64,
    flags: vk::MemoryMapFlags,
    out: *mut *mut c_void,
) -> vk::Result {
    // SAFETY: valid usage.
    status(|| unsafe {
        let device = DEVICES.get(handle);
        admit_mapping(&device, memory)?;
        (device.below.fp_v1_0().map_memory)(handle, memory, offset, size, flags, out).result()
    })
}

pub unsafe extern "system" fn map2(
    handle: vk::Device,
    info: *const vk::MemoryMapInfoKHR<'_>,
    out: *mut *mut c_void,
) -> vk::Result {
    // SAFETY: valid usage.
    status(|| unsafe {
        let device = DEVICES.get(handle);
        admit_mapping(&device, (*info).memory)?;
        (device.map_memory2_below.map_memory2_khr)(handle, info, out).result()
    })
}

pub unsafe extern "system" fn host_pointer_properties(
    handle: vk::Device,
    kind: vk::ExternalMemoryHandleTypeFlags,
    pointer: *const c_void,
    out: *mut vk::MemoryHostPointerPropertiesEXT<'_>,
) -> vk::Result {
    // SAFETY: valid usage.
    status(|| unsafe {
        let device = DEVICES.get(handle);
        (device.import_below.get_memory_host_pointer_properties_ext)(handle, kind, pointer, out)
            .result()?;
        let bits = &mut (*out).memory_type_bits;
        *bits = device.advertised.memory.import_type_bits(*bits);
        Ok(())
    })
}

/// Makes a hook that asks the driver for memory requirements and remaps their type bits.
macro_rules! needs {
    ($hook:ident, $table:ident.$below:ident, $subject:ty, $answer:ty $(, $field:ident)?) => {
        pub unsafe extern "system" fn $hook(handle: vk::Device, subject: $subject, out: *mut $answer) {
            // SAFETY: valid usage.
            unsafe {
                let device = DEVICES.get(handle);
                (device.below.$table().$below)(handle, subject, out);
                let bits = &mut (*out)$(.$field)?.memory_type_bits;
                *bits = device.advertised.memory.resource_type_bits(*bits);
            }
        }
    };
    (chained $hook:ident, $table:ident.$below:ident, $info:ident) => {
        needs!($hook, $table.$below, *const vk::$info<'_>, vk::MemoryRequirements2<'_>, memory_requirements);
    };
}

needs!(buffer_needs, fp_v1_0.get_buffer_memory_requirements, vk::Buffer, vk::MemoryRequirements);
needs!(image_needs, fp_v1_0.get_image_memory_requirements, vk::Image, vk::MemoryRequirements);
needs!(chained buffer_needs2, fp_v1_1.get_buffer_memory_requirements2, BufferMemoryRequirementsInfo2);
needs!(chained image_needs2, fp_v1_1.get_image_memory_requirements2, ImageMemoryRequirementsInfo2);
needs!(chained planned_buffer_needs, fp_v1_3.get_device_buffer_memory_requirements, DeviceBufferMemoryRequirements);
needs!(chained planned_image_needs, fp_v1_3.get_device_image_memory_requirements, DeviceImageMemoryRequirements);
