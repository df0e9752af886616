//! What a handle has measured: the timer, events, the host's values, and rates of those.

use std::ffi::CString;

use super::counter::{Counter, Opened, Rise};
use super::event::{Event, Machine, TIMER, Target, nearest, squashed};
use super::rates;
use super::series::Series;
use crate::ErrorKind;
use crate::error::{Result, ensure, error};

/// Bounds a handle's memory, should a host make up a name for each run.
pub(super) const MOST_QUANTITIES: usize = 1024;

/// One quantity over a handle's runs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Measurement<'a> {
    /// Its name in reports.
    pub name: &'a str,
    /// Its values. Runs in which it had none are left out.
    pub series: &'a Series,
    /// The mean share of a run in which it was really counted. The values are scaled to the whole.
    pub counted_share: f64,
    /// Whether kernel mode is left out because it was not permitted.
    pub is_user_only: bool,
    /// What it counts on this CPU, where its name does not say.
    pub meaning: Option<&'a str>,
}

pub(super) struct Quantity {
    pub name: String,
    pub c_name: CString,
    pub origin: Origin,
    /// The latest run's value, or why it had none.
    pub latest: Result<Rise, &'static str>,
    series: Series,
    share_sum: f64,
    is_user_only: bool,
    meaning: Option<String>,
}

pub(super) enum Origin {
    Timer,
    Event(Event, Opened),
    /// With what has been added in the run under way.
    Host(Option<f64>),
    /// Of two earlier quantities.
    Rate {
        numerator: usize,
        denominator: usize,
        scale: f64,
    },
    /// From a report, with the event that it is named after, and the reason if it had no value.
    Saved(Option<Event>, Option<String>),
}

/// What a report says of a quantity that had values.
pub(super) struct Saved {
    pub series: Series,
    pub counted_share: f64,
    pub is_user_only: bool,
    pub meaning: Option<String>,
}

pub(super) struct Results {
    /// The timer is first.
    pub quantities: Vec<Quantity>,
    /// Whether a value has been added whose room and rates wait for the run's end.
    has_new_value: bool,
}

impl Quantity {
    fn new(name: &str, origin: Origin) -> Self {
        Self {
            name: name.to_owned(),
            c_name: CString::new(name).unwrap_or_default(),
            origin,
            latest: Err("it came after the last run"),
            series: Series::default(),
            share_sum: 0.0,
            is_user_only: false,
            meaning: None,
        }
    }

    pub fn saved(name: &str, saved: Result<Saved, String>) -> Self {
        let event = Event::parse(name).ok();
        match saved {
            Err(reason) => Self::new(name, Origin::Saved(event, Some(reason))),
            Ok(Saved { series, counted_share, is_user_only, meaning }) => {
                let (share_sum, rest) =
                    (counted_share, Self::new(name, Origin::Saved(event, None)));
                Self { series, share_sum, is_user_only, meaning, ..rest }
            }
        }
    }

    fn event(&self) -> Option<&Event> {
        match &self.origin {
            Origin::Event(event, _) => Some(event),
            Origin::Saved(event, _) => event.as_ref(),
            _ => None,
        }
    }

    /// Whether it is an event that may be counted in some of the processor's modes alone.
    fn takes_modes(&self) -> bool {
        self.event().is_some_and(|event| !matches!(event.target, Target::Total(_)))
    }

    /// How the meaning of a rate speaks of it.
    fn as_term(&self) -> String {
        match (&self.meaning, self.event().and_then(|event| event.modes)) {
            (Some(meaning), Some(_)) => format!("{}: {meaning}", self.name),
            (Some(meaning), None) => meaning.clone(),
            (None, _) => self.name.clone(),
        }
    }

    #[inline(always)]
    fn end_run(&mut self, rise: Result<Rise, &'static str>, is_kept: bool) {
        self.latest = rise;
        if let (Ok(Rise { value, share }), true) = (rise, is_kept) {
            self.series.push(value);
            self.share_sum += share;
        }
    }
}

fn whole(value: f64) -> Rise {
    Rise { value, share: 1.0 }
}

impl Results {
    pub fn new(events: impl Iterator<Item = (Event, Opened)>) -> Self {
        let mut results = Self { quantities: Vec::with_capacity(16), has_new_value: false };
        results.push(TIMER, Origin::Timer);
        for (event, opened) in events {
            let name = event.label.clone().unwrap_or_else(|| event.to_string());
            results.push(&name, Origin::Event(event, opened));
        }
        results.settle();
        results
    }

