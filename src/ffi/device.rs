//! Making a device, and asking it what it chose.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_void};
use std::sync::Arc;

use parking_lot::Mutex;

use super::adapter::{Described, sluice_adapter_info};
use super::pointers::{
    self, Versioned, borrow, c_string, check_flags, destroy, non_zero, read_optional, text,
    write_versioned,
};
use super::status::{guard, sluice_status};
use crate::error::{Result, error};
use crate::{Device, DeviceConfig, Log, LogLevel, TransferQueue, WeightType};

/// A transfer-only queue family: a DMA engine.
pub const SLUICE_QUEUE_DEDICATED: u32 = 1;
/// A graphics or compute family other than the one that computes.
pub const SLUICE_QUEUE_OTHER_FAMILY: u32 = 2;
/// A second queue of the family that computes.
pub const SLUICE_QUEUE_SAME_FAMILY: u32 = 3;
/// The compute queue itself.
pub const SLUICE_QUEUE_COMPUTE: u32 = 4;

/// The GPU shares the host's memory, and copies that buy nothing are skipped.
pub const SLUICE_FEATURE_UNIFIED_MEMORY: u32 = 1;
/// The host's own memory can be pinned.
pub const SLUICE_FEATURE_HOST_IMPORT: u32 = 2;
/// Matmuls of 16-bit and quantised weights use cooperative matrices.
pub const SLUICE_FEATURE_COOPERATIVE_MATRICES: u32 = 4;
/// Weights from files are kept in pinned memory.
pub const SLUICE_FEATURE_RAM_CACHE: u32 = 8;

/// The device has failed.
pub const SLUICE_LOG_ERROR: u32 = 1;
/// Something works, but slower than was asked for.
pub const SLUICE_LOG_WARNING: u32 = 2;
/// A choice that Sluice made.
pub const SLUICE_LOG_INFO: u32 = 3;

/// Takes one line, valid during the call. `level` is one of `SLUICE_LOG_...`.
/// Any thread may call it, several at once. It must not call Sluice.
pub type sluice_log_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, level: u32, message: *const c_char)>;

/// A GPU with its queues, staging memory and threads.
pub struct sluice_device {
    pub(super) device: Arc<Device>,
    adapter: Described,
    /// Each reason that has been given out, kept for the device's life.
    reasons: Mutex<BTreeMap<&'static str, CString>>,
}

/// How to make a device. A zero field is read from the environment variable that it names, and
/// otherwise takes its default.
#[repr(C)]
pub struct sluice_device_desc {
    pub struct_size: u32,
    /// One of `SLUICE_QUEUE_...`. Default: the first of them that the device has. `SLUICE_TRANSFER_QUEUE`.
    pub transfer_queue: u32,
    /// An adapter's index in decimal, or a part of its name. Default: the best one. `SLUICE_DEVICE`.
    pub adapter: *const c_char,
    /// Threads that fill staging memory, never more than the usable CPUs.
    /// Default: all but one of those, and at most 8. `SLUICE_WORKERS`.
    pub workers: u32,
    /// The `SLUICE_FEATURE_...` bits not to use.
    pub disabled_features: u32,
    /// Bytes of pinned staging memory, 64 KiB or more. `SLUICE_STAGING`.
    pub staging_size: u64,
    /// Takes Sluice's messages until the device is destroyed. Default: they are dropped.
    pub log: sluice_log_fn,
    /// Passed to `log`.
    pub log_user: *mut c_void,
    /// The most pinned memory for weights from files. It never takes more than the machine can spare,
    /// which is also the default. `SLUICE_RAM`.
    pub ram_size: u64,
}

/// What a device uses, and why.
#[repr(C)]
pub struct sluice_device_info {
    pub struct_size: u32,
    /// The `SLUICE_FEATURE_...` bits in use.
    pub features: u32,
    pub compute_family: u32,
    pub compute_index: u32,
    pub transfer_family: u32,
    pub transfer_index: u32,
    /// One of `SLUICE_QUEUE_...`.
    pub transfer_queue: u32,
    pub workers: u32,
    /// Why that queue carries transfers. Lives as long as the device.
    pub transfer_reason: *const c_char,
    pub staging_size: u64,
    /// The size limit of one buffer.
    pub max_buffer_size: u64,
    /// Bit `1 << SLUICE_TYPE_...` is set for each type whose matmuls use cooperative matrices.
    pub cooperative_types: u64,
}

