//! A model's tensors on a device. None of this needs `unsafe`: whatever reads a tensor holds its
//! file open, and no reference to the file's bytes is ever made.

use crate::cache::{ExpertTensor, Experts, ExpertsConfig};
use crate::device::Device;
use crate::error::{Result, ensure};
use crate::gpu::{Buffer, Point};
use crate::model::Tensor;
use crate::stream::{Stream, StreamConfig, Weight};
use crate::transfer::Region;

impl Device {
    /// Copies `tensor` to `offset` in `buffer` after `after`, and gives the point at which that is done.
    pub fn upload_tensor(
        &self,
        buffer: &Buffer,
        offset: u64,
        tensor: &Tensor,
        after: Point,
    ) -> Result<Point> {
        let Weight { data, size } = tensor.weight();
        let region = Region { buffer, offset, host: data.cast_mut(), size };
        // SAFETY: the range is the tensor's, and the upload holds its file from this call on.
        unsafe { self.upload(&[region], after) }.map_err(|cause| cause.within(tensor.name()))
    }

    /// Starts to prefetch `tensors`, which are given in their order of use. The stream may outlive
    /// them and their model.
    ///
    /// Unless `config` has row sizes, each matrix gets its own, and so may exceed the budget.
    ///
    /// ```
    /// use sluice::{Device, DeviceConfig, Model, Point, StreamConfig, Weights};
    /// # let header = br#"{"w":{"dtype":"F32","shape":[2,2],"data_offsets":[0,16]}}"#;
    /// # let values = [1f32, 2.0, 3.0, 4.0].map(f32::to_le_bytes).concat();
    /// # let path = tempfile::NamedTempFile::new()?;
    /// # std::fs::write(&path, [&(header.len() as u64).to_le_bytes()[..], header, &values].concat())?;
    ///
    /// let (model, device) = (Model::open(path)?, Device::new(&DeviceConfig::default())?);
    /// let w = model.tensor("w")?; // [[1, 2], [3, 4]]
    /// let stream = device.stream_tensors(&[w], &StreamConfig::with_budget(1 << 20))?;
    ///
    /// let (x, y) = (device.create_buffer(8)?, device.create_buffer(8)?);
    /// device.write(&x, 0, bytemuck::cast_slice(&[1f32, 10.0]), Point::REACHED)?;
    /// let op = w.matmul(Weights::Stream(&stream, 0), 1, (&x, 0), (&y, 0))?;
    /// let done = device.matmul(&op, Point::REACHED)?;
    ///
    /// let mut product = [0f32; 2];
    /// device.read(&y, 0, bytemuck::cast_slice_mut(&mut product), done)?;
    /// assert_eq!(product, [21.0, 43.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stream_tensors(&self, tensors: &[&Tensor], config: &StreamConfig) -> Result<Stream> {
        let mut config = config.clone();
        if config.row_sizes.is_empty() {
            config.row_sizes = tensors.iter().map(|it| it.row_size().unwrap_or(0)).collect();
        }
        let weights: Vec<_> = tensors.iter().map(|tensor| tensor.weight()).collect();
        // SAFETY: the ranges are the tensors', and the stream and its uploads hold their files.
        unsafe { self.create_stream(&weights, &config) }
    }

    /// Takes GPU memory for the experts of `tensors`, whose first length counts them. The cache may
    /// outlive them and their model. Nothing is sent until a fetch or a matmul names it.
    pub fn cache_tensors(&self, tensors: &[&Tensor], config: &ExpertsConfig) -> Result<Experts> {
        let experts = tensors.iter().map(|tensor| {
            let (name, shape) = (tensor.name(), tensor.shape());
            ensure!(
                shape.len() > 1 && tensor.size() > 0,
                InvalidArgument,
                "{name} has the shape {shape:?}, and must have [experts, ...], none of them 0"
            );
            Ok(ExpertTensor { weight: tensor.weight(), expert_count: shape[0] })
        });
        let experts = experts.collect::<Result<Vec<_>>>()?;
        // SAFETY: the ranges are the tensors', and the cache and its uploads hold their files.
        unsafe { self.create_experts(&experts, config) }
    }
}