    /// `quantities` starts with the timer.
    pub fn saved(quantities: Vec<Quantity>) -> Self {
        Self { quantities, has_new_value: false }
    }

    fn push(&mut self, name: &str, origin: Origin) -> usize {
        let (is_user_only, meaning) = match origin {
            Origin::Event(_, Ok(ref counter)) => (counter.is_user_only, counter.meaning.clone()),
            Origin::Rate { numerator, denominator, .. } => {
                let terms @ [above, below] =
                    [numerator, denominator].map(|at| &self.quantities[at]);
                // A name of the host's choosing does not say which events or modes it stands for.
                let is_hosts = rates::named(name).is_none();
                let is_unsaid =
                    |term: &&Quantity| term.meaning.is_some() || (is_hosts && term.takes_modes());
                let meaning =
                    terms.iter().any(is_unsaid).then(|| terms.map(Quantity::as_term).join(" / "));
                (above.is_user_only || below.is_user_only, meaning)
            }
            _ => (false, None),
        };
        self.quantities.push(Quantity { is_user_only, meaning, ..Quantity::new(name, origin) });
        self.quantities.len() - 1
    }

    /// Does the slow part of adding quantities, outside any run's time.
    #[cold]
    fn settle(&mut self) {
        self.add_known_rates();
        self.quantities.iter_mut().for_each(|quantity| quantity.series.reserve());
        self.has_new_value = false;
    }

    fn add_known_rates(&mut self) {
        for rate in rates::all() {
            for (name, [above, below]) in rate.in_all_modes() {
                if let Some(numerator) = self.position(&above)
                    && let Some(denominator) = self.position(&below)
                    && self.position(&name).is_none()
                {
                    self.push(&name, Origin::Rate { numerator, denominator, scale: rate.scale });
                }
            }
        }
    }

    /// Allocates nothing if the name is spelled as it was at first.
    pub fn position(&self, name: &str) -> Option<usize> {
        let mut all = self.quantities.iter();
        all.clone().position(|known| known.name.eq_ignore_ascii_case(name.trim())).or_else(|| {
            let (event, name) = (Event::parse(name).ok(), squashed(name));
            all.position(|known| match (known.event(), &event) {
                (Some(known), Some(event)) if known.is_same_as(event) => true,
                _ => squashed(&known.name) == name,
            })
        })
    }

    /// As `position`, where `cycles` also finds `cycles:u` if that is the only one, and `ipc` the first
    /// of `ipc:u` and `ipc:k`.
    pub fn find(&self, name: &str) -> Result<usize> {
        if let Some(found) = self.position(name) {
            return Ok(found);
        }
        let event = Event::parse(name);
        if let Some((rate, modes)) = rates::named(name.trim()) {
            let found = match &event {
                // That spells the modes as the rate's name does.
                Ok(event) if event.modes.is_some() => self.position(&event.to_string()),
                _ if modes.is_empty() => {
                    rate.in_all_modes().find_map(|(name, _)| self.position(&name))
                }
                _ => None,
            };
            let (name, [above, below]) = rate.in_modes(modes);
            return found
                .ok_or_else(|| error!(NotEnabled, "{name} needs both {above} and {below}"));
        }
        let has_target = |known: &Quantity| match (known.event(), &event) {
            (Some(known), Ok(event)) => event.modes.is_none() && known.target == event.target,
            _ => false,
        };
        let alike: Vec<_> =
            (0..self.quantities.len()).filter(|&at| has_target(&self.quantities[at])).collect();
        if let [found] = alike[..] {
            return Ok(found);
        }
        let name = name.trim();
        match event.and_then(|event| Machine::default().resolve(&event)) {
            Err(cause) if cause.kind() == ErrorKind::InvalidArgument => {
                let hint = nearest(name, self.quantities.iter().map(|known| known.name.clone()));
                Err(error!(
                    InvalidArgument,
                    "{name:?} is no event, value or rate of this handle{hint}"
                ))
            }
            _ => Err(error!(NotEnabled, "{name} was not asked for; add it to the events")),
        }
    }