/// Bytes of the transfers that have started since the device was made, those of streams included.
#[repr(C)]
pub struct sluice_device_stats {
    pub struct_size: u32,
    pub reserved: u32,
    pub uploaded_bytes: u64,
    pub downloaded_bytes: u64,
    /// Of both, those that the GPU copied from or to pinned memory.
    pub direct_bytes: u64,
    /// Of both, those that went through staging.
    pub staged_bytes: u64,
    /// Of both, those that the CPU copied in unified memory.
    pub in_place_bytes: u64,
    /// The uploads from files, by where their bytes were found. A hit is one tensor of an expert, or
    /// a piece of a weight.
    pub ram_cache_hits: u64,
    pub ram_cache_bytes: u64,
    pub page_cache_hits: u64,
    pub page_cache_bytes: u64,
    pub disk_hits: u64,
    pub disk_bytes: u64,
}

// SAFETY: integers, pointers and a nullable function pointer, after the size.
unsafe impl Versioned for sluice_device_desc {}
// SAFETY: as above.
unsafe impl Versioned for sluice_device_info {}
// SAFETY: as above.
unsafe impl Versioned for sluice_device_stats {}

const QUEUES: [(u32, TransferQueue); 4] = [
    (SLUICE_QUEUE_DEDICATED, TransferQueue::Dedicated),
    (SLUICE_QUEUE_OTHER_FAMILY, TransferQueue::OtherFamily),
    (SLUICE_QUEUE_SAME_FAMILY, TransferQueue::SameFamily),
    (SLUICE_QUEUE_COMPUTE, TransferQueue::Compute),
];

fn queue_from_c(number: u32) -> Result<TransferQueue> {
    let found = QUEUES.iter().find(|&&(known, _)| known == number).map(|&(_, kind)| kind);
    found.ok_or_else(|| {
        error!(InvalidArgument, "the transfer queue {number} is none of SLUICE_QUEUE_...")
    })
}

pub(super) fn queue_to_c(kind: TransferQueue) -> u32 {
    QUEUES.iter().find(|&&(_, known)| known == kind).map_or(0, |&(number, _)| number)
}

/// # Safety
/// `desc` is null or valid, and so is all that it points to.
pub(super) unsafe fn read_config(desc: *const sluice_device_desc) -> Result<DeviceConfig> {
    // SAFETY: the caller's contract.
    let desc = unsafe { read_optional(desc, "desc") }?;
    let all = SLUICE_FEATURE_UNIFIED_MEMORY
        | SLUICE_FEATURE_HOST_IMPORT
        | SLUICE_FEATURE_COOPERATIVE_MATRICES
        | SLUICE_FEATURE_RAM_CACHE;
    check_flags(desc.disabled_features, all)?;
    let switch = |feature| (desc.disabled_features & feature != 0).then_some(false);
    let user = desc.log_user as usize;
    let forward = |callback: unsafe extern "C" fn(_, _, _)| {
        Log::new(move |level, message| {
            let level = match level {
                LogLevel::Error => SLUICE_LOG_ERROR,
                LogLevel::Warning => SLUICE_LOG_WARNING,
                LogLevel::Info => SLUICE_LOG_INFO,
            };
            // SAFETY: the host keeps its callback valid, for any thread, while the device lives.
            unsafe { callback(user as *mut c_void, level, c_string(message).as_ptr()) }
        })
    };
    Ok(DeviceConfig {
        // SAFETY: the caller's contract.
        adapter: unsafe { text(desc.adapter, "desc->adapter") }?.map(str::to_owned),
        transfer_queue: non_zero(desc.transfer_queue).map(queue_from_c).transpose()?,
        workers: non_zero(desc.workers as usize),
        staging_size: non_zero(desc.staging_size),
        ram_size: switch(SLUICE_FEATURE_RAM_CACHE).map(|_| 0).or(non_zero(desc.ram_size)),
        ram_cache: None,
        copy_kernel: None,
        unified_memory: switch(SLUICE_FEATURE_UNIFIED_MEMORY),
        cooperative_matrices: switch(SLUICE_FEATURE_COOPERATIVE_MATRICES),
        host_import: switch(SLUICE_FEATURE_HOST_IMPORT),
        log: desc.log.map(forward).unwrap_or_default(),
    })
}

impl sluice_device {
    pub(super) fn new(device: Device) -> Self {
        let adapter = Described::new(device.adapter().clone());
        Self { device: Arc::new(device), adapter, reasons: Mutex::default() }
    }
}

