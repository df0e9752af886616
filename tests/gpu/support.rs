//! What the tests share.

use std::time::Duration;

use sluice::{
    Buffer, Device, DeviceConfig, Error, ErrorKind, Point, Region, Stream, StreamConfig, Weight, vk,
};

/// Long enough for a loaded machine. A hang fails the test instead of blocking it.
pub const LONG: Duration = Duration::from_secs(120);
/// Long enough that work which was wrongly let through has run.
pub const BRIEF: Duration = Duration::from_millis(60);
pub const NOW: Point = Point::REACHED;

/// Staging so small that a few megabytes reuse it many times.
pub fn config() -> DeviceConfig {
    let mut config = DeviceConfig::default();
    config.unified_memory = Some(false);
    config.staging_size = Some(1 << 20);
    config.workers = Some(2);
    config
}

pub fn device() -> Device {
    Device::new(&config()).unwrap()
}

/// Runs `test` with staging, and again with unified memory if the device has that.
pub fn on_each_route(test: impl Fn(&Device)) {
    test(&device());
    let mut config = config();
    config.unified_memory = Some(true);
    let device = Device::new(&config).unwrap();
    if device.info().unified_memory {
        test(&device);
    }
}

pub fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn region<'a>(buffer: &'a Buffer, offset: usize, host: *const [u8]) -> Region<'a> {
    Region { buffer, offset: offset as u64, host: host.cast_mut().cast(), size: host.len() as u64 }
}

pub fn upload(
    device: &Device,
    buffer: &Buffer,
    offset: usize,
    bytes: *const [u8],
    after: Point,
) -> Point {
    unsafe { device.upload(&[region(buffer, offset, bytes)], after) }.unwrap()
}

pub fn download(
    device: &Device,
    buffer: &Buffer,
    offset: usize,
    bytes: *mut [u8],
    after: Point,
) -> Point {
    unsafe { device.download(&[region(buffer, offset, bytes)], after) }.unwrap()
}

pub fn filled(device: &Device, bytes: &[u8]) -> Buffer {
    let buffer = device.create_buffer(bytes.len() as u64).unwrap();
    device.write(&buffer, 0, bytes, NOW).unwrap();
    buffer
}

pub fn read(device: &Device, buffer: &Buffer, offset: u64, size: u64, after: Point) -> Vec<u8> {
    let mut bytes = vec![0xee; size as usize];
    device.wait(download(device, buffer, offset as usize, &mut bytes[..], after), LONG).unwrap();
    bytes
}

pub fn contents(device: &Device, buffer: &Buffer, after: Point) -> Vec<u8> {
    read(device, buffer, 0, buffer.size(), after)
}

/// Pinned memory that holds `bytes`, and a pointer to them.
pub fn pinned_copy(device: &Device, bytes: &[u8]) -> (sluice::Pinned, *mut [u8]) {
    let pinned = device.allocate_pinned(bytes.len() as u64).unwrap();
    unsafe { pinned.data().copy_from(bytes.as_ptr(), bytes.len()) };
    let slice = std::ptr::slice_from_raw_parts_mut(pinned.data(), bytes.len());
    (pinned, slice)
}

pub fn streaming(budget: u64) -> StreamConfig {
    let mut config = StreamConfig::default();
    config.budget = Some(budget);
    config.no_resident = true;
    config
}

pub fn stream_of(
    device: &Device,
    weights: &[Vec<u8>],
    config: &StreamConfig,
) -> sluice::Result<Stream> {
    let weights: Vec<_> = weights.iter().map(|bytes| Weight::from(&bytes[..])).collect();
    unsafe { device.create_stream(&weights, config) }
}

pub fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

#[track_caller]
pub fn refused<T>(outcome: Result<T, Error>, kind: ErrorKind, cause: &str) {
    let failure = outcome.err().unwrap_or_else(|| panic!("{cause}: it was accepted"));
    assert!(failure.kind() == kind && failure.to_string().contains(cause), "{failure:?}");
}

#[track_caller]
pub fn assert_pending(device: &Device, point: Point) {
    refused(device.wait(point, BRIEF), ErrorKind::Timeout, "not reached");
}

/// The functions of a device, as a host would load them.
pub fn functions(device: &Device) -> ash::Device {
    let handles = device.vulkan();
    let entry = ash::StaticFn { get_instance_proc_addr: handles.get_instance_proc_addr };
    unsafe {
        ash::Device::load(ash::Instance::load(&entry, handles.instance).fp_v1_0(), handles.device)
    }
}

/// A timeline semaphore of the host's.
pub struct Gate {
    device: ash::Device,
    semaphore: vk::Semaphore,
}

impl Gate {
    pub fn new(device: &Device) -> Self {
        let device = functions(device);
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        Self { semaphore: unsafe { device.create_semaphore(&info, None) }.unwrap(), device }
    }

    pub fn at(&self, value: u64) -> Point {
        unsafe { Point::from_raw(self.semaphore, value) }
    }

    pub fn open(&self, value: u64) {
        let info = vk::SemaphoreSignalInfo::default().semaphore(self.semaphore).value(value);
        unsafe { self.device.signal_semaphore(&info) }.unwrap();
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // After a failed assertion Sluice may still be waiting on it.
        if !std::thread::panicking() {
            unsafe { self.device.destroy_semaphore(self.semaphore, None) };
        }
    }
}

/// Whether a point is reached as Vulkan sees it, which is what a host's queue waits for.
pub fn reached_in_vulkan(device: &Device, point: Point, timeout: Duration) -> bool {
    let (semaphores, values) = ([point.raw()], [point.value()]);
    let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
    unsafe { functions(device).wait_semaphores(&info, timeout.as_nanos() as u64) }.is_ok()
}
