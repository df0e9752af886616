//! Creates a `VkBuffer`, chooses its memory type, and allocates, binds and maps its memory.

use std::ffi::c_void;

use ash::vk;
use gpu_allocator::{AllocationError, MemoryLocation, vulkan as pooled};

use super::allocations::{Allocation, Backing, POOL_BLOCK};
use super::{AdapterKind, During, Gpu, memory_choice};
use crate::error::{Result, ensure, error};
use crate::os::Pages;

/// Smaller buffers share blocks, since drivers limit the number of allocations.
const LARGEST_POOLED: u64 = 4 << 20;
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
    /// Pinned host memory from the driver, mapped over the pages at this address.
    Placed(usize),
}

impl Placement {
    pub(super) fn address(self) -> Option<usize> {
        match self {
            Self::Imported(address) | Self::Placed(address) => Some(address),
            Self::Device | Self::DeviceExact | Self::Host => None,
        }
    }
}

/// A `VkBuffer` that has its memory.
pub(super) struct RawBuffer {
    pub raw: vk::Buffer,
    /// The address at which the CPU reaches it, where that is worth using.
    pub mapped: Option<usize>,
    /// `None` for a buffer of the host's.
    pub memory_type: Option<u32>,
}

impl Gpu {
    pub fn has_unified_memory(&self) -> bool {
        self.memory.unified
    }

    /// Whether the CPU reads the driver's host memory through its caches.
    pub(super) fn has_cached_host_memory(&self) -> bool {
        let types = &self.adapter.memory_types;
        let is_cached =
            |index: u32| types[index as usize].flags.contains(vk::MemoryPropertyFlags::HOST_CACHED);
        memory_choice::for_host(types, !0).is_some_and(is_cached)
    }

    /// The most host memory that a cache should pin. The rest of the driver's heap is for others.
    pub fn most_to_pin(&self) -> u64 {
        let kind = self.memory_type(!0, Placement::Host);
        let size = kind.map_or(0, |index| self.adapter.memory_types[index as usize].heap_size);
        // A CPU driver makes its heap's size up.
        if self.adapter.kind == AdapterKind::Cpu { u64::MAX } else { size - size / 8 }
    }

    /// Pages to import or to map over, if the budget for host memory has room for `size` bytes.
    pub fn allocate_pages(&self, size: u64) -> Result<Pages> {
        let _open = self.open()?;
        let heap = self.adapter.memory_types[self.memory_type(!0, Placement::Host)? as usize].heap;
        // SAFETY: the device is open.
        drop(unsafe { self.memory.budget.admit(heap, size) }?);
        let alignment = self.limits.import_alignment;
        Pages::new(size.next_multiple_of(alignment) as usize, alignment as usize)
            .map_err(|cause| error!(OutOfMemory, "mmap: {cause}"))
    }

