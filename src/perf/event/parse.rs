//! `perf stat`'s spelling of events, with no look at the machine.

use std::fmt;

use super::names::{Generic, TIMER, TOTALS, squashed};
use crate::error::{Result, ensure, error};
use crate::trace::totals::Total;

/// An event as it was asked for. Two spellings of one event compare equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub target: Target,
    pub modes: Option<Modes>,
    /// From a `name=` term.
    pub label: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Timer,
    Total(Total),
    Generic(Generic),
    Raw(u64),
    Pmu {
        pmu: String,
        terms: Vec<(String, Option<u64>)>,
    },
    /// The access has the bits of `HW_BREAKPOINT_R`, `_W` and `_X`.
    Breakpoint {
        address: u64,
        length: u64,
        access: u32,
    },
    Tracepoint {
        group: String,
        name: String,
    },
    /// A name that this machine's PMUs or libpfm4 may have, or a preset of PAPI's.
    Alias(String),
}

/// The processor's modes in which to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Modes {
    pub user: bool,
    pub kernel: bool,
    pub hypervisor: bool,
}

const EXECUTE: u32 = 4;

/// The items of a list, but for empty ones. Braces are dropped, and their modifiers handed down.
pub fn split_list(list: &str) -> Result<Vec<String>> {
    let (mut items, mut group_start, mut in_terms) = (vec![String::new()], None, false);
    let mut rest = list.chars().peekable();
    while let Some(next) = rest.next() {
        let last = items.len() - 1;
        match next {
            ',' if !in_terms => items.push(String::new()),
            '{' if group_start.is_none() && items[last].trim().is_empty() => {
                group_start = Some(last);
            }
            '}' if !in_terms && group_start.is_some() => {
                let start = group_start.take().unwrap_or(last);
                let modes: String = std::iter::from_fn(|| rest.next_if(|&c| c != ',')).collect();
                let members = items[start..].iter_mut().filter(|item| !item.trim().is_empty());
                members.for_each(|item| item.push_str(&modes));
            }
            _ => {
                // A breakpoint's slash has no partner.
                in_terms ^= next == '/' && (in_terms || !items[last].contains(':'));
                items[last].push(next);
            }
        }
    }
    ensure!(group_start.is_none(), InvalidArgument, "the events {list:?} lack a closing brace");
    Ok(items.iter().map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect())
}

pub(super) fn number(text: &str) -> Option<u64> {
    let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |digits| (digits, 16));
    u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

fn modes(text: &str) -> Option<Modes> {
    let [user, kernel, hypervisor] = ['u', 'k', 'h'].map(|mode| text.contains(mode));
    (!text.is_empty() && text.chars().all(|c| "ukh".contains(c))).then_some(Modes {
        user,
        kernel,
        hypervisor,
    })
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl Event {
    pub fn parse(typed: &str) -> Result<Self> {
        let text: String = typed.split_whitespace().collect::<String>().to_lowercase();
        Self::parse_plain(&text)
            .map_err(|cause| error!(InvalidArgument, "{:?} is not an event: {cause}", typed.trim()))
    }

    fn parse_plain(text: &str) -> Result<Self, String> {
        let bad_modes = |text: &str| format!("the modifiers are :u, :k and :h, not :{text}");
        let mut label = None;
        let (target, suffix) = if let Some(rest) = text.strip_prefix("mem:") {
            breakpoint(rest)?
        } else if let Some((pmu, rest)) = text.split_once('/') {
            let (terms, suffix) = rest.split_once('/').ok_or("its terms lack the closing slash")?;
            let suffix = (!suffix.is_empty()).then(|| suffix.strip_prefix(':').unwrap_or(suffix));
            (pmu_event(pmu, terms, &mut label)?, suffix)
        } else if let (name, suffix) = split_modes(text)
            && is_libpfm_syntax(name)
        {
            (Target::Alias(name.to_owned()), suffix)
        } else {
            let (head, rest) = split_field(text);
            match (simple(head)?, rest.map(split_field)) {
                (Target::Alias(group), Some((name, suffix))) if modes(name).is_none() => {
                    if !is_word(name) {
                        return Err("a tracepoint is spelled like sched:sched_switch".into());
                    }
                    (Target::Tracepoint { group, name: name.to_owned() }, suffix)
                }
                (target, _) => (target, rest),
            }
        };
        let modes = suffix.map(|text| modes(text).ok_or_else(|| bad_modes(text))).transpose()?;
        if modes.is_some() && matches!(target, Target::Timer | Target::Total(_)) {
            return Err("it takes no modifier".into());
        }
        Ok(Self { target, modes, label })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.target, self.modes) == (&other.target, other.modes)
    }
}

fn split_modes(text: &str) -> (&str, Option<&str>) {
    let split = text.rsplit_once(':').filter(|(_, last)| modes(last).is_some());
    split.map_or((text, None), |(name, last)| (name, Some(last)))
}

