//! The list of physical devices.

use std::ffi::{CString, c_char};

use super::pointers::{Versioned, borrow, c_string, destroy, out, write_versioned};
use super::status::{guard, sluice_status};
use crate::error::error;
use crate::{AdapterInfo, AdapterKind};

/// A GPU with memory of its own.
pub const SLUICE_ADAPTER_DISCRETE: u32 = 1;
/// A GPU that shares the host's memory.
pub const SLUICE_ADAPTER_INTEGRATED: u32 = 2;
/// A GPU passed into a virtual machine.
pub const SLUICE_ADAPTER_VIRTUAL: u32 = 3;
/// A driver that runs on the CPU.
pub const SLUICE_ADAPTER_CPU: u32 = 4;
/// An adapter of no other kind.
pub const SLUICE_ADAPTER_OTHER: u32 = 5;

/// The machine's physical devices, as they were when the list was made.
pub struct sluice_adapter_list(Vec<Described>);

/// A physical device. Its strings live as long as the handle that gave it.
#[repr(C)]
pub struct sluice_adapter_info {
    pub struct_size: u32,
    /// Its place in the list.
    pub index: u32,
    /// One of `SLUICE_ADAPTER_...`.
    pub kind: u32,
    /// Its Vulkan version, packed as by `VK_MAKE_API_VERSION`.
    pub api_version: u32,
    /// The size of its largest device-local heap.
    pub memory_size: u64,
    pub name: *const c_char,
    /// The driver's name and version.
    pub driver: *const c_char,
    /// Why Sluice cannot use it, or NULL if it can.
    pub unusable: *const c_char,
}

// SAFETY: integers and pointers, after the size.
unsafe impl Versioned for sluice_adapter_info {}

/// An adapter with its strings in C's form.
pub(super) struct Described {
    info: AdapterInfo,
    name: CString,
    driver: CString,
    unusable: Option<CString>,
}

impl Described {
    pub fn new(info: AdapterInfo) -> Self {
        let unusable = info.unusable.as_deref().map(c_string);
        Self { name: c_string(&info.name), driver: c_string(&info.driver), unusable, info }
    }

    pub fn to_c(&self) -> sluice_adapter_info {
        sluice_adapter_info {
            struct_size: 0,
            index: self.info.index as u32,
            kind: match self.info.kind {
                AdapterKind::Discrete => SLUICE_ADAPTER_DISCRETE,
                AdapterKind::Integrated => SLUICE_ADAPTER_INTEGRATED,
                AdapterKind::Virtual => SLUICE_ADAPTER_VIRTUAL,
                AdapterKind::Cpu => SLUICE_ADAPTER_CPU,
                AdapterKind::Other => SLUICE_ADAPTER_OTHER,
            },
            api_version: self.info.api_version,
            memory_size: self.info.memory_size(),
            name: self.name.as_ptr(),
            driver: self.driver.as_ptr(),
            unusable: self.unusable.as_ref().map_or(std::ptr::null(), |text| text.as_ptr()),
        }
    }
}

/// Lists the physical devices, and gives their number in `count`. With none, it fails with
/// `SLUICE_ERROR_NO_DEVICE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_adapter_list_create(
    list: *mut *mut sluice_adapter_list,
    count: *mut u32,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (list, count) = unsafe { (out(list, "list")?, out(count, "count")?) };
        let adapters: Vec<_> = crate::adapters()?.into_iter().map(Described::new).collect();
        count.set(adapters.len() as u32)?;
        list.set_handle(sluice_adapter_list(adapters))
    })
}

/// Describes the adapter at `index`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_adapter_list_get(
    list: *const sluice_adapter_list,
    index: u32,
    info: *mut sluice_adapter_info,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let adapters = &unsafe { borrow(list, "list") }?.0;
        let missing = || {
            error!(InvalidArgument, "there is no adapter {index}; the list has {}", adapters.len())
        };
        let adapter = adapters.get(index as usize).ok_or_else(missing)?;
        // SAFETY: the header's contract.
        unsafe { write_versioned(info, "info", adapter.to_c()) }
    })
}

/// Frees the list and its strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_adapter_list_destroy(list: *mut sluice_adapter_list) {
    // SAFETY: the header's contract.
    unsafe { destroy(list, |_| {}) }
}
