//! From an event's name to what the kernel is asked to count.

mod machine;
mod names;
mod parse;
#[cfg(test)]
mod parse_tests;
mod resolve;
#[cfg(test)]
mod resolve_tests;

pub(super) use machine::Machine;
pub use names::BASIC_EVENTS;
pub(super) use names::{Generic, TIMER, TOTALS, generic_events, nearest, squashed};
pub(super) use parse::{Event, Modes, Target, split_list};
pub(super) use resolve::{Part, Pool, Recipe, lack_of_descriptors};
