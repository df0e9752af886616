//! Makes buffers with their memory, and keeps the list that lets a device free them all.

use std::collections::HashMap;
use std::ffi::c_void;

use ash::{ext, vk};
use gpu_allocator::vulkan::{self as pooled, Allocator, AllocatorCreateDesc};
use gpu_allocator::{AllocationError, AllocationSizes, AllocatorDebugSettings, MemoryLocation};
use parking_lot::Mutex;

use super::features::Features;
use super::instance::Instance;
use super::{AdapterInfo, During, Gpu, memory_choice};
use crate::error::{Result, ensure, error};

/// Smaller buffers share blocks, since drivers limit the number of allocations.
const LARGEST_POOLED: u64 = 4 << 20;
const POOL_BLOCK: u64 = 16 << 20;
pub(super) const USAGE: vk::BufferUsageFlags = vk::BufferUsageFlags::from_raw(
    vk::BufferUsageFlags::TRANSFER_SRC.as_raw()
        | vk::BufferUsageFlags::TRANSFER_DST.as_raw()
        | vk::BufferUsageFlags::STORAGE_BUFFER.as_raw(),
);
const HOST_POINTER: vk::ExternalMemoryHandleTypeFlags =
    vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;

/// Where a buffer's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// GPU memory, perhaps in a block shared with other buffers.
    Device,
    /// GPU memory that takes no more than the buffer's size, for use under a budget.
    DeviceExact,
    /// Pinned host memory from the driver.
    Host,
    /// The host's own pages, at this address.
    Imported(usize),
}

enum Backing {
    Own(vk::DeviceMemory),
    Pooled(pooled::Allocation),
}

/// A buffer as it was made.
pub(super) struct Made {
    pub raw: vk::Buffer,
    /// The address at which the CPU reaches it, where that is worth using.
    pub mapped: Option<usize>,
    pub cached: bool,
}

pub(super) struct Memory {
    /// Whether device buffers are mapped, so that the CPU can fill them in place.
    unified: bool,
    import: Option<ext::external_memory_host::Device>,
    pool: Mutex<Option<Allocator>>,
    live: Mutex<HashMap<vk::Buffer, Option<Backing>>>,
}

impl Memory {
    pub fn new(
        instance: &Instance,
        physical: vk::PhysicalDevice,
        device: &ash::Device,
        adapter: &AdapterInfo,
        features: &Features,
        unified: bool,
    ) -> Self {
        let types = &adapter.memory_types;
        let mappable = |index: u32| memory_choice::is_mappable(&types[index as usize]);
        let mut debug_settings = AllocatorDebugSettings::default();
        debug_settings.log_leaks_on_shutdown = false;
        let pool = Allocator::new(&AllocatorCreateDesc {
            instance: instance.raw.clone(),
            device: device.clone(),
            physical_device: physical,
            debug_settings,
            buffer_device_address: features.device_address,
            allocation_sizes: AllocationSizes::new(POOL_BLOCK, POOL_BLOCK),
        });
        let import = || ext::external_memory_host::Device::new(&instance.raw, device);
        Self {
            unified: unified && memory_choice::for_device(types, !0, true).is_some_and(mappable),
            import: features.host_import.then(import),
            // Without the pool every buffer has an allocation of its own.
            pool: Mutex::new(pool.ok()),
            live: Mutex::default(),
        }
    }

    /// # Safety
    /// Nothing may use the buffer any more.
    pub unsafe fn destroy(&self, device: &ash::Device, buffer: vk::Buffer) {
        let Some(backing) = self.live.lock().remove(&buffer) else { return };
        // SAFETY: the caller's contract, and the entry just removed made us the only owner.
        unsafe { device.destroy_buffer(buffer, None) };
        match backing {
            // SAFETY: its one buffer is gone.
            Some(Backing::Own(memory)) => unsafe { device.free_memory(memory, None) },
            Some(Backing::Pooled(part)) => {
                _ = self.pool.lock().as_mut().map(|pool| pool.free(part))
            }
            None => {}
        }
    }

    /// # Safety
    /// Nothing may use any buffer any more.
    pub unsafe fn destroy_all(&self, device: &ash::Device) {
        let buffers: Vec<_> = self.live.lock().keys().copied().collect();
        for buffer in buffers {
            // SAFETY: the caller's contract.
            unsafe { self.destroy(device, buffer) };
        }
        self.pool.lock().take();
    }
}

impl Gpu {
    pub fn has_unified_memory(&self) -> bool {
        self.memory.unified
    }

    /// # Safety
    /// The device must be open. Imported pages must be aligned for import and outlive the buffer.
    pub(super) unsafe fn make_buffer(&self, size: u64, placement: Placement) -> Result<Made> {
        let mut usage = USAGE;
        if self.features.device_address {
            usage |= vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS;
        }
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(HOST_POINTER);
        let mut info = vk::BufferCreateInfo::default().size(size).usage(usage);
        if self.families.len() > 1 {
            info =
                info.sharing_mode(vk::SharingMode::CONCURRENT).queue_family_indices(&self.families);
        }
        if matches!(placement, Placement::Imported(_)) {
            info = info.push_next(&mut external);
        }
        // SAFETY: the device is open, and was created with these families and features.
        let raw = unsafe { self.device.create_buffer(&info, None) }.during("vkCreateBuffer")?;
        self.memory.live.lock().insert(raw, None);
        // SAFETY: the buffer is new, and the rest is the caller's contract.
        unsafe {
            self.back(raw, size, placement).inspect_err(|_| self.memory.destroy(&self.device, raw))
        }
    }

