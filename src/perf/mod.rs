//! Measures a region of code, run by run, with a timer and CPU counters. Knows nothing of Vulkan.

mod catalog;
mod counter;
mod event;
mod rates;
mod region;
mod report;
mod results;
mod sampler;
mod series;

pub use catalog::{EventInfo, EventKind, list_events};
pub use counter::Scope;
pub use event::BASIC_EVENTS;
pub use region::{Perf, PerfConfig};
pub use report::{ReportFormat, report};
pub use results::Measurement;
pub use sampler::{CounterSample, Samples};
pub use series::Series;