    fn check_new_name(&self, name: &str) -> Result<()> {
        ensure!(
            !squashed(name).is_empty() && !name.contains('\0'),
            InvalidArgument,
            "{name:?} is no name"
        );
        let is_event = |event: Event| {
            matches!(event.target, Target::Timer | Target::Total(_) | Target::Generic(_))
        };
        ensure!(
            self.position(name).is_none() && !Event::parse(name).is_ok_and(is_event),
            InvalidArgument,
            "the name {name} is taken by an event, a value or a rate; choose another"
        );
        ensure!(
            self.quantities.len() < MOST_QUANTITIES,
            InvalidArgument,
            "the handle has {MOST_QUANTITIES} names already, so {name} cannot be added"
        );
        Ok(())
    }

    fn add_host_value(&mut self, name: &str) -> usize {
        self.has_new_value = true;
        self.push(name.trim(), Origin::Host(None))
    }

    pub fn add(&mut self, name: &str, amount: f64) -> Result<()> {
        ensure!(amount.is_finite(), InvalidArgument, "the amount of {name} is {amount}");
        let is_hosts = |&at: &usize| matches!(self.quantities[at].origin, Origin::Host(_));
        let index = match self.position(name).filter(is_hosts) {
            Some(index) => index,
            None => self.check_new_name(name).map(|()| self.add_host_value(name))?,
        };
        if let Origin::Host(sum) = &mut self.quantities[index].origin {
            *sum.get_or_insert(0.0) += amount;
        }
        Ok(())
    }

    fn has_rate(&self, name: &str, terms: [&str; 2], wanted_scale: f64) -> bool {
        self.position(name).is_some_and(|index| match self.quantities[index].origin {
            Origin::Rate { numerator, denominator, scale } => {
                terms.map(|term| self.find(term).ok()) == [Some(numerator), Some(denominator)]
                    && scale == wanted_scale
            }
            _ => false,
        })
    }

    pub fn define_rate(&mut self, name: &str, terms: [&str; 2], scale: f64) -> Result<()> {
        ensure!(
            scale.is_finite() && scale != 0.0,
            InvalidArgument,
            "the scale of {name} is {scale}"
        );
        if self.has_rate(name, terms, scale) {
            return Ok(());
        }
        self.check_new_name(name)?;
        for term in terms {
            if let Err(cause) = self.find(term) {
                // Anything else is taken for a value that the host has yet to add.
                let is_near = |known: &Quantity| {
                    !matches!(known.origin, Origin::Host(_)) && is_misspelling(term, &known.name)
                };
                let is_meant = squashed(term) == "time" || self.quantities.iter().any(is_near);
                if is_meant || self.check_new_name(term).is_err() {
                    return Err(cause);
                }
            }
            ensure!(
                squashed(term) != squashed(name),
                InvalidArgument,
                "{name} is a term of itself"
            );
        }
        // The host's values may come later. Known rates follow, so that the host's name wins.
        let [numerator, denominator] = terms.map(|term| {
            self.find(term).unwrap_or_else(|_| self.push(term.trim(), Origin::Host(None)))
        });
        self.push(name.trim(), Origin::Rate { numerator, denominator, scale });
        self.settle();
        Ok(())
    }

    /// `end_run` for a handle that has only the timer, unless its statistics have work to do.
    #[inline(always)]
    pub fn try_end_timer_run(&mut self, seconds: f64) -> bool {
        let timer = self.quantities.first_mut().filter(|timer| timer.series.has_room());
        timer.map(|timer| timer.series.append(seconds)).is_some()
    }

    /// Works out a run's values, and stores them if it `is_kept`. `rise_of` gets an event's place
    /// in the list that the results were made from.
    pub fn end_run(
        &mut self,
        seconds: f64,
        rise_of: impl Fn(usize, &Counter) -> Result<Rise, &'static str>,
        is_kept: bool,
    ) {
        self.quantities[0].end_run(Ok(whole(seconds)), is_kept);
        if self.has_new_value {
            self.settle();
        }
        for index in 1..self.quantities.len() {
            let (earlier, rest) = self.quantities.split_at_mut(index);
            let quantity = &mut rest[0];
            let rise = match &mut quantity.origin {
                Origin::Event(_, Ok(counter)) => rise_of(index - 1, counter),
                Origin::Timer | Origin::Event(_, Err(_)) | Origin::Saved(..) => continue,
                Origin::Host(sum) => sum.take().map(whole).ok_or("no run has added to it"),
                &mut Origin::Rate { numerator, denominator, scale } => {
                    quotient(earlier[numerator].latest, earlier[denominator].latest, scale)
                }
            };
            quantity.end_run(rise, is_kept);
        }
    }

    pub fn reset(&mut self) {
        for quantity in &mut self.quantities {
            quantity.series.clear();
            quantity.share_sum = 0.0;
        }
    }

