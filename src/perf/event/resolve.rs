//! Finds an event's numbers on this machine.

use std::io;

use super::machine::{Machine, Pmu, unreadable};
use super::names::{Generic, fixed_names, nearest, squashed};
use super::parse::{Event, Target, number};
use super::presets::{Preset, preset_names};
use super::recipe::{
    Part, Pool, Recipe, TYPE_BREAKPOINT, TYPE_CACHE, TYPE_HARDWARE, TYPE_RAW, TYPE_SOFTWARE,
    TYPE_TRACEPOINT, check_counts_threads, pool_of,
};
use super::topdown;
use crate::error::{Error, Result, ensure, error};

const WORDS: [&str; 3] = ["config", "config1", "config2"];

fn no_tracefs(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => {
            error!(Unavailable, "tracefs is not mounted; mount it at /sys/kernel/tracing")
        }
        io::ErrorKind::PermissionDenied => {
            error!(Unavailable, "/sys/kernel/tracing may not be read; run as root, or open it up")
        }
        _ => unreadable(cause),
    }
}

/// A generic or raw event, on the cores of `pool`.
fn on_cores(kind: u32, config: u64, pool: Pool) -> Part {
    match pool {
        Pool::KindOfCore(number) if kind == TYPE_RAW => Part::new(number, config, pool),
        Pool::KindOfCore(number) => Part::new(kind, config | u64::from(number) << 32, pool),
        _ => Part::new(kind, config, pool),
    }
}

impl Machine {
    /// A wrong name is `InvalidArgument`, and one that cannot be looked up here is `Unavailable`.
    pub fn resolve(&self, event: &Event) -> Result<Recipe> {
        let mut recipe = self.encode(event)?;
        recipe.parts.iter_mut().for_each(|part| topdown::place(self, part));
        if let Target::Generic(generic) = event.target {
            recipe.meaning = self.cpu.meaning_of(generic).map(str::to_owned);
        }
        Ok(recipe)
    }

    fn encode(&self, event: &Event) -> Result<Recipe> {
        let software = |kind, config| Recipe::of(vec![Part::new(kind, config, Pool::Software)]);
        match &event.target {
            Target::Timer | Target::Total(_) => Ok(Recipe::of(Vec::new())),
            &Target::Generic(Generic::Hardware(n)) => Ok(self.on_every_core(TYPE_HARDWARE, n)),
            &Target::Generic(Generic::Cache(n)) => Ok(self.on_every_core(TYPE_CACHE, n)),
            &Target::Raw(n) => Ok(self.on_every_core(TYPE_RAW, n)),
            &Target::Generic(generic @ Generic::Software(n)) => Ok(Recipe {
                is_kernel_only: generic.is_kernel_only(),
                ..software(TYPE_SOFTWARE, n)
            }),
            &Target::Breakpoint { address, length, access } => {
                let mut recipe = software(TYPE_BREAKPOINT, 0);
                recipe.parts[0].config = [0, address, length];
                recipe.parts[0].breakpoint_access = access;
                Ok(recipe)
            }
            Target::Tracepoint { group, name } => {
                let found = self.tracepoint_number(group, name);
                // libpfm4 writes a colon where the vendors write a dot.
                if !matches!(found, Ok(Some(_))) && self.is_vendor_event(group) {
                    return self.by_vendor_name(&format!("{group}.{name}"), Vec::new());
                }
                let found = found.map_err(no_tracefs).and_then(|found| {
                    found.ok_or_else(|| {
                        let hint =
                            nearest(&event.to_string(), self.tracepoints().unwrap_or_default());
                        error!(InvalidArgument, "there is no tracepoint {group}:{name}{hint}")
                    })
                });
                let found = found.map_err(|cause| self.unless_vendors(cause))?;
                // Those of system calls are charged to the caller's mode.
                let is_kernel_only = group != "syscalls";
                Ok(Recipe { is_kernel_only, ..software(TYPE_TRACEPOINT, found) })
            }
            Target::Pmu { pmu, terms } => self.on_pmu(pmu, terms).map_err(|cause| {
                if cause.kind() == crate::ErrorKind::InvalidArgument {
                    cause.within(event)
                } else {
                    cause
                }
            }),
            Target::Alias(name) => match Preset::named(name) {
                Some(preset) => self.by_preset(preset),
                None => self.by_alias(name),
            },
        }
    }

    fn by_preset(&self, preset: &Preset) -> Result<Recipe> {
        let name = preset.event_on(self.cpu).ok_or_else(|| {
            error!(
                Unavailable,
                "Sluice knows no event of this CPU for it; name one of the CPU's own"
            )
        })?;
        // The preset's own name is right, whatever this model of the CPU lacks.
        let recipe = self.resolve(&Event::parse(name)?);
        let recipe =
            recipe.map_err(|cause| error!(Unavailable, "it stands for {name}: {cause}"))?;
        let meaning = recipe.meaning.iter().fold(name.to_owned(), |name, is| name + ": " + is);
        Ok(Recipe { meaning: Some(meaning), ..recipe })
    }

    fn on_every_core(&self, kind: u32, config: u64) -> Recipe {
        let pmus = self.pmus().unwrap_or_default();
        let mut pools: Vec<_> =
            pmus.iter().filter(|p| p.is_core).map(|p| pool_of(p, &pmus)).collect();
        pools.extend(pools.is_empty().then_some(Pool::AllCores));
        Recipe::of(pools.into_iter().map(|pool| on_cores(kind, config, pool)).collect())
    }

