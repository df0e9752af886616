//! What a handle has measured: the timer, events, the host's values, and rates of those.

use std::ffi::CString;

use super::counter::{Opened, Reading, Rise};
use super::event::{Event, Machine, TIMER, Target, nearest, squashed};
use super::rates;
use super::series::Series;
use crate::ErrorKind;
use crate::error::{Result, ensure, error};

/// Bounds a handle's memory, should a host make up a name for each run.
const MOST_QUANTITIES: usize = 1024;

/// One quantity over a handle's runs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Measurement<'a> {
    /// Its values. Runs in which it had none are left out.
    pub series: &'a Series,
    /// The mean share of a run in which it was really counted. The values are scaled to the whole.
    pub counted_share: f64,
    /// Whether kernel mode is left out because it was not permitted.
    pub is_user_only: bool,
}

pub(super) struct Quantity {
    pub name: String,
    pub c_name: CString,
    pub origin: Origin,
    /// The latest run's value, or why it had none.
    pub latest: Result<Rise, &'static str>,
    series: Series,
    share_sum: f64,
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
}

pub(super) struct Results {
    /// The timer is first.
    pub quantities: Vec<Quantity>,
    /// Whether a value has been added whose room and rates wait for the run's end.
    has_new_value: bool,
}

impl Quantity {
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

    fn push(&mut self, name: &str, origin: Origin) -> usize {
        self.quantities.push(Quantity {
            name: name.to_owned(),
            c_name: CString::new(name).unwrap_or_default(),
            origin,
            latest: Err("it came after the last run"),
            series: Series::default(),
            share_sum: 0.0,
        });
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
            let modes = ["", ":u", ":k", ":uk"].into_iter();
            let terms = modes.map(|modes| {
                [rate.numerator, rate.denominator]
                    .map(|term| self.position(&format!("{term}{modes}")))
            });
            let terms = terms.filter_map(|[above, below]| above.zip(below)).next();
            if let Some((numerator, denominator)) =
                terms.filter(|_| self.position(rate.name).is_none())
            {
                self.push(rate.name, Origin::Rate { numerator, denominator, scale: rate.scale });
            }
        }
    }

    /// Allocates nothing if the name is spelled as it was at first.
    fn position(&self, name: &str) -> Option<usize> {
        let mut all = self.quantities.iter();
        all.clone().position(|known| known.name.eq_ignore_ascii_case(name.trim())).or_else(|| {
            let (event, name) = (Event::parse(name).ok(), squashed(name));
            all.position(|known| match (&known.origin, &event) {
                (Origin::Event(known, _), Some(event)) if known.is_same_as(event) => true,
                _ => squashed(&known.name) == name,
            })
        })
    }

    /// As `position`, where `cycles` also finds `cycles:u` if that is the only one.
    pub fn find(&self, name: &str) -> Result<usize> {
        let event = Event::parse(name);
        let has_target = |known: &Quantity| match (&known.origin, &event) {
            (Origin::Event(known, _), Ok(event)) => {
                event.modes.is_none() && known.target == event.target
            }
            _ => false,
        };
        let alike: Vec<_> =
            (0..self.quantities.len()).filter(|&at| has_target(&self.quantities[at])).collect();
        if let Some(found) =
            self.position(name).or(alike.first().copied().filter(|_| alike.len() == 1))
        {
            return Ok(found);
        }
        let name = name.trim();
        if let Some(rate) = rates::all().find(|rate| squashed(rate.name) == squashed(name)) {
            let (above, below) = (rate.numerator, rate.denominator);
            return Err(error!(NotEnabled, "{name} needs both {above} and {below}"));
        }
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

    pub fn define_rate(&mut self, name: &str, terms: [&str; 2], scale: f64) -> Result<()> {
        ensure!(
            scale.is_finite() && scale != 0.0,
            InvalidArgument,
            "the scale of {name} is {scale}"
        );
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

    /// Works out a run's values, and stores them if it is `kept`.
    #[inline]
    pub fn end_run(&mut self, seconds: f64, from: &[Reading], to: &[Reading], is_kept: bool) {
        self.quantities[0].end_run(Ok(whole(seconds)), is_kept);
        if self.quantities.len() > 1 {
            self.end_counters_run(from, to, is_kept);
        }
    }

    #[inline(never)]
    fn end_counters_run(&mut self, from: &[Reading], to: &[Reading], is_kept: bool) {
        if self.has_new_value {
            self.settle();
        }
        for index in 1..self.quantities.len() {
            let (earlier, rest) = self.quantities.split_at_mut(index);
            let quantity = &mut rest[0];
            let rise = match &mut quantity.origin {
                Origin::Event(_, Ok(counter)) => counter.rise(from, to),
                Origin::Timer | Origin::Event(_, Err(_)) => continue,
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
            Origin::Event(_, Err(ref reason)) => Some((&quantity.name, reason)),
            Origin::Rate { numerator, denominator, .. } => {
                self.obstacle(numerator).or_else(|| self.obstacle(denominator))
            }
            _ => None,
        }
    }

    /// The error is the reason and its cure.
    pub fn measurement(&self, index: usize) -> Result<Measurement<'_>, String> {
        let Quantity { series, latest, share_sum, .. } = &self.quantities[index];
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
        let counted_share = share_sum / self.runs_sharing(index) as f64;
        Ok(Measurement { series, counted_share, is_user_only: self.is_user_only(index) })
    }

    /// A run in which an event had no turn is part of the time in which it was not counted.
    fn runs_sharing(&self, index: usize) -> u64 {
        let quantity = &self.quantities[index];
        if matches!(quantity.origin, Origin::Event(..)) {
            self.runs()
        } else {
            quantity.series.count()
        }
    }

    fn is_user_only(&self, index: usize) -> bool {
        match self.quantities[index].origin {
            Origin::Event(_, Ok(ref counter)) => counter.is_user_only,
            Origin::Rate { numerator, denominator, .. } => {
                self.is_user_only(numerator) || self.is_user_only(denominator)
            }
            _ => false,
        }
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
