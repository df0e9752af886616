//! Weights that are read from their files.

mod source;

pub use source::WeightFile;
