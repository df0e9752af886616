//! Measures a region of code, run by run, with a timer and CPU counters.

mod counter;
mod event;
mod region;
mod series;

pub use event::BASIC_EVENTS;
pub use region::Perf;
pub use series::Series;
