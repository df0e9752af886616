//! PAPI's presets whose event depends on the CPU. The others are aliases of generic events.

use super::cpu::Cpu;
use super::names::squashed;

pub(super) struct Preset {
    name: &'static str,
    /// Its event on Intel's CPUs, on Zen and on others. An empty name means that there is none.
    events: [&'static str; 3],
}

const fn preset(name: &'static str, events: [&'static str; 3]) -> Preset {
    Preset { name, events }
}

const PRESETS: &[Preset] = &[
    preset("PAPI_L1_DCM", ["L1-dcache-load-misses"; 3]),
    preset("PAPI_L1_ICM", ["L1-icache-load-misses"; 3]),
    preset("PAPI_L1_DCA", ["", "L1-dcache-loads", ""]),
    preset("PAPI_L2_TCA", ["L2_RQSTS.REFERENCES", "cache-references", ""]),
    preset("PAPI_L2_TCM", ["L2_RQSTS.MISS", "cache-misses", ""]),
    preset("PAPI_L3_TCA", ["cache-references", "", ""]),
    preset("PAPI_L3_TCM", ["cache-misses", "", ""]),
    preset("PAPI_L3_LDM", ["MEM_LOAD_RETIRED.L3_MISS", "", ""]),
    preset("PAPI_TLB_DM", ["dTLB-load-misses"; 3]),
    preset("PAPI_TLB_IM", ["iTLB-load-misses"; 3]),
    preset("PAPI_LD_INS", ["MEM_INST_RETIRED.ALL_LOADS", "LS_DISPATCH.LD_DISPATCH", "LD_RETIRED"]),
    preset(
        "PAPI_SR_INS",
        ["MEM_INST_RETIRED.ALL_STORES", "LS_DISPATCH.STORE_DISPATCH", "ST_RETIRED"],
    ),
    preset("PAPI_BR_TKN", ["BR_INST_RETIRED.NEAR_TAKEN", "RETIRED_TAKEN_BRANCH_INSTRUCTIONS", ""]),
];

pub fn preset_names() -> impl Iterator<Item = String> {
    PRESETS.iter().map(|preset| preset.name.to_owned())
}

impl Preset {
    pub fn named(name: &str) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| squashed(preset.name) == squashed(name))
    }

    pub fn event_on(&self, cpu: Cpu) -> Option<&'static str> {
        let [intel, zen, other] = self.events;
        let event = match cpu {
            Cpu::Intel => intel,
            Cpu::Zen => zen,
            Cpu::Other => other,
        };
        Some(event).filter(|event| !event.is_empty())
    }
}
