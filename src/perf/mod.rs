//! Measures a region of code, run by run, with a timer and CPU counters. Knows nothing of Vulkan.

mod bench;
mod bottleneck;
mod catalog;
mod compare;
mod counter;
mod event;
mod event_list;
mod rates;
mod region;
mod report;
mod results;
mod sampler;
mod series;
mod unit;

pub use bench::{BenchConfig, Loop, Variant, bench};
pub use catalog::{EventInfo, EventKind, list_events};
pub use compare::{Comparison, Verdict, compare};
pub use counter::Scope;
pub use event::BASIC_EVENTS;
pub use region::{Perf, PerfConfig};
pub use report::{ReportFormat, report, report_comparison};
pub use results::Measurement;
pub use sampler::{CounterSample, Samples};
pub use series::{Series, Statistics};