    fn on_pmu(&self, name: &str, terms: &[(String, Option<u64>)]) -> Result<Recipe> {
        let all = self.pmus().map_err(unreadable)?;
        let mut chosen: Vec<_> =
            all.iter().filter(|p| squashed(&p.name) == squashed(name)).collect();
        // As on a processor with one kind of core.
        if chosen.is_empty() && name == "cpu" {
            chosen.extend(all.iter().filter(|pmu| pmu.is_core));
        }
        if chosen.is_empty() {
            let is_cores =
                ["cpu", "cpu_core", "cpu_atom"].contains(&name) || name.starts_with("armv");
            ensure!(
                !is_cores,
                Unavailable,
                "this machine has no PMU {name}; a virtual machine needs its PMU passed through"
            );
            let hint = nearest(name, all.iter().map(|pmu| pmu.name.clone()).chain(["cpu".into()]));
            return Err(error!(InvalidArgument, "there is no PMU {name}{hint}"));
        }
        encode_for_each(&chosen, &all, terms)
    }

    fn by_alias(&self, name: &str) -> Result<Recipe> {
        let all = self.pmus().map_err(unreadable)?;
        let mut having = Vec::new();
        for pmu in &all {
            having.extend(pmu.alias(name).map_err(unreadable)?.map(|_| pmu));
        }
        if having.is_empty() {
            ensure!(
                topdown::NAMES.iter().all(|known| squashed(known) != squashed(name)),
                Unavailable,
                "this machine lacks that top-down metric; it needs a recent Intel CPU, and a virtual machine its PMU passed through"
            );
            let aliases = all.iter().flat_map(|pmu| pmu.aliases().unwrap_or_default());
            let rates = crate::perf::rates::names();
            let others = fixed_names().chain(rates).chain(aliases).chain(preset_names());
            let others = others.chain(topdown::NAMES.map(String::from));
            return self.by_vendor_name(name, others.collect());
        }
        if having.iter().any(|pmu| pmu.is_core) {
            having.retain(|pmu| pmu.is_core);
        } else {
            having.truncate(1);
        }
        encode_for_each(&having, &all, &[(name.to_owned(), None)])
    }
}

fn encode_for_each(pmus: &[&Pmu], all: &[Pmu], terms: &[(String, Option<u64>)]) -> Result<Recipe> {
    let mut recipe = Recipe::of(Vec::new());
    for pmu in pmus {
        let mut part = Part::new(pmu.number, 0, pool_of(pmu, all));
        let scales = terms.iter().map(|(key, value)| apply(pmu, &mut part, key, *value));
        recipe.scale = scales.product::<Result<_>>()?;
        check_counts_threads(pmu)?;
        recipe.is_kernel_only = part.kind == TYPE_TRACEPOINT
            || (part.kind == TYPE_SOFTWARE && Generic::Software(part.config[0]).is_kernel_only());
        recipe.parts.push(part);
    }
    Ok(recipe)
}

/// Puts one term into `part`, and gives its factor for the count.
fn apply(pmu: &Pmu, part: &mut Part, key: &str, value: Option<u64>) -> Result<f64> {
    if value.is_none() {
        if let Some((terms, scale)) = pmu.alias(key).map_err(unreadable)? {
            for term in terms.split(',') {
                let (key, value) = term.split_once('=').unwrap_or((term, "1"));
                // A question mark is for the user to fill in.
                number(value).map_or(Ok(()), |value| set_field(pmu, part, key, value))?;
            }
            return Ok(scale);
        }
        let generic = match Generic::named(key).filter(|_| pmu.is_core) {
            Some(Generic::Hardware(config)) => Some((TYPE_HARDWARE, config)),
            Some(Generic::Cache(config)) => Some((TYPE_CACHE, config)),
            _ => None,
        };
        if let Some((kind, config)) = generic {
            *part = on_cores(kind, config, part.pool);
            return Ok(1.0);
        }
    }
    set_field(pmu, part, key, value.unwrap_or(1)).map(|()| 1.0)
}

fn set_field(pmu: &Pmu, part: &mut Part, key: &str, value: u64) -> Result<()> {
    let whole_word = WORDS.contains(&key).then(|| format!("{key}:0-63"));
    let Some(place) = pmu.field(key).map_err(unreadable)?.or(whole_word) else {
        let known = [pmu.fields(), pmu.aliases()].into_iter().flat_map(Result::unwrap_or_default);
        let hint = nearest(key, known.chain(WORDS.map(String::from)));
        return Err(error!(InvalidArgument, "the PMU {} has no term {key}{hint}", pmu.name));
    };
    let (word, bits) = bits_of(&place).ok_or_else(|| {
        error!(Unavailable, "its term {key} is in {place}, which Sluice cannot set")
    })?;
    ensure!(
        value.checked_shr(bits.len() as u32).unwrap_or(0) == 0,
        InvalidArgument,
        "{key} has {} bits, too few for {value:#x}",
        bits.len()
    );
    for (index, bit) in bits.into_iter().take(64).enumerate() {
        part.config[word] = part.config[word] & !(1 << bit) | (value >> index & 1) << bit;
    }
    Ok(())
}

/// The word and the bits, lowest first, of a place such as `config:0-7,32-35`.
fn bits_of(place: &str) -> Option<(usize, Vec<u64>)> {
    let (word, ranges) = place.split_once(':')?;
    let mut bits = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        bits.extend(number(first)?..=number(last).filter(|&last| last < 64)?);
    }
    Some((WORDS.iter().position(|&known| known == word)?, bits))
}
