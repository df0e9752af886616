//! Spans and counter samples on their way to sinks, and the totals of all devices' work.

mod destination;
mod event;
mod file;
#[cfg(feature = "itt")]
mod itt;
mod sinks;
mod startup;
pub(crate) mod totals;
mod trace_event;

pub use event::{Sample, Span, SpanKind};
pub(crate) use sinks::{Activity, begin, end, flush_all, is_on, next_id, sample};
pub use sinks::{Sink, Trace};
pub(crate) use startup::start_from_environment;