/// Whether it has a PMU or fields in libpfm4's way, as `icl::uops_issued.any:c=1` and
/// `uops_issued:any:i` do. Two plain words may be a tracepoint, which only the machine can tell.
fn is_libpfm_syntax(text: &str) -> bool {
    let event = text.split_once("::").filter(|(pmu, _)| is_word(pmu)).map(|(_, event)| event);
    let (name, fields) = split_field(event.unwrap_or(text));
    (event.is_some() || fields.is_some_and(|it| name.contains('.') || it.contains([':', '='])))
        && matches!(simple(name), Ok(Target::Alias(_)))
        && fields.is_none_or(|fields| fields.split([':', '=']).all(is_word))
}

fn split_field(text: &str) -> (&str, Option<&str>) {
    text.split_once(':').map_or((text, None), |(head, rest)| (head, Some(rest)))
}

fn simple(name: &str) -> Result<Target, String> {
    let is = |known: &str| squashed(known) == squashed(name);
    let raw = name.strip_prefix('r').map(|digits| digits.strip_prefix("0x").unwrap_or(digits));
    if is(TIMER) {
        Ok(Target::Timer)
    } else if let Some(&(_, total)) = TOTALS.iter().find(|(known, _)| is(known)) {
        Ok(Target::Total(total))
    } else if let Some(generic) = Generic::named(name) {
        Ok(Target::Generic(generic))
    } else if let Some(digits) =
        raw.filter(|d| is_word(d) && d.chars().all(|c| c.is_ascii_hexdigit()))
    {
        u64::from_str_radix(digits, 16).map(Target::Raw).map_err(|_| "it has over 64 bits".into())
    } else if is_word(name) {
        Ok(Target::Alias(name.to_owned()))
    } else {
        Err("events are spelled like cycles:u, r01c2, cpu/event=0xc2/ or mem:0x1000:w".into())
    }
}

fn pmu_event(pmu: &str, list: &str, label: &mut Option<String>) -> Result<Target, String> {
    let mut terms = Vec::new();
    for term in list.split(',').filter(|term| !term.is_empty()) {
        match term.split_once('=') {
            Some(("name", name)) if is_word(name) => *label = Some(name.to_owned()),
            Some((key, value)) if is_word(key) => {
                let bad = || format!("{key} is {value:?}, and not a number such as 60 or 0x3c");
                terms.push((key.to_owned(), Some(number(value).ok_or_else(bad)?)));
            }
            None if is_word(term) => terms.push((term.to_owned(), None)),
            _ => return Err(format!("{term:?} is no term; one is spelled like event=0x3c")),
        }
    }
    if !is_word(pmu) || terms.is_empty() {
        return Err("a PMU's event is spelled like cpu/event=0x3c/".into());
    }
    Ok(Target::Pmu { pmu: pmu.to_owned(), terms })
}

fn breakpoint(text: &str) -> Result<(Target, Option<&str>), String> {
    let (place, rest) = split_field(text);
    let (letters, suffix) = match rest.map(split_field) {
        Some((letters, suffix)) if modes(letters).is_none() => (letters, suffix),
        _ => ("rw", rest),
    };
    let access = match letters {
        "r" => 1,
        "w" => 2,
        "rw" | "wr" => 3,
        "x" => EXECUTE,
        _ => return Err(format!("the access is r, w, rw or x, not {letters:?}")),
    };
    let (address, length) = place.split_once('/').map_or((place, None), |(a, l)| (a, Some(l)));
    let address = number(address).ok_or("a breakpoint is spelled like mem:0x1000/8:w")?;
    // x86 wants a pointer's size for an instruction, and Arm its length.
    let default = if access == EXECUTE && cfg!(target_arch = "x86_64") { 8 } else { 4 };
    let length =
        length.map_or(Some(default), number).filter(|length| [1, 2, 4, 8].contains(length));
    let length = length.ok_or("its length is 1, 2, 4 or 8")?;
    Ok((Target::Breakpoint { address, length, access }, suffix))
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Timer => f.write_str(TIMER),
            Target::Total(total) => {
                TOTALS.iter().filter(|(_, is)| is == total).try_for_each(|(n, _)| f.write_str(n))
            }
            Target::Generic(generic) => generic.fmt(f),
            Target::Raw(config) => write!(f, "r{config:04x}"),
            Target::Pmu { pmu, terms } => {
                let term = |(key, value): &(String, Option<u64>)| {
                    value.map_or_else(|| key.clone(), |value| format!("{key}={value:#x}"))
                };
                write!(f, "{pmu}/{}/", terms.iter().map(term).collect::<Vec<_>>().join(","))
            }
            Target::Breakpoint { address, length, access } => {
                let letters = ["r", "w", "rw", "x"][*access as usize - 1];
                write!(f, "mem:{address:#x}/{length}:{letters}")
            }
            Target::Tracepoint { group, name } => write!(f, "{group}:{name}"),
            Target::Alias(name) => f.write_str(name),
        }?;
        let Some(Modes { user, kernel, hypervisor }) = self.modes else { return Ok(()) };
        let letters = [(true, ":"), (user, "u"), (kernel, "k"), (hypervisor, "h")];
        letters.iter().filter(|(is_on, _)| *is_on).try_for_each(|(_, letter)| f.write_str(letter))
    }
}
