//! Weights that are read from their files.

mod pending_read;
mod readers;
mod source;

pub(crate) use pending_read::PendingRead;
pub(crate) use readers::{Access, Read, Readers, Urgency};
pub use source::WeightFile;
