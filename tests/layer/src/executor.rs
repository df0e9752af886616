//! The thread that runs batches from the virtual queues on the real one, one at a time.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ash::vk;
use parking_lot::MutexGuard;

use crate::batch::Batch;
use crate::device::Device;
use crate::resources::{Sharing, Use};
use crate::schedule::Schedule;
use crate::settings::Settings;

const LONGEST_STARVATION: Duration = Duration::from_millis(500);

pub fn spawn(device: Arc<Device>, real_queue: vk::Queue) -> std::io::Result<JoinHandle<()>> {
    std::thread::Builder::new().name("test-layer".into()).spawn(move || {
        let mut schedule = device.schedule.lock();
        while !schedule.lost {
            let settings = device.scope.settings();
            let next_release = release_starved(&device, &mut schedule, &settings);
            match (next_slot(&device, &schedule, &settings), next_release) {
                (Some(slot), _) => run(&device, &mut schedule, slot, real_queue),
                (None, Some(then)) => _ = device.has_work.wait_until(&mut schedule, then),
                (None, None) => device.has_work.wait(&mut schedule),
            }
        }
    })
}

/// Lets the starved family's batches go if it is time, or else says when it will be.
fn release_starved(
    device: &Device,
    schedule: &mut Schedule,
    settings: &Settings,
) -> Option<Instant> {
    let starved: Vec<&mut Batch> = (device.queues.iter().zip(&mut schedule.queues))
        .filter(|(queue, _)| {
            settings.starves(queue.role, queue.index) && settings.hold != settings.starve
        })
        .flat_map(|(_, batches)| batches.iter_mut().filter(|batch| !batch.released))
        .collect();
    let oldest = starved.iter().map(|batch| batch.arrived).min()?;
    // Quiet from before the batch arrived does not count: no rival has had its chance yet.
    let quiet_enough = oldest.max(schedule.last_activity) + settings.quiet.min(LONGEST_STARVATION);
    let due = quiet_enough.min(oldest + LONGEST_STARVATION);
    if Instant::now() < due {
        return Some(due);
    }
    starved.into_iter().for_each(|batch| batch.released = true);
    None
}

/// The oldest batch that can run, with the starved family behind all others.
fn next_slot(device: &Device, schedule: &Schedule, settings: &Settings) -> Option<usize> {
    let candidates = device.queues.iter().filter_map(|queue| {
        let batch = schedule.queues[queue.slot].front()?;
        let starved = settings.starves(queue.role, queue.index);
        let held = settings.hold == Some(queue.role) || (starved && !batch.released);
        let ready = !held && batch.waits.iter().all(|wait| schedule.is_reached(wait));
        ready.then_some((starved, batch.arrived, queue.slot))
    });
    candidates.min().map(|(_, _, slot)| slot)
}

fn run(
    device: &Device,
    schedule: &mut MutexGuard<'_, Schedule>,
    slot: usize,
    real_queue: vk::Queue,
) {
    let queue = &device.queues[slot];
    let batch = &schedule.queues[slot][0];
    track_ownership(device, queue.family, &batch.uses);
    let commands = batch.commands.clone();
    schedule.running = Some(slot);
    let outcome = MutexGuard::unlocked(schedule, || forward(device, real_queue, &commands));
    schedule.running = None;
    let batch = schedule.queues[slot].pop_front().expect("a running batch stays in its queue");
    match outcome {
        Ok(()) => signal(device, schedule, &batch),
        Err(code) => {
            device.scope.error(format!("the driver failed a submit with {code:?}"));
            schedule.discard_held();
        }
    }
    if !device.scope.settings().starves(queue.role, queue.index) {
        schedule.last_activity = Instant::now();
    }
    device.has_progressed.notify_all();
}

fn forward(
    device: &Device,
    real_queue: vk::Queue,
    commands: &[vk::CommandBuffer],
) -> Result<(), vk::Result> {
    if commands.is_empty() {
        return Ok(());
    }
    let info = vk::SubmitInfo::default().command_buffers(commands);
    // SAFETY: only this thread uses the real queue, and the command buffers are still pending.
    unsafe {
        device.below.queue_submit(real_queue, &[info], vk::Fence::null())?;
        device.below.queue_wait_idle(real_queue)
    }
}

fn signal(device: &Device, schedule: &mut Schedule, batch: &Batch) {
    for point in &batch.signals {
        let Some(semaphore) = schedule.semaphores.get_mut(&point.semaphore) else { continue };
        if point.value <= semaphore.value && !schedule.lost {
            device.scope.error(format!(
                "a GPU signal of {} does not rise: semaphore {:?} is at {}",
                point.value, point.semaphore, semaphore.value
            ));
        }
        semaphore.value = semaphore.value.max(point.value);
        semaphore.pending.retain(|&value| value != point.value);
    }
    schedule.fences.entry(batch.fence).and_modify(|signalled| *signalled = true);
}

fn track_ownership(device: &Device, family: u32, uses: &[Use]) {
    for Use { span, action } in uses {
        let Sharing::Exclusive(owners) = &span.buffer.sharing else { continue };
        match owners.lock().apply(family, *action, &span.bytes) {
            Ok(transferred) => {
                device.scope.counts.lock().ownership_transfers += u64::from(transferred)
            }
            Err(cause) => device.scope.error(format!(
                "exclusive buffer {:?}, bytes {:?}, on family {family}: {cause}",
                span.buffer.handle, span.bytes
            )),
        }
    }
}