    pub fn runs(&self) -> u64 {
        self.quantities[0].series.count()
    }

    /// Why this machine can never have the quantity, with the name of the event at fault.
    pub fn obstacle(&self, index: usize) -> Option<(&str, &str)> {
        let quantity = &self.quantities[index];
        match quantity.origin {
            Origin::Event(_, Err(ref reason)) | Origin::Saved(_, Some(ref reason)) => {
                Some((&quantity.name, reason))
            }
            Origin::Rate { numerator, denominator, .. } => {
                self.obstacle(numerator).or_else(|| self.obstacle(denominator))
            }
            _ => None,
        }
    }

    /// The error is the reason and its cure.
    pub fn measurement(&self, index: usize) -> Result<Measurement<'_>, String> {
        let Quantity { name, series, latest, share_sum, is_user_only, meaning, .. } =
            &self.quantities[index];
        if let Some((_, reason)) = self.obstacle(index) {
            return Err(reason.to_owned());
        }
        if series.count() == 0 {
            return Err(match self.quantities[index].origin {
                _ if self.runs() == 0 => "no run has finished yet".to_owned(),
                Origin::Rate { numerator, denominator, .. } => [numerator, denominator]
                    .into_iter()
                    .find_map(|term| {
                        let reason = self.measurement(term).err()?;
                        Some(format!("{}: {reason}", self.quantities[term].name))
                    })
                    .unwrap_or_else(|| latest.err().unwrap_or_default().to_owned()),
                _ => latest.err().unwrap_or_default().to_owned(),
            });
        }
        let counted_share = match self.quantities[index].origin {
            Origin::Timer => 1.0,
            // A run in which it had no turn is part of the time in which it was not counted.
            Origin::Event(..) => share_sum / self.runs() as f64,
            // A report has the mean in place of the sum.
            Origin::Saved(..) => *share_sum,
            Origin::Host(_) | Origin::Rate { .. } => share_sum / series.count() as f64,
        };
        let (is_user_only, meaning) = (*is_user_only, meaning.as_deref());
        Ok(Measurement { name, series, counted_share, is_user_only, meaning })
    }
}

fn is_misspelling(typed: &str, known: &str) -> bool {
    let (typed, known) = (squashed(typed), squashed(known));
    known.len() > 5 && strsim::damerau_levenshtein(&typed, &known) == 1
}

fn quotient(
    numerator: Result<Rise, &'static str>,
    denominator: Result<Rise, &'static str>,
    scale: f64,
) -> Result<Rise, &'static str> {
    let (numerator, denominator) = (numerator?, denominator?);
    let value = numerator.value / denominator.value * scale;
    let share = numerator.share.min(denominator.share);
    value.is_finite().then_some(Rise { value, share }).ok_or("its denominator was 0")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perf::event_list::parse_events;

    fn results(events: &str) -> Results {
        let events = parse_events(Some(events)).unwrap();
        Results::new(events.into_iter().map(|event| (event, Err(String::new()))))
    }

    #[test]
    fn a_rate_keeps_the_modes_of_its_terms() {
        for (events, asked, rate, term) in [
            ("ipc:u,ipc:k", "ipc:u", "ipc:u", "instructions:u"),
            ("ipc:u,ipc:k", "IPC:k", "ipc:k", "instructions:k"),
            ("ipc:ku", "ipc:ku", "ipc:uk", "instructions:uk"),
            ("{cycles,instructions}:h", "ipc", "ipc:h", "instructions:h"),
            ("ipc:k,ipc:u", "ipc", "ipc:u", "instructions:u"),
            ("ipc:u,ipc", "ipc", "ipc", "instructions"),
        ] {
            let results = results(events);
            let index = results.find(asked).unwrap();
            assert_eq!(results.quantities[index].name, rate);
            assert_eq!(results.obstacle(index).unwrap().0, term);
        }
        let refusal = results("ipc:u").find("ipc:k").unwrap_err().to_string();
        assert!(refusal.contains("needs both instructions:k and cycles:k"), "{refusal}");
    }

    #[test]
    fn a_host_may_define_a_rate_that_it_has_but_not_change_it() {
        let mut results = results("ipc:u,ipc:k");
        results.define_rate("ipc:k", ["instructions:k", "cycles:k"], 1.0).unwrap();
        assert!(results.define_rate("ipc:k", ["instructions:u", "cycles:k"], 1.0).is_err());
    }
}
