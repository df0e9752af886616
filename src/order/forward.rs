//! Carries a point over to another device, whose queues cannot wait on its semaphore.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::watches::Owner;
use super::{JobGuard, Scheduler, StartWhen, Work};
use crate::error::{Result, error};
use crate::gpu::Point;

/// Opens a gate on another device when it is dropped, so that nothing there hangs on any path.
struct ForwardedPoint {
    target: Arc<Scheduler>,
    gate: Point,
    /// Whether what follows the gate would go on with bytes that never arrived.
    void: AtomicBool,
}

impl Scheduler {
    /// A point of `target`'s that is reached once `point` is. If this device fails or is destroyed
    /// before that, the point is void.
    pub fn forward(self: &Arc<Self>, point: Point, target: &Arc<Self>) -> Result<Point> {
        self.fork(point, target).map(|[on_target, _]| on_target)
    }

    /// Gives that point, and one of this device's that also follows `point`. Only work that follows the
    /// second can continue the timeline of `point`.
    pub fn fork(self: &Arc<Self>, point: Point, target: &Arc<Self>) -> Result<[Point; 2]> {
        let forwarded = Arc::new(ForwardedPoint {
            target: target.clone(),
            gate: target.add_gate(Owner::Device(Arc::as_ptr(self).addr()), point)?,
            void: AtomicBool::new(true),
        });
        let queued = self.enqueue(&[point], StartWhen::Reached, Box::new(forwarded.clone()));
        // A refusal is reported to the caller, and nothing follows the gate yet.
        queued
            .inspect_err(|_| forwarded.void.store(false, Ordering::Relaxed))
            .map(|own| [forwarded.gate, own])
    }
}

impl Work for Arc<ForwardedPoint> {
    fn start(self: Box<Self>, guard: JobGuard) {
        self.void.store(guard.has_device_failed(), Ordering::Relaxed);
    }
}

impl Drop for ForwardedPoint {
    fn drop(&mut self) {
        let void = *self.void.get_mut();
        self.target.update(|graph| {
            if void && !graph.closing {
                let cause = error!(
                    DeviceFailed,
                    "a copy's other device failed or was destroyed before the copy was done"
                );
                graph.make_void(self.gate, cause);
            }
            graph.open_gate(self.gate);
        });
    }
}
