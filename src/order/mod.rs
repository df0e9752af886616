//! Orders work by points.
//!
//! No job waits on its timeline for anything that could not hold it up anyway, so the host may
//! signal its points in any order. A job is held on the CPU until its GPU waits cannot block for
//! good: each of Sluice's own points has been submitted, and each of the host's has been reached.

mod bypass;
mod dependencies;
mod draft;
mod graph;
mod lane;
mod pause;
mod relay;
mod scheduler;
mod ticket;
mod timelines;
mod timing;
mod trampoline;
mod watcher;
mod watches;

pub(crate) use bypass::Bypass;
pub(crate) use draft::{Draft, end_of};
pub(crate) use graph::{After, Need, Work};
pub(crate) use lane::{Commands, LaneId, Position, Priority};
pub(crate) use scheduler::Scheduler;
pub(crate) use ticket::Ticket;
pub(crate) use timing::{Lap, Timing};