/// # Safety
/// `device` is null or a live handle.
pub(super) unsafe fn live<'a>(device: *const sluice_device) -> Result<&'a sluice_device> {
    // SAFETY: the caller's contract.
    let handle = unsafe { borrow(device, "device") }?;
    handle.device.gpu().process.check().map(|()| handle)
}

/// Makes a Vulkan device of Sluice's own. `desc` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_device_create(
    desc: *const sluice_device_desc,
    out: *mut *mut sluice_device,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (config, out) = unsafe { (read_config(desc)?, pointers::out(out, "out")?) };
        out.set_handle(sluice_device::new(Device::new(&config)?))
    })
}

/// Describes the device's adapter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_device_get_adapter(
    device: *const sluice_device,
    info: *mut sluice_adapter_info,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { write_versioned(info, "info", live(device)?.adapter.to_c()) })
}

/// Says what the device uses, and why.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_device_get_info(
    device: *const sluice_device,
    info: *mut sluice_device_info,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let handle = unsafe { live(device) }?;
        let now = handle.device.info();
        let bit = |on: bool, feature| if on { feature } else { 0 };
        let mut reasons = handle.reasons.lock();
        let value = sluice_device_info {
            struct_size: 0,
            features: bit(now.unified_memory, SLUICE_FEATURE_UNIFIED_MEMORY)
                | bit(handle.device.ram_cache().has_cells(), SLUICE_FEATURE_RAM_CACHE)
                | bit(now.host_import, SLUICE_FEATURE_HOST_IMPORT)
                | bit(!now.cooperative_types.is_empty(), SLUICE_FEATURE_COOPERATIVE_MATRICES),
            compute_family: now.compute_queue.family,
            compute_index: now.compute_queue.index,
            transfer_family: now.transfer_queue.family,
            transfer_index: now.transfer_queue.index,
            transfer_queue: queue_to_c(now.transfer_kind),
            workers: now.workers as u32,
            transfer_reason: reasons
                .entry(now.transfer_reason)
                .or_insert_with_key(|text| c_string(text))
                .as_ptr(),
            staging_size: now.staging_size,
            max_buffer_size: now.max_buffer_size,
            cooperative_types: now
                .cooperative_types
                .iter()
                .map(|&kind: &WeightType| 1 << kind as u32)
                .sum(),
        };
        // SAFETY: the header's contract.
        unsafe { write_versioned(info, "info", value) }
    })
}

/// Gives the bytes moved so far, by direction, by route and by where files' bytes were found.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_device_get_stats(
    device: *const sluice_device,
    stats: *mut sluice_device_stats,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let moved = unsafe { live(device) }?.device.stats();
        let value = sluice_device_stats {
            struct_size: 0,
            reserved: 0,
            uploaded_bytes: moved.uploaded_bytes,
            downloaded_bytes: moved.downloaded_bytes,
            direct_bytes: moved.direct_bytes,
            staged_bytes: moved.staged_bytes,
            in_place_bytes: moved.in_place_bytes,
            ram_cache_hits: moved.from_ram_cache.hits,
            ram_cache_bytes: moved.from_ram_cache.bytes,
            page_cache_hits: moved.from_page_cache.hits,
            page_cache_bytes: moved.from_page_cache.bytes,
            disk_hits: moved.from_disk.hits,
            disk_bytes: moved.from_disk.bytes,
        };
        // SAFETY: the header's contract.
        unsafe { write_versioned(stats, "stats", value) }
    })
}

/// Sends the transfers of later calls over `queue`, one of `SLUICE_QUEUE_...`.
/// Fails with `SLUICE_ERROR_UNSUPPORTED` if the device has no such queue.
/// An exclusive buffer keeps the queue family that was in force when it was wrapped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_device_set_transfer_queue(
    device: *mut sluice_device,
    queue: u32,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { live(device) }?.device.set_transfer_queue(queue_from_c(queue)?))
}

/// Cancels the work that has not started, waits for the rest, and frees every Vulkan object and
/// thread. The host first completes its own submissions that use the device's buffers or points.
/// Handles that outlive the device can only be destroyed, and memory that it pinned is gone.
/// On a CPU driver it also waits for the host's other work on the queue; after 2 s it leaves a fence.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_device_destroy(device: *mut sluice_device) {
    // SAFETY: the header's contract.
    unsafe { destroy(device, |handle| handle.device.close()) }
}
