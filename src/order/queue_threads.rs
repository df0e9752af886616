//! Each queue's two threads: one records and submits, and one retires what the GPU has finished.

use std::sync::Arc;
use std::time::Duration;

use super::job::{Batch, QueueIndex};
use super::scheduler::Scheduler;
use super::submit_queue::{InFlight, SubmitQueue};
use super::timer::TimedWork;
use crate::error::{ErrorKind, Result};
use crate::gpu::{CommandPool, Point, Recorder, Submission};
use crate::log::LogLevel;
use crate::panics;

/// How often a submission that is held back for urgent copies looks whether they have all gone.
const BYPASS_CHECK: Duration = Duration::from_millis(1);

impl Scheduler {
    /// Starts a queue's threads, unless they run already. Call it before giving the queue work.
    pub fn start_queue(self: &Arc<Self>, index: QueueIndex) -> Result<()> {
        let (mut threads, queue) = (self.threads.lock(), &self.queues[index]);
        self.check_usable()?;
        if queue.last_submitted().is_some() {
            return Ok(());
        }
        let mut pool = CommandPool::new(&self.gpu, queue.vulkan.id.family)?;
        let origin = self.gpu.create_timeline()?;
        let retirer =
            self.spawn("sluice-retire", move |s| retire_until_stopped(s, &s.queues[index]))?;
        match self
            .spawn("sluice-submit", move |s| submit_until_stopped(s, &s.queues[index], &mut pool))
        {
            Ok(submitter) => {
                queue.set_timeline(origin);
                threads.extend([retirer, submitter]);
                Ok(())
            }
            Err(cause) => {
                queue.set_stopping(true);
                _ = retirer.join();
                queue.set_stopping(false);
                Err(cause)
            }
        }
    }
}

fn submit_until_stopped(scheduler: &Arc<Scheduler>, queue: &SubmitQueue, pool: &mut CommandPool) {
    while let Some((group, progress)) =
        queue.next_to_submit(pool, || scheduler.bypasses.expect_copies())
    {
        // These keep the jobs from ending before the graph knows that they were submitted.
        let guards: Vec<_> = group.batches.iter().map(|batch| batch.guard.clone()).collect();
        match panics::catch(|| submit(scheduler, queue, pool, &group.batches, progress)).flatten() {
            Ok((signals, command_buffer, timed)) => {
                let ends = |done: &Point| guards.iter().find(|guard| guard.done == *done);
                let jobs: Vec<_> = signals.iter().filter_map(ends).map(|it| it.job).collect();
                queue.mark_submitted(InFlight { signals, command_buffer, timed, group });
                if !jobs.is_empty() {
                    scheduler.update(|graph| {
                        jobs.into_iter().for_each(|job| graph.mark_submitted(job, queue.index))
                    });
                }
            }
            Err(cause) => {
                scheduler.fail(cause);
                queue.mark_dropped(&group);
            }
        }
    }
    let has_submitted = queue.last_submitted().is_some_and(|point| point.value > 0);
    if has_submitted && let Err(cause) = scheduler.gpu.wait_for_driver(&queue.vulkan) {
        scheduler.gpu.log.write(LogLevel::Warning, &format!("closing: {cause}"));
    }
}

