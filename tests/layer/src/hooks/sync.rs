//! Semaphores and fences. The driver supplies only their handles.

use std::time::Instant;

use ash::vk;

use crate::batch::Point;
use crate::device::{DEVICES, Device};
use crate::raw::{self, Allocator, status};
use crate::schedule::Semaphore;

pub unsafe extern "system" fn create_semaphore(
    handle: vk::Device,
    info: *const vk::SemaphoreCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::Semaphore,
) -> vk::Result {
    // SAFETY: valid usage.
    status(|| unsafe {
        let device = DEVICES.get(handle);
        device.scope.allocation_fault()?;
        out.write(device.below.create_semaphore(&*info, allocator.as_ref())?);
        device.note_created(*out);
        let kind: vk::SemaphoreTypeCreateInfo<'_> = raw::find(info).copied().unwrap_or_default();
        let binary = kind.semaphore_type == vk::SemaphoreType::BINARY;
        device.schedule.lock().semaphores.insert(*out, Semaphore::new(binary, kind.initial_value));
        Ok(())
    })
}

pub unsafe extern "system" fn destroy_semaphore(
    handle: vk::Device,
    semaphore: vk::Semaphore,
    allocator: Allocator<'_>,
) {
    // SAFETY: valid usage.
    let device = unsafe { DEVICES.get(handle) };
    if !device.note_destroyed(semaphore) {
        return;
    }
    device.check_unused(format_args!("semaphore {semaphore:?} was destroyed"), |batch| {
        batch.waits.iter().chain(&batch.signals).any(|point| point.semaphore == semaphore)
    });
    let gone = device.schedule.lock().semaphores.remove(&semaphore);
    if gone.is_some_and(|gone| gone.waiting_threads > 0) {
        device
            .scope
            .error(format!("semaphore {semaphore:?} was destroyed while a thread waits on it"));
    }
    device.has_work.notify_one();
    device.has_progressed.notify_all();
    // SAFETY: the semaphore is alive, and the driver has never used it.
    unsafe { device.below.destroy_semaphore(semaphore, allocator.as_ref()) };
}

fn not_alive(device: &Device, semaphore: vk::Semaphore) -> vk::Result {
    device.scope.error(format!("semaphore {semaphore:?} was used but is not alive"));
    vk::Result::ERROR_UNKNOWN
}

pub unsafe extern "system" fn counter(
    handle: vk::Device,
    semaphore: vk::Semaphore,
    out: *mut u64,
) -> vk::Result {
    // SAFETY: valid usage.
    status(|| unsafe {
        let device = DEVICES.get(handle);
        let schedule = device.schedule.lock();
        if schedule.check_alive().is_err() && device.scope.settings().silent_loss {
            out.write(u64::MAX);
            return Ok(());
        }
        schedule.check_alive()?;
        let known =
            schedule.semaphores.get(&semaphore).ok_or_else(|| not_alive(&device, semaphore))?;
        out.write(known.value);
        Ok(())
    })
}

pub unsafe extern "system" fn signal(
    handle: vk::Device,
    info: *const vk::SemaphoreSignalInfo<'_>,
) -> vk::Result {
    // SAFETY: valid usage.
    let (device, vk::SemaphoreSignalInfo { semaphore, value, .. }) =
        unsafe { (DEVICES.get(handle), *info) };
    let schedule = &mut *device.schedule.lock();
    let Some(known) = schedule.semaphores.get_mut(&semaphore) else {
        return not_alive(&device, semaphore);
    };
    // After a loss the application cannot read the counter, and no submit will signal.
    if !schedule.lost {
        let event = format!("a host signal of {value} on semaphore {semaphore:?}");
        if let Some(pending) = known.pending.first() {
            device.scope.error(format!("{event} has a GPU signal pending, of {pending}"));
        }
        if value <= known.value {
            device.scope.error(format!("{event} does not rise from {}", known.value));
        }
    }
    known.value = known.value.max(value);
    schedule.last_activity = Instant::now();
    device.has_work.notify_one();
    device.has_progressed.notify_all();
    vk::Result::SUCCESS
}

