//! The counters of one handle. They run all the time: reading twice costs less than switching.

mod counters;
mod group;
mod open;
mod passes;
mod reading;
mod scope;
mod usage;
mod user_read;

pub(super) use counters::{Counters, Edge};
pub(super) use group::Claim;
pub(super) use open::Opened;
pub(super) use passes::plan_passes;
pub(super) use reading::{Counter, Reading, Rise};
pub use scope::Scope;