    /// # Safety
    /// As for `make_buffer`; `raw` must have no memory yet.
    unsafe fn back(&self, raw: vk::Buffer, size: u64, placement: Placement) -> Result<Made> {
        // SAFETY: the buffer is alive.
        let mut needs = unsafe { self.device.get_buffer_memory_requirements(raw) };
        let index = self.memory_type(needs.memory_type_bits, placement)?;
        let kind = &self.adapter.memory_types[index as usize];
        ensure!(
            needs.size <= kind.heap_size,
            OutOfMemory,
            "the heap holds only {} bytes",
            kind.heap_size
        );
        needs.memory_type_bits = 1 << index;

        let small = placement == Placement::Device && size <= LARGEST_POOLED;
        let pooled = if small { self.allocate_pooled(needs)? } else { None };
        let (memory, offset, mut mapped, backing) = match pooled {
            Some(part) => {
                let mapped = part.mapped_ptr().map(|at| at.as_ptr() as usize);
                // SAFETY: the handle is only bound to, within the part.
                (unsafe { part.memory() }, part.offset(), mapped, Backing::Pooled(part))
            }
            None => {
                // SAFETY: the caller's contract.
                let memory = unsafe { self.allocate_own(size, needs.size, index, placement) }?;
                (memory, 0, None, Backing::Own(memory))
            }
        };
        self.memory.live.lock().insert(raw, Some(backing));
        // SAFETY: the memory is of a type and size that the buffer asked for.
        unsafe { self.device.bind_buffer_memory(raw, memory, offset) }
            .during("vkBindBufferMemory")?;

        let wants_mapping = placement == Placement::Host || self.memory.unified;
        if let Placement::Imported(address) = placement {
            mapped = Some(address);
        } else if !wants_mapping || !memory_choice::is_mappable(kind) {
            mapped = None;
        } else if mapped.is_none() {
            // SAFETY: the memory is host-visible, ours alone and not mapped yet.
            let at =
                unsafe { self.device.map_memory(memory, 0, vk::WHOLE_SIZE, Default::default()) };
            mapped = Some(at.during("vkMapMemory")? as usize);
        }
        Ok(Made { raw, mapped, cached: kind.flags.contains(vk::MemoryPropertyFlags::HOST_CACHED) })
    }

    fn memory_type(&self, bits: u32, placement: Placement) -> Result<u32> {
        let types = &self.adapter.memory_types;
        let index = match placement {
            Placement::Device | Placement::DeviceExact => {
                memory_choice::for_device(types, bits, self.memory.unified)
            }
            Placement::Host => memory_choice::for_host(types, bits),
            Placement::Imported(at) => {
                memory_choice::for_host(types, bits & self.importable_types(at)?)
            }
        };
        index.ok_or_else(|| error!(Unsupported, "the device has no memory type for it"))
    }

    fn importable_types(&self, address: usize) -> Result<u32> {
        let Some(import) = &self.memory.import else { return Ok(0) };
        let mut properties = vk::MemoryHostPointerPropertiesEXT::default();
        let query = import.fp().get_memory_host_pointer_properties_ext;
        // SAFETY: the extension is enabled, and the address is that of aligned host pages.
        unsafe { query(import.device(), HOST_POINTER, address as *const c_void, &mut properties) }
            .result()
            .during("vkGetMemoryHostPointerPropertiesEXT")?;
        Ok(properties.memory_type_bits)
    }

    /// `None` where a whole block does not fit, though the buffer alone still may.
    fn allocate_pooled(
        &self,
        requirements: vk::MemoryRequirements,
    ) -> Result<Option<pooled::Allocation>> {
        let request = pooled::AllocationCreateDesc {
            name: "",
            requirements,
            // The type bits have made the choice already.
            location: MemoryLocation::Unknown,
            linear: true,
            allocation_scheme: pooled::AllocationScheme::GpuAllocatorManaged,
        };
        match self.memory.pool.lock().as_mut().map(|pool| pool.allocate(&request)) {
            Some(Ok(part)) => Ok(Some(part)),
            None | Some(Err(AllocationError::OutOfMemory)) => Ok(None),
            Some(Err(cause)) => Err(error!(OutOfMemory, "{cause}")),
        }
    }

    /// # Safety
    /// As for `make_buffer`.
    unsafe fn allocate_own(
        &self,
        size: u64,
        padded_size: u64,
        memory_type: u32,
        placement: Placement,
    ) -> Result<vk::DeviceMemory> {
        let mut addressable =
            vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let mut import = vk::ImportMemoryHostPointerInfoEXT::default().handle_type(HOST_POINTER);
        let mut info = vk::MemoryAllocateInfo::default()
            .allocation_size(padded_size)
            .memory_type_index(memory_type);
        if self.features.device_address {
            info = info.push_next(&mut addressable);
        }
        if let Placement::Imported(address) = placement {
            ensure!(padded_size == size, Unsupported, "the driver would read past the range");
            import.p_host_pointer = address as *mut c_void;
            info = info.push_next(&mut import);
        }
        // SAFETY: the caller's contract.
        unsafe { self.device.allocate_memory(&info, None) }.during("vkAllocateMemory")
    }
}