pub unsafe extern "system" fn wait_semaphores(
    handle: vk::Device,
    info: *const vk::SemaphoreWaitInfo<'_>,
    timeout_ns: u64,
) -> vk::Result {
    // SAFETY: valid usage.
    let (device, any, semaphores, values) = unsafe {
        let info = &*info;
        (
            DEVICES.get(handle),
            info.flags.contains(vk::SemaphoreWaitFlags::ANY),
            raw::slice(info.p_semaphores, info.semaphore_count),
            raw::slice(info.p_values, info.semaphore_count),
        )
    };
    for &semaphore in semaphores {
        match device.schedule.lock().semaphores.get_mut(&semaphore) {
            Some(known) => known.waiting_threads += 1,
            None => _ = not_alive(&device, semaphore),
        }
    }
    let result = device.wait_until(timeout_ns, |schedule| {
        let mut reached = (semaphores.iter().zip(values))
            .map(|(&semaphore, &value)| schedule.is_reached(&Point { semaphore, value }));
        if any { reached.any(|yes| yes) } else { reached.all(|yes| yes) }
    });
    let mut schedule = device.schedule.lock();
    for semaphore in semaphores {
        if let Some(known) = schedule.semaphores.get_mut(semaphore) {
            known.waiting_threads = known.waiting_threads.saturating_sub(1);
        }
    }
    status(|| result)
}

pub unsafe extern "system" fn create_fence(
    handle: vk::Device,
    info: *const vk::FenceCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::Fence,
) -> vk::Result {
    // SAFETY: valid usage.
    status(|| unsafe {
        let device = DEVICES.get(handle);
        device.scope.allocation_fault()?;
        out.write(device.below.create_fence(&*info, allocator.as_ref())?);
        device.note_created(*out);
        let signalled = (*info).flags.contains(vk::FenceCreateFlags::SIGNALED);
        device.schedule.lock().fences.insert(*out, signalled);
        Ok(())
    })
}

pub unsafe extern "system" fn destroy_fence(
    handle: vk::Device,
    fence: vk::Fence,
    allocator: Allocator<'_>,
) {
    // SAFETY: valid usage.
    let device = unsafe { DEVICES.get(handle) };
    if device.note_destroyed(fence) {
        device.check_unused(format_args!("fence {fence:?} was destroyed"), |b| b.fence == fence);
        device.schedule.lock().fences.remove(&fence);
        // SAFETY: the fence is alive, and the driver has never used it.
        unsafe { device.below.destroy_fence(fence, allocator.as_ref()) };
    }
}

pub unsafe extern "system" fn reset_fences(
    handle: vk::Device,
    count: u32,
    fences: *const vk::Fence,
) -> vk::Result {
    // SAFETY: valid usage.
    let (device, fences) = unsafe { (DEVICES.get(handle), raw::slice(fences, count)) };
    device.schedule.lock().fences.extend(fences.iter().map(|&fence| (fence, false)));
    vk::Result::SUCCESS
}

pub unsafe extern "system" fn fence_status(handle: vk::Device, fence: vk::Fence) -> vk::Result {
    // SAFETY: valid usage.
    match unsafe { wait_fences(handle, 1, &fence, vk::TRUE, 0) } {
        vk::Result::TIMEOUT => vk::Result::NOT_READY,
        other => other,
    }
}

pub unsafe extern "system" fn wait_fences(
    handle: vk::Device,
    count: u32,
    fences: *const vk::Fence,
    all: vk::Bool32,
    timeout_ns: u64,
) -> vk::Result {
    // SAFETY: valid usage.
    let (device, fences) = unsafe { (DEVICES.get(handle), raw::slice(fences, count)) };
    status(|| {
        device.wait_until(timeout_ns, |schedule| {
            let signalled = |fence| schedule.fences.get(fence) != Some(&false);
            if all == vk::FALSE {
                fences.iter().any(signalled)
            } else {
                fences.iter().all(signalled)
            }
        })
    })
}
