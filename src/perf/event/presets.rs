//! PAPI's presets whose event depends on the CPU. The others are aliases of generic events.

use super::cpu::Cpu;
use super::names::{fixed_names, squashed};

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
    preset("PAPI_L2_TCA", ["L2_RQSTS.ALL_DEMAND_REFERENCES", "cache-references", ""]),
    preset("PAPI_L2_TCM", ["cache-references", "cache-misses", ""]),
    preset("PAPI_L2_DCM", ["", "CORE_TO_L2_CACHEABLE_REQUEST_ACCESS_STATUS.LS_RD_BLK_C", ""]),
    preset("PAPI_L2_LDM", ["L2_RQSTS.DEMAND_DATA_RD_MISS", "", ""]),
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
    preset("PAPI_BR_CN", ["BR_INST_RETIRED.COND", "RETIRED_CONDITIONAL_BRANCH_INSTRUCTIONS", ""]),
    preset("PAPI_FP_OPS", ["", "RETIRED_SSE_AVX_FLOPS.ANY", ""]),
];

/// PAPI's other presets are known by name, so that none is taken for a slip for one of ours.
const WITHOUT_EVENT: Preset = preset("", [""; 3]);
const OF_EACH_CACHE: &str = "DCA DCH DCM DCR DCW ICA ICH ICM ICR ICW TCA TCH TCM TCR TCW LDM STM";
const OTHERS: &str = "BRU_IDL BR_NTK BR_PRC BR_UCN BTAC_M CA_CLN CA_INV CA_ITV CA_SHR CA_SNP \
    CSR_FAL CSR_SUC CSR_TOT DP_OPS FAD_INS FDV_INS FMA_INS FML_INS FNV_INS FPU_IDL FP_INS FP_STAL \
    FSQ_INS FUL_CCY FUL_ICY FXU_IDL HW_INT INT_INS LST_INS LSU_IDL MEM_RCY MEM_SCY MEM_WCY PRF_DM \
    RES_STL SP_OPS STL_CCY STL_ICY SYC_INS TLB_SD TLB_TL TOT_IIS VEC_DP VEC_INS VEC_SP";

/// Those that Sluice has an event for on some CPU, the aliases of generic events too.
pub fn preset_names() -> impl Iterator<Item = String> {
    let aliases = fixed_names().filter(|name| name.starts_with("PAPI_"));
    aliases.chain(PRESETS.iter().map(|preset| preset.name.to_owned()))
}

impl Preset {
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = squashed(name);
        let rest = name.strip_prefix("papi")?;
        let (known, rest) = match ["l1", "l2", "l3"].iter().find_map(|it| rest.strip_prefix(it)) {
            Some(rest) => (OF_EACH_CACHE, rest),
            None => (OTHERS, rest),
        };
        let is_papis = known.split(' ').any(|known| squashed(known) == rest);
        let ours = PRESETS.iter().find(|preset| squashed(preset.name) == name);
        ours.or(is_papis.then_some(&WITHOUT_EVENT))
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

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::process::Command;

    use super::super::{Event, Machine};
    use super::*;

    /// libpfm4 reads this once, so each model needs a process of its own.
    const MODEL: &str = "LIBPFM_FORCE_PMU";

    #[test]
    fn libpfm_has_the_events_of_the_presets_on_each_model() {
        let Ok(model) = std::env::var(MODEL) else {
            for model in ["skl", "icx", "spr", "amd64_fam17h_zen2", "amd64_fam19h_zen4"] {
                let mut again = Command::new(std::env::current_exe().unwrap());
                let output = again.arg("libpfm_has_the_events").env(MODEL, model).output().unwrap();
                let text = String::from_utf8_lossy(&output.stdout);
                assert!(text.contains(" 1 passed"), "{model}: {text}");
            }
            return;
        };
        let cpu = if model.starts_with("amd") { Cpu::Zen } else { Cpu::Intel };
        let machine = Machine { cpu, pmus: "/nonexistent".into(), ..Machine::default() };
        for preset in PRESETS.iter().filter(|preset| preset.event_on(cpu).is_some()) {
            let resolved = machine.resolve(&Event::parse(preset.name).unwrap());
            assert!(resolved.is_ok(), "{}: {resolved:?}", preset.name);
        }
    }
}
