//! All that the plug-in assumes of ggml. No version is named, and no private struct is declared.
//!
//! | Assumption | Where | How it is checked |
//! |---|---|---|
//! | Public functions keep their signatures | `functions`, `exports` | Each must exist; extra arguments are passed on |
//! | A tensor has the fields of `ggml.h`, in any order | `fields` | They are found by probing |
//! | A graph has its lists of nodes and leaves, and a copy of it with fewer nodes is a graph | `graphs` | They are found by probing; the proof |
//! | Planning changes only the order of nodes, their sources, and where tensors are | `snapshot` | The proof |
//! | Backends and devices start with a table of functions | `slots` | The slots are found by probing |
//! | The scheduler gives an offloaded weight a copy, and fills it through the backend | `interception` | The proof |
//! | The CPU backend's state follows its device, and names its thread pool | `cpu_threads` | It is found by probing, or not used |
//! | A buffer starts with its function that frees | `freeing` | It is probed; otherwise mapped weights are ordinary memory |
//! | A tensor's buffer and data say where the Vulkan backend reads it | `probed` | The proof |
//! | A graph is submitted to the compute queue before its computation returns | | The proof |
//! | llama.cpp's model parameters start with devices, tensor overrides and a number of layers | `loading` | By their defaults; otherwise they are left alone |
//!
//! The proof is a tiny graph, which `crate::proof` runs with and without Sluice.

mod arena;
mod blas;
mod cpu_threads;
mod exports;
mod fields;
mod freeing;
mod functions;
mod graphs;
mod interception;
mod libraries;
mod loading;
mod probed;
mod slots;
mod snapshot;

pub use arena::Arena;
pub use blas::taking_from_blas;
pub(crate) use exports::export_scheduler_functions;
pub use exports::{Function, Observer, Planning, SchedulerArguments, dispatch};
pub use functions::{
    Backend, Buffer, Device, Graph, STATUS_FAILED, STATUS_SUCCESS, Scheduler, Tensor,
    USAGE_WEIGHTS, Words,
};
pub use interception::{Hooks, intercept};
pub use libraries::{Linkage, linkage_of};
pub(crate) use loading::export_model_loader;
pub use loading::{Load, Override, RawParameters, load_model};
pub use probed::{
    BIAS_SOURCE, BLAS_REGISTRY, CHOICES_SOURCE, EXPERT_PADDING, Ggml, Location, Op,
    VULKAN_APPLICATION, VULKAN_REGISTRY,
};
pub use snapshot::Snapshot;
