//! What Sluice should choose on each GPU.

use sluice::vk::MemoryPropertyFlags as Flags;

const MAPPABLE: Flags = union(Flags::HOST_VISIBLE, Flags::HOST_COHERENT);
const CACHED: Flags = union(MAPPABLE, Flags::HOST_CACHED);
const LOCAL_MAPPABLE: Flags = union(Flags::DEVICE_LOCAL, MAPPABLE);
const LOCAL_CACHED: Flags = union(Flags::DEVICE_LOCAL, CACHED);

const fn union(a: Flags, b: Flags) -> Flags {
    Flags::from_raw(a.as_raw() | b.as_raw())
}

#[derive(Clone, Copy)]
pub struct Expected {
    pub is_amd: bool,
    pub has_matrices: bool,
    pub buffers: Flags,
    /// `None` for imported pages.
    pub staging: Option<Flags>,
}

pub fn name() -> String {
    std::env::var("SLUICE_TEST_GPU").expect("run ./dev test drivers")
}

pub fn expected() -> Expected {
    let radeon = Expected {
        is_amd: true,
        has_matrices: false,
        buffers: Flags::DEVICE_LOCAL,
        staging: Some(CACHED),
    };
    let arc = Expected { is_amd: false, ..radeon };
    match &name()[..] {
        // Mesa 25.0 has no matrices for RDNA4.
        "polaris10" | "navi21" | "gfx12" => radeon,
        "navi31" => Expected { has_matrices: true, ..radeon },
        "gfx1150" => Expected { has_matrices: true, buffers: LOCAL_MAPPABLE, ..radeon },
        "tgl" => Expected { buffers: LOCAL_CACHED, staging: Some(LOCAL_CACHED), ..arc },
        "mtl" => Expected { buffers: LOCAL_MAPPABLE, staging: None, ..arc },
        "dg2" => arc,
        "bmg" => Expected { has_matrices: true, ..arc },
        other => panic!("nothing is expected of {other}"),
    }
}
