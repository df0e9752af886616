//! Weights that are read from their files.

mod arrival;
mod readers;
mod source;

pub(crate) use arrival::Arrival;
pub(crate) use readers::{Access, Read, Readers, Urgency};
pub use source::WeightFile;
