//! The doctor's checks of the drivers, their queues and the link.

use std::env;

use sluice::{AdapterInfo, AdapterKind, Device, DeviceConfig, TransferQueue, format_size, vk};

use super::finding::Finding;

const INSTALL_DRIVER: &str = "install libvulkan1 and your GPU's Vulkan driver: mesa-vulkan-drivers for AMD and Intel, or NVIDIA's own; in a container, pass the GPU in";
const LINK_SAMPLE: u64 = 64 << 20;
const LINK_RUNS: usize = 5;
/// Eight lanes of PCIe 3 carry more than this, in GB/s.
const NARROW_LINK: f64 = 5.0;

pub fn check() -> Vec<Finding> {
    let adapters = match sluice::adapters() {
        Ok(adapters) if !adapters.is_empty() => adapters,
        Ok(_) => return vec![Finding::problem("driver", "Vulkan has no device", INSTALL_DRIVER)],
        Err(cause) => return vec![Finding::problem("driver", cause, INSTALL_DRIVER)],
    };
    if let Err(cause) = DeviceConfig::default().check() {
        return vec![Finding::problem("settings", cause, "correct that variable, or unset it")];
    }
    // Most machines have a CPU driver beside their GPU's, and ggml passes over it.
    let has_gpu = adapters.iter().any(|adapter| adapter.kind != AdapterKind::Cpu);
    let wanted = adapters.iter().filter(|adapter| !has_gpu || adapter.kind != AdapterKind::Cpu);
    wanted.flat_map(check_adapter).collect()
}

fn check_adapter(adapter: &AdapterInfo) -> Vec<Finding> {
    let described = format!(
        "{}: {}, {}, Vulkan {}.{}, {}",
        adapter.name,
        format!("{:?}", adapter.kind).to_lowercase(),
        format_size(adapter.memory_size()),
        vk::api_version_major(adapter.api_version),
        vk::api_version_minor(adapter.api_version),
        adapter.driver,
    );
    let mut config = DeviceConfig::default();
    config.adapter = Some(adapter.index.to_string());
    let device = match Device::new(&config) {
        Ok(device) => device,
        Err(cause) => {
            let cure = "unset any SLUICE_ variable that this names, free some GPU memory, or update the driver";
            return vec![Finding::problem("driver", format!("{described}\n{cause}"), cure)];
        }
    };
    let is_missing_gpu =
        adapter.kind == AdapterKind::Cpu && env::var_os("GGML_VK_VISIBLE_DEVICES").is_none();
    let driver = if is_missing_gpu {
        Finding::problem("driver", format!("{described}\nno driver offers a GPU"), INSTALL_DRIVER)
    } else {
        Finding::ok("driver", described)
    };
    vec![driver, check_queues(&device), check_link(&device)]
}

fn check_queues(device: &Device) -> Finding {
    let info = device.info();
    let text = format!("transfers take the {} queue: {}", info.transfer_kind, info.transfer_reason);
    if info.transfer_kind != TransferQueue::Compute {
        Finding::ok("queues", text)
    } else if info.transfer_kinds.len() > 1 {
        Finding::note("queues", text, "unset SLUICE_TRANSFER_QUEUE, so that copies overlap compute")
    } else {
        let cure =
            "try a newer driver, which may offer a second queue for copies to overlap compute";
        Finding::note("queues", text, cure)
    }
}

fn check_link(device: &Device) -> Finding {
    let best = match device.time_raw_link(LINK_SAMPLE, LINK_RUNS) {
        Ok(runs) => runs.into_iter().min().unwrap_or_default(),
        Err(cause) => {
            return Finding::problem("link", cause, "free some memory, or update the driver");
        }
    };
    let rate = LINK_SAMPLE as f64 / best.as_secs_f64() / 1e9;
    let text = format!("{rate:.1} GB/s from pinned memory");
    if rate < NARROW_LINK && device.adapter().kind == AdapterKind::Discrete {
        let cure = "this limits every prompt; put the card in a slot with 16 lanes (`lspci -vv` shows them as LnkSta), or raise -ub";
        Finding::note("link", text, cure)
    } else {
        Finding::ok("link", text)
    }
}
