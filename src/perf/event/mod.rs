//! From an event's name to what the kernel is asked to count.

mod cpu;
mod libpfm;
mod machine;
mod names;
mod parse;
#[cfg(test)]
mod parse_tests;
mod presets;
mod recipe;
mod resolve;
#[cfg(test)]
mod resolve_tests;
mod topdown;
mod vendor;

pub(super) use machine::{Machine, lack_of_descriptors};
pub use names::BASIC_EVENTS;
pub(super) use names::{Generic, SETS, TIMER, TOTALS, generic_events, nearest, squashed};
pub(super) use parse::{Event, Modes, Target, split_list};
pub(super) use presets::preset_names;
pub(super) use recipe::{Part, Pool, Recipe};
