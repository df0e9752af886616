//! Where the weights are sent from.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;
use sluice::{Device, KeptInRam, Pinned, RamInfo, Weight, format_size};

use crate::model::{Matrix, Model};

/// Between two looks at the RAM cache. Each holds up its filling a little.
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The model's files, through the RAM cache once that is warm
    #[default]
    Mapped,
    /// Copied into pinned memory first
    Pinned,
}

/// The RAM cache, when it had taken all that it could.
#[derive(Clone, Copy)]
pub struct WarmCache {
    pub info: RamInfo,
    pub fill_time: Duration,
}

#[derive(Default)]
pub struct HostWeights {
    /// One for each of the model's matrices.
    pub weights: Vec<Weight>,
    /// `None` for pinned weights.
    pub cache: Option<WarmCache>,
    /// Without this, the cache would be emptied and filled again for each kind of pass.
    _kept: Option<KeptInRam>,
    _pinned: Vec<Pinned>,
}

impl HostWeights {
    pub fn load(
        device: &Device,
        model: &Model,
        source: Source,
        progress: &ProgressBar,
    ) -> Result<Self> {
        progress.set_message("loading weights");
        match source {
            Source::Mapped => Self::cached(device, model, progress),
            Source::Pinned => Self::pinned(device, model),
        }
    }

    fn cached(device: &Device, model: &Model, progress: &ProgressBar) -> Result<Self> {
        let (ram, start) = (device.ram_cache(), Instant::now());
        let weights: Vec<_> = model.matrices.iter().map(Matrix::weight).collect();
        let mut kept = KeptInRam::new(ram, false);
        for (matrix, weight) in model.matrices.iter().zip(&weights) {
            kept.add(weight.data, weight.size, matrix.experts.map_or(1, |it| it.in_all))?;
        }
        let mut info = ram.info();
        while info.is_filling {
            let [cached, wanted] = [info.cached_bytes, info.wanted_bytes].map(format_size);
            progress.set_message(format!("filling the RAM cache, {cached} of {wanted}"));
            thread::sleep(PAUSE);
            info = ram.info();
        }
        let cache = Some(WarmCache { info, fill_time: start.elapsed() });
        Ok(Self { weights, cache, _kept: Some(kept), ..Self::default() })
    }

    fn pinned(device: &Device, model: &Model) -> Result<Self> {
        let (mut weights, mut pinned) = (Vec::new(), Vec::new());
        for matrix in &model.matrices {
            let size = matrix.size();
            let memory = device.allocate_pinned(size)?;
            // SAFETY: the memory is new, and as large as the matrix.
            let bytes = unsafe { std::slice::from_raw_parts_mut(memory.data(), size as usize) };
            matrix.read(0, bytes)?;
            weights.push(Weight { data: memory.data(), size });
            pinned.push(memory);
        }
        Ok(Self { weights, _pinned: pinned, ..Self::default() })
    }
}
