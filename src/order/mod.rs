//! Orders work by points.
//!
//! A *job* is one call's work, with the points that it follows and the point that it signals. It is
//! held on the CPU until its GPU waits cannot block for good: each of Sluice's own points has been
//! submitted, and each of the host's has been reached. So the host may signal its points in any order.
//!
//! A point is *void* if its work has failed. It is signalled all the same, and a wait gives the cause.

mod bypass;
mod dependencies;
mod forward;
mod graph;
mod job;
mod lifetime;
mod pause;
mod queue_threads;
mod scheduler;
mod submit_queue;
mod timelines;
mod timer;
mod trampoline;
mod transaction;
mod waiting;
mod wakeup;
mod watcher;
mod watches;

pub(crate) use bypass::Bypass;
pub(crate) use graph::{After, StartWhen};
pub(crate) use job::{Commands, JobGuard, Position, Priority, QueueIndex, Work};
pub(crate) use scheduler::Scheduler;
pub(crate) use timer::{QueueTimer, TimedWork};
pub(crate) use transaction::{Transaction, end_of};