/// Gives the points that the submission signals, `progress` first, its command buffer and its timing.
fn submit(
    scheduler: &Scheduler,
    queue: &SubmitQueue,
    pool: &mut CommandPool,
    batches: &[Batch],
    progress: Point,
) -> Result<(Vec<Point>, usize, Option<TimedWork>)> {
    scheduler.check()?;
    let (mut signals, mut timed) = (vec![progress], None);
    let bytes = batches.iter().map(|batch| batch.commands.bytes()).sum();
    let work = batches[0].commands.work().map(|work| (work, bytes));
    let is_inside = |point: Point| batches.iter().any(|batch| batch.guard.done == point);
    let record_all = |recorder: &mut Recorder<'_>| {
        batches.iter().try_for_each(|Batch { commands, guard }| {
            if guard.waits.iter().any(|&(point, _)| is_inside(point)) {
                // SAFETY: only brief batches wait for others of their submission, and those run shaders.
                unsafe { recorder.finish_shaders() };
            }
            let position = guard.next_position();
            // A signal covers all that came before it on its queue, so the job's other batches too.
            if position.last && guard.gpu_signals {
                signals.push(guard.done);
            }
            commands.record(recorder, position)
        })
    };
    let (commands, number) = pool.record(|recorder| {
        queue.timer.record(&scheduler.gpu, recorder, work, record_all).map(|it| timed = it)
    })?;
    // Waiting for finished work costs nothing, and orders nothing new. It is for synchronization
    // validation, which misses a wait on another thread and would report hazards to the host.
    let finished =
        scheduler.queues.iter().map(SubmitQueue::last_finished).filter(|point| point.value > 0);
    let finished = finished.chain(scheduler.bypasses.last_finished(&scheduler.gpu)?);
    let waits = batches.iter().flat_map(|batch| &batch.guard.waits);
    let waits: Vec<_> =
        waits.map(|&(point, _)| point).filter(|&point| !is_inside(point)).chain(finished).collect();
    // The compute queue may be waiting for a copy that a bypass has yet to submit to this queue. If
    // this queue then waited for the compute queue, neither would move. So the CPU waits instead.
    if queue.index != scheduler.compute_queue() && !waits.is_empty() {
        while scheduler.bypasses.expect_copies()
            && !scheduler.gpu.wait_for_all(&waits, BYPASS_CHECK)?
        {}
    }
    // Where several points are on one timeline, signalling the highest reaches them all.
    let is_highest = |point: &Point| {
        !signals.iter().any(|other| other.raw() == point.raw() && other.value > point.value)
    };
    let highest: Vec<_> = signals.iter().copied().filter(is_highest).collect();
    let work = Submission { waits: &waits, commands, signals: &highest };
    // SAFETY: the batches live until they are retired.
    unsafe { queue.vulkan.submit(&scheduler.gpu.device, &[work]) }?;
    Ok((signals, number, timed))
}

fn retire_until_stopped(scheduler: &Arc<Scheduler>, queue: &SubmitQueue) {
    while let Some(InFlight { signals, command_buffer, timed, group }) = queue.next_to_retire() {
        let ran = wait_for_gpu(scheduler, &signals);
        // This comes before the batches free their staging memory, so that its next user waits for it.
        queue.mark_finished(signals[0]);
        // This comes before the jobs end, so that whoever has waited for them finds their time counted.
        if let Some(timed) = timed.filter(|_| ran) {
            _ = panics::catch(|| queue.timer.publish(timed));
        }
        let retire = |Batch { commands, guard }| {
            if ran && let Err(cause) = panics::catch(|| commands.retire(&guard)) {
                scheduler.fail(cause);
            }
            guard
        };
        // The jobs end when these are dropped, after the queue has recorded the retirement.
        let _guards: Vec<_> = group.batches.into_iter().map(retire).collect();
        queue.mark_retired(signals[0], command_buffer, group.prefetch_bytes);
    }
}

/// Returns once the GPU no longer uses a submission's memory, with whether the submission ran.
fn wait_for_gpu(scheduler: &Arc<Scheduler>, signals: &[Point]) -> bool {
    // A wait that fails says nothing about the GPU, which may still be using the memory.
    let mut tries_left = 5000;
    loop {
        match scheduler.gpu.wait_for_all(signals, Duration::from_secs(1)) {
            Ok(true) => return true,
            Ok(false) => {}
            Err(cause) => {
                let lost = cause.kind() == ErrorKind::DeviceFailed;
                scheduler.fail(cause);
                tries_left -= 1;
                if lost || tries_left == 0 {
                    return false;
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}