    /// # Safety
    /// The device must be open. A placement's pages must be aligned for import and outlive the buffer.
    pub(super) unsafe fn make_buffer(&self, size: u64, placement: Placement) -> Result<RawBuffer> {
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
            self.allocate_and_bind(raw, size, placement)
                .inspect_err(|_| self.memory.destroy(&self.device, raw))
        }
    }

    /// # Safety
    /// As for `make_buffer`; `raw` must have no memory yet.
    unsafe fn allocate_and_bind(
        &self,
        raw: vk::Buffer,
        size: u64,
        placement: Placement,
    ) -> Result<RawBuffer> {
        // SAFETY: the buffer is alive.
        let mut needs = unsafe { self.device.get_buffer_memory_requirements(raw) };
        let index = self.memory_type(needs.memory_type_bits, placement)?;
        let kind = &self.adapter.memory_types[index as usize];
        needs.memory_type_bits = 1 << index;

        let small = placement == Placement::Device && size <= LARGEST_POOLED;
        // SAFETY: the device is open.
        let pooled = if small { unsafe { self.allocate_pooled(needs, kind.heap) }? } else { None };
        // Imported pages exist already.
        let counted = if matches!(placement, Placement::Imported(_)) { 0 } else { needs.size };
        // SAFETY: as above.
        let admit = || unsafe { self.memory.budget.admit(kind.heap, counted) };
        let turn = (pooled.is_none() && counted > 0).then(admit).transpose()?;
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
        self.memory.budget.add(kind.heap, counted);
        drop(turn);
        let allocation =
            Allocation { backing, heap: kind.heap, size: counted, has_placed_mapping: false };
        self.memory.live.lock().insert(raw, Some(allocation));
        // SAFETY: the memory is of a type and size that the buffer asked for.
        unsafe { self.device.bind_buffer_memory(raw, memory, offset) }
            .during("vkBindBufferMemory")?;

        let wants_mapping = placement == Placement::Host || self.memory.unified;
        if let Placement::Imported(address) = placement {
            mapped = Some(address);
        } else if let Placement::Placed(address) = placement {
            ensure!(needs.size == size, Unsupported, "the driver would map more than the range");
            // SAFETY: the memory is host-visible and not mapped yet, and the pages are the caller's.
            unsafe { self.map_at(raw, memory, address) }?;
            mapped = Some(address);
        } else if !wants_mapping || !memory_choice::is_mappable(kind) {
            mapped = None;
        } else if mapped.is_none() {
            // SAFETY: the memory is host-visible, ours alone and not mapped yet.
            let at =
                unsafe { self.device.map_memory(memory, 0, vk::WHOLE_SIZE, Default::default()) };
            mapped = Some(at.during("vkMapMemory")? as usize);
        }
        Ok(RawBuffer { raw, mapped, memory_type: Some(index) })
    }

    /// # Safety
    /// `memory` must be `buffer`'s own, host-visible and unmapped. It replaces the pages at `address`.
    unsafe fn map_at(
        &self,
        buffer: vk::Buffer,
        memory: vk::DeviceMemory,
        address: usize,
    ) -> Result<()> {
        let placing = self.memory.placing.as_ref().expect("the caller has checked the feature");
        let mut place =
            vk::MemoryMapPlacedInfoEXT::default().placed_address(address as *mut c_void);
        let info = vk::MemoryMapInfoKHR::default()
            .flags(vk::MemoryMapFlags::PLACED_EXT)
            .memory(memory)
            .size(vk::WHOLE_SIZE)
            .push_next(&mut place);
        let (map, mut at) = (placing.fp().map_memory2_khr, std::ptr::null_mut());
        // SAFETY: the caller's contract.
        unsafe { map(self.device.handle(), &info, &mut at) }.result().during("vkMapMemory2KHR")?;
        if let Some(Some(allocation)) = self.memory.live.lock().get_mut(&buffer) {
            allocation.has_placed_mapping = true;
        }
        ensure!(at as usize == address, Unsupported, "the driver mapped it at another address");
        Ok(())
    }

    fn memory_type(&self, bits: u32, placement: Placement) -> Result<u32> {
        let types = &self.adapter.memory_types;
        let index = match placement {
            Placement::Device | Placement::DeviceExact => {
                memory_choice::for_device(types, bits, self.memory.unified)
            }
            Placement::Host | Placement::Placed(_) => memory_choice::for_host(types, bits),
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
    ///
    /// # Safety
    /// The device must be open.
    unsafe fn allocate_pooled(
        &self,
        requirements: vk::MemoryRequirements,
        heap: u32,
    ) -> Result<Option<pooled::Allocation>> {
        let request = pooled::AllocationCreateDesc {
            name: "",
            requirements,
            // The type bits have made the choice already.
            location: MemoryLocation::Unknown,
            linear: true,
            allocation_scheme: pooled::AllocationScheme::GpuAllocatorManaged,
        };
        let mut pool = self.memory.pool.lock();
        let Some(pool) = pool.as_mut() else { return Ok(None) };
        // SAFETY: the caller's contract.
        let has_room = |size| unsafe { self.memory.budget.admit(heap, size) }.is_ok();
        // The pool never frees its first block. Whether it needs a further one shows only afterwards.
        let capacity = pool.capacity();
        if capacity == 0 && !has_room(POOL_BLOCK) {
            return Ok(None);
        }
        match pool.allocate(&request) {
            Ok(part)
                if capacity > 0 && pool.capacity() > capacity && !has_room(requirements.size) =>
            {
                _ = pool.free(part);
                Ok(None)
            }
            Ok(part) => Ok(Some(part)),
            Err(AllocationError::OutOfMemory) => Ok(None),
            Err(cause) => Err(error!(OutOfMemory, "{cause}")),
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
