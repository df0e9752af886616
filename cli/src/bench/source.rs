//! Where the weights are sent from.

use anyhow::Result;
use sluice::{Device, Pinned, Weight};

use crate::model::Model;

#[derive(Clone, Copy, Default, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// In the model's files
    #[default]
    Mapped,
    /// Copied into pinned memory first
    Pinned,
}

pub struct HostWeights {
    /// One for each of the model's matrices.
    pub weights: Vec<Weight>,
    _pinned: Vec<Pinned>,
}

impl HostWeights {
    pub fn load(device: &Device, model: &Model, source: Source) -> Result<Self> {
        let (mut weights, mut pinned) = (Vec::new(), Vec::new());
        for matrix in &model.matrices {
            let mut weight = matrix.weight();
            if let Source::Pinned = source {
                let memory = device.allocate_pinned(weight.size)?;
                // SAFETY: the memory is new, and as large as the matrix.
                matrix.read(0, unsafe {
                    std::slice::from_raw_parts_mut(memory.data(), weight.size as usize)
                })?;
                weight.data = memory.data();
                pinned.push(memory);
            }
            weights.push(weight);
        }
        Ok(Self { weights, _pinned: pinned })
    }
}
