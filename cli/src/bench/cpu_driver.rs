//! Recognises a Vulkan driver that runs on the CPU, for which the benchmark does less work.

use sluice::{AdapterKind, Device};

pub fn on_cpu(device: &Device) -> bool {
    // By its driver too, since a layer may present it as a GPU.
    device.adapter().kind == AdapterKind::Cpu || device.adapter().driver.starts_with("llvmpipe")
}
