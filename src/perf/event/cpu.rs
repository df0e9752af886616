//! What the kernel's generic events really count, which depends on who made the CPU.

use std::sync::OnceLock;

use super::names::Generic;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "they are told apart on x86"))]
pub(super) enum Cpu {
    Intel,
    /// AMD's from family 17h on, and Hygon's.
    Zen,
    Other,
}

/// These follow the kernel's tables in `arch/x86/events`.
const ON_INTEL: &[(&str, &str)] = &[
    ("cache-references", "requests to the last-level cache"),
    ("cache-misses", "misses in the last-level cache"),
];
const ON_ZEN: &[(&str, &str)] = &[
    ("cache-references", "requests to L2"),
    ("cache-misses", "misses in L2"),
    ("L1-dcache-loads", "loads and stores"),
    ("L1-dcache-load-misses", "requests to L2 after a miss, by loads and stores"),
    ("dTLB-loads", "lookups in the L2 TLB, by loads and stores"),
    ("dTLB-load-misses", "misses in the L2 TLB, by loads and stores"),
    ("iTLB-loads", "misses in the L1 TLB that hit in the L2 TLB"),
    ("iTLB-load-misses", "misses in the L2 TLB"),
];

impl Cpu {
    pub fn this() -> Self {
        // In a virtual machine, each `cpuid` takes microseconds.
        static THIS: OnceLock<Cpu> = OnceLock::new();
        *THIS.get_or_init(identify)
    }

    pub fn meaning_of(self, event: Generic) -> Option<&'static str> {
        let table = match self {
            Self::Intel => ON_INTEL,
            Self::Zen => ON_ZEN,
            Self::Other => &[],
        };
        let name = event.to_string();
        table.iter().find(|&&(known, _)| known == name).map(|&(_, meaning)| meaning)
    }
}

#[cfg(target_arch = "x86_64")]
fn identify() -> Cpu {
    use std::arch::x86_64::__cpuid;

    let (vendor, signature) = (__cpuid(0), __cpuid(1).eax);
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    match [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes).as_flattened() {
        b"GenuineIntel" => Cpu::Intel,
        b"AuthenticAMD" | b"HygonGenuine" if family >= 0x17 => Cpu::Zen,
        _ => Cpu::Other,
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn identify() -> Cpu {
    Cpu::Other
}
