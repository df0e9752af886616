//! A block's steps, in submissions that are short enough for a driver's watchdog.

use std::sync::Arc;

use super::id_check::IdCheck;
use super::steps::Step;
use crate::error::Result;
use crate::gpu::{Buffer, GpuWork, Point, Recorder};
use crate::offload::dispatches::is_brief;
use crate::order::{Commands, JobGuard, Position, Scheduler, StartWhen, Work};

/// What a call's submissions share.
pub(super) struct Shared {
    pub scheduler: Arc<Scheduler>,
    pub most_products: u64,
    pub id_check: Option<IdCheck>,
    /// Kept alive for the bindings, which name them by handle.
    pub _buffers: Vec<Buffer>,
}

pub(super) struct Submission {
    pub call: Arc<Shared>,
    pub steps: Vec<Step>,
    pub ends_call: bool,
}

/// Each list has at least one step.
pub(super) fn cut(steps: Vec<Step>, most_products: u64) -> Vec<Vec<Step>> {
    let (mut lists, mut products) = (vec![Vec::new()], 0);
    for step in steps {
        if products > 0 && step.products > 0 && products + step.products > most_products {
            lists.push(Vec::new());
            products = 0;
        }
        products += step.products;
        lists.last_mut().expect("it starts with one").push(step);
    }
    lists
}

impl Submission {
    pub fn enqueue(self, after: &[Point]) -> Result<Point> {
        let scheduler = self.call.scheduler.clone();
        scheduler.enqueue(after, StartWhen::QueuedOn(scheduler.compute_queue()), Box::new(self))
    }

    fn id_check(&self) -> Option<&IdCheck> {
        self.call.id_check.as_ref().filter(|_| self.ends_call)
    }
}

impl Work for Submission {
    fn start(self: Box<Self>, guard: JobGuard) {
        guard.submit_whole(self.call.scheduler.compute_queue(), self);
    }
}

impl Commands for Submission {
    fn work(&self) -> Option<GpuWork> {
        Some(GpuWork::Compute(c"feed-forward"))
    }

    fn is_brief(&self) -> bool {
        is_brief(self.steps.iter().map(|step| step.products).sum(), self.call.most_products)
    }

    fn record(&self, recorder: &mut Recorder<'_>, _: Position) -> Result<()> {
        // SAFETY: this is the compute queue, the plan keeps the kernels within their bindings, and we hold
        // the buffers.
        unsafe {
            for Step { kernel, bindings, constants, workgroups, waits, .. } in &self.steps {
                // The first step too, since another call may still be using the workspace.
                if *waits {
                    recorder.finish_shaders();
                }
                recorder.dispatch(kernel, bindings, constants, *workgroups)?;
            }
            if self.id_check().is_some() {
                recorder.publish_shaders_to_host();
            }
        }
        Ok(())
    }

    fn retire(self: Box<Self>, guard: &Arc<JobGuard>) {
        // SAFETY: the call's last submission has run, and the device outlasts its jobs.
        if let Some(cause) = self.id_check().and_then(|check| unsafe { check.fault() }) {
            guard.make_void(cause);
        }
    }
}
