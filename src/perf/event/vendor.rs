//! The names in the vendors' manuals, which libpfm4 knows.

use super::libpfm::Encoding;
use super::machine::{Machine, unreadable};
use super::names::{nearest, squashed};
use super::parse::Event;
use super::recipe::{Part, Pool, Recipe, TYPE_BREAKPOINT, TYPE_RAW, check_counts_threads, pool_of};
use crate::error::{Error, Result, ensure, error};

/// Intel's names for its fixed counters, which libpfm4 has for only some generations.
const FIXED_COUNTERS: [(&str, &str); 3] = [
    ("CPU_CLK_UNHALTED.THREAD", "cycles"),
    ("INST_RETIRED.ANY", "instructions"),
    ("CPU_CLK_UNHALTED.REF_TSC", "ref-cycles"),
];

impl Machine {
    /// Those of this CPU's cores, each with one unit mask.
    pub fn vendor_names(&self) -> Vec<String> {
        (self.libpfm)().map(|libpfm| libpfm.core_events()).unwrap_or_default()
    }

    /// Whether `name` is an event of some CPU's, without its unit mask.
    pub(super) fn is_vendor_event(&self, name: &str) -> bool {
        (self.libpfm)().is_some_and(|libpfm| !libpfm.on_any_cpu(name).is_empty())
    }

    /// For the fault of a name that was taken for a tracepoint's, which without libpfm4 is a guess.
    pub(super) fn unless_vendors(&self, cause: Error) -> Error {
        if (self.libpfm)().is_some() {
            return cause;
        }
        Error::new(cause.kind(), format!("{cause} (if it is a vendor's name, install libpfm4)"))
    }

    /// The last resort for a name. `others` are the names that it might be a slip for.
    pub(super) fn by_vendor_name(&self, name: &str, others: Vec<String>) -> Result<Recipe> {
        let encoded = (self.libpfm)().map_or(Err(None), |libpfm| libpfm.encode(name));
        let fixed = FIXED_COUNTERS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let Encoding { kind, config, leaves_out_a_mode } = match (encoded, fixed) {
            (Ok(encoding), _) => encoding,
            (Err(_), Some(&(_, generic))) => {
                let recipe = self.resolve(&Event::parse(generic)?)?;
                return Ok(Recipe { meaning: Some(generic.to_owned()), ..recipe });
            }
            (Err(fault), None) => return Err(self.refusal(name, fault, others)),
        };
        ensure!(!leaves_out_a_mode, InvalidArgument, "to choose a mode, end {name} in :u or :k");
        let all = self.pmus().map_err(unreadable)?;
        let pool = match all.iter().find(|pmu| pmu.number == kind) {
            Some(pmu) => check_counts_threads(pmu).map(|()| pool_of(pmu, &all))?,
            None => Pool::AllCores,
        };
        // libpfm4 has names for the kernel's own events too, which need more than their numbers.
        ensure!(
            kind == TYPE_RAW || kind > TYPE_BREAKPOINT,
            InvalidArgument,
            "{name:?} is libpfm4's name for an event of the kernel's; spell it as perf stat does"
        );
        let meaning = Some(format!("raw event {:#x}", config[0]));
        Ok(Recipe { meaning, ..Recipe::of(vec![Part { config, ..Part::new(kind, 0, pool) }]) })
    }

    /// Whether the event and the first mask of `name` are not among this CPU's, but another's.
    fn is_of_another_cpu(&self, name: &str, of_this_cpu: &[String]) -> bool {
        let mut words = name.split(['.', ':']);
        let (Some(event), Some(mask)) = (words.next(), words.next()) else { return false };
        let wanted = format!("{event}.{mask}");
        let is_among = |names: &[String]| names.iter().any(|it| it.eq_ignore_ascii_case(&wanted));
        !is_among(of_this_cpu) && (self.libpfm)().is_some_and(|it| is_among(&it.on_any_cpu(event)))
    }

    /// `fault` is what libpfm4 found wrong with an event that it has.
    fn refusal(&self, name: &str, fault: Option<String>, others: Vec<String>) -> Error {
        if let [group, _, modes] = name.splitn(3, ':').collect::<Vec<_>>()[..]
            && !(name.contains(['.', '=']) || name.contains("::") || self.is_vendor_event(group))
        {
            return self.unless_vendors(error!(
                InvalidArgument,
                "{name:?} is not an event: a tracepoint's modifiers are :u, :k and :h, not :{modes}"
            ));
        }
        let vendors = self.vendor_names();
        let lack = match (self.libpfm)() {
            None => Some("vendors' names are looked up in libpfm4; install libpfm4"),
            Some(_) if vendors.is_empty() => Some("libpfm4 does not know this CPU; update libpfm4"),
            Some(_) => None,
        };
        let is_vendors = name.contains(['.', ':']);
        let is_anothers = self.is_of_another_cpu(name, &vendors);
        let hint = nearest(name, others.into_iter().chain(vendors));
        match (fault, lack) {
            // A program that names it for another CPU should still run on this one.
            (_, None) if is_anothers => {
                error!(Unavailable, "this CPU has no event of that name{hint}")
            }
            (Some(fault), _) => error!(InvalidArgument, "libpfm4 refuses {name:?}: {fault}{hint}"),
            _ if !hint.is_empty() => error!(InvalidArgument, "there is no event {name:?}{hint}"),
            _ if squashed(name).starts_with("papi") => {
                error!(InvalidArgument, "there is no event {name:?} among PAPI's presets")
            }
            (_, Some(lack)) if is_vendors => error!(Unavailable, "{lack}"),
            (_, Some(lack)) => error!(InvalidArgument, "there is no event {name:?}; {lack}"),
            // It may be for a CPU that is newer than libpfm4.
            _ if is_vendors => error!(Unavailable, "this CPU has no event of that name"),
            _ => error!(InvalidArgument, "there is no event {name:?}"),
        }
    }
}
