//! The names in the vendors' manuals, which libpfm4 knows.

use super::libpfm::Encoding;
use super::machine::{Machine, unreadable};
use super::names::{nearest, squashed};
use super::recipe::{Part, Pool, Recipe, TYPE_BREAKPOINT, TYPE_RAW, check_counts_threads, pool_of};
use crate::error::{Error, Result, ensure, error};

impl Machine {
    /// Those of this CPU's cores, each with one unit mask.
    pub fn vendor_names(&self) -> Vec<String> {
        (self.libpfm)().map(|libpfm| libpfm.core_events()).unwrap_or_default()
    }

    /// Whether `name` is such an event without its unit mask.
    pub(super) fn is_vendor_event(&self, name: &str) -> bool {
        let is_its = |known: &String| {
            known.split('.').next().is_some_and(|event| event.eq_ignore_ascii_case(name))
        };
        self.vendor_names().iter().any(is_its)
    }

    /// The last resort for a name. `others` are the names that it might be a slip for.
    pub(super) fn by_vendor_name(&self, name: &str, others: Vec<String>) -> Result<Recipe> {
        let Encoding { kind, config, leaves_out_a_mode } =
            match (self.libpfm)().map(|libpfm| libpfm.encode(name)) {
                Some(Ok(encoding)) => encoding,
                Some(Err(fault)) => return Err(self.refusal(name, fault, others)),
                None => return Err(self.refusal(name, None, others)),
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

    /// `fault` is what libpfm4 found wrong with an event that it has.
    fn refusal(&self, name: &str, fault: Option<String>, others: Vec<String>) -> Error {
        let vendors = self.vendor_names();
        let lack = match (self.libpfm)() {
            None => Some("vendors' names are looked up in libpfm4; install libpfm4"),
            Some(_) if vendors.is_empty() => Some("libpfm4 does not know this CPU; update libpfm4"),
            Some(_) => None,
        };
        let is_vendors = name.contains(['.', ':']);
        let hint = nearest(name, others.into_iter().chain(vendors));
        match (fault, lack) {
            (Some(fault), _) => error!(InvalidArgument, "libpfm4 refuses {name:?}: {fault}{hint}"),
            _ if !hint.is_empty() => error!(InvalidArgument, "there is no event {name:?}{hint}"),
            _ if squashed(name).starts_with("papi") => {
                error!(InvalidArgument, "there is no event {name:?} among PAPI's presets")
            }
            (_, Some(lack)) if is_vendors => error!(Unavailable, "{lack}"),
            (_, Some(lack)) => error!(InvalidArgument, "there is no event {name:?}; {lack}"),
            // A program that names it for another CPU should still run on this one.
            _ if is_vendors => error!(Unavailable, "this CPU has no event of that name"),
            _ => error!(InvalidArgument, "there is no event {name:?}"),
        }
    }
}
