//! Opens as much of a handle's events as the machine allows, and says why for the rest.

use std::{fs, io};

use super::counters::{Counters, this_thread};
use super::group::{Claim, Group, Subject};
use super::usage::{Usage, UsageCounter};
use super::{Counter, Scope};
use crate::ErrorKind;
use crate::error::Result;
use crate::os;
use crate::perf::event::{Event, Machine, Modes, Part, Pool, Recipe, Target, lack_of_descriptors};
use crate::trace::totals::{Reader, Total};

/// A thread that starts while counters are opened may be missed, so then it is done again.
const TRIES: usize = 20;
const USER_ONLY: Modes = Modes { user: true, kernel: false, hypervisor: false };

/// An event's counter, or the reason and its cure.
pub type Opened = Result<Counter, String>;

impl Counters {
    /// The thread `left_out` is not counted in the process's scope.
    pub fn open(
        events: &[Event],
        scope: Scope,
        claim: Claim,
        left_out: Option<u32>,
    ) -> Result<(Self, Vec<Opened>)> {
        let machine = Machine::default();
        let resolve = |event| match machine.resolve(event) {
            Err(cause) if cause.kind() == ErrorKind::Unavailable => {
                Ok((event, Err(cause.to_string())))
            }
            other => other.map(|recipe| (event, Ok(recipe))),
        };
        let recipes = events.iter().map(resolve).collect::<Result<Vec<_>>>()?;
        let parts = recipes.iter().flat_map(|(_, recipe)| recipe).flat_map(|recipe| &recipe.parts);
        let descriptors: usize = parts.map(most_descriptors).sum();
        let open_for = |subjects: Result<&[Subject], &str>| {
            let wanted = descriptors * subjects.map_or(0, <[_]>::len);
            let mut counters = Self::empty(scope, claim, os::spare_descriptors(wanted));
            let opened =
                recipes.iter().map(|(event, recipe)| counters.add(event, recipe, subjects));
            let opened: Vec<_> = opened.collect();
            counters.groups.sort_by_key(|group| group.pool);
            counters.groups.iter_mut().for_each(Group::seal);
            (counters, opened)
        };
        if scope == Scope::Thread {
            return Ok(open_for(Ok(&[Subject::ThisThread])));
        }
        let mut reason = "threads keep starting; create the handle at a quieter time".to_owned();
        for _ in 0..TRIES {
            let tried = threads(left_out).and_then(|before| {
                let opened = open_for(Ok(&before));
                let after = threads(left_out)?;
                Ok(after.iter().all(|thread| before.contains(thread)).then_some(opened))
            });
            match tried {
                Ok(Some(opened)) => return Ok(opened),
                Ok(None) => {}
                Err(cause) => {
                    reason = lack_of_descriptors(&cause).map_or_else(
                        || format!("the process's threads cannot be listed ({cause}); mount /proc"),
                        str::to_owned,
                    );
                    break;
                }
            }
        }
        Ok(open_for(Err(&reason)))
    }

    pub fn empty(scope: Scope, claim: Claim, most_members: usize) -> Self {
        let (totals, usages, groups, readers) = Default::default();
        let owner = this_thread();
        Self { scope, claim, owner, slots: 0, totals, usages, groups, most_members, readers }
    }

    fn add(
        &mut self,
        event: &Event,
        recipe: &Result<Recipe, String>,
        subjects: Result<&[Subject], &str>,
    ) -> Opened {
        if let Target::Total(total) = event.target {
            return Ok(self.add_total(total));
        }
        let recipe = recipe.as_ref()?;
        let opened = subjects
            .map_err(str::to_owned)
            .and_then(|subjects| self.add_kernel_event(recipe, event.modes, subjects));
        let opened = opened.map(|counter| Counter { meaning: recipe.meaning.clone(), ..counter });
        opened.or_else(|reason| {
            let (usage, slot) = (Usage::standing_in_for(event).ok_or(reason)?, self.take_slot());
            self.usages.push((slot, UsageCounter::new(usage)));
            let is_for_owner = self.scope == Scope::Thread;
            Ok(Counter { is_for_owner, ..Counter::new(slot..slot + 1, 1.0) })
        })
    }

    fn take_slot(&mut self) -> usize {
        self.slots += 1;
        self.slots - 1
    }

    fn add_total(&mut self, total: Total) -> Counter {
        let slot = self.take_slot();
        self.totals.push((slot, total));
        self.readers.push(Reader::new(total));
        let is_bytes = matches!(total, Total::UploadedBytes | Total::DownloadedBytes);
        let mut counter = Counter::new(slot..slot + 1, if is_bytes { 1.0 } else { 1e-9 });
        if !total.gaps().is_empty() {
            let slot = self.take_slot();
            self.totals.extend(total.gaps().iter().map(|&gap| (slot, gap)));
            counter.gap = Some(slot);
        }
        counter
    }

    fn add_kernel_event(
        &mut self,
        recipe: &Recipe,
        modes: Option<Modes>,
        subjects: &[Subject],
    ) -> Opened {
        if recipe.is_kernel_only && modes.is_some_and(|modes| !modes.kernel) {
            return Err("it only happens in the kernel; drop the modifier".into());
        }
        let refusal = match self.add_parts(recipe, modes, subjects) {
            Ok(counter) => return Ok(counter),
            Err(cause) => cause,
        };
        let is_of_other_pmu = recipe.parts.iter().any(|part| matches!(part.pool, Pool::Other(_)));
        if is_of_other_pmu && modes.is_some() && refusal.raw_os_error() == Some(libc::EINVAL) {
            return Err("its PMU may be unable to leave a mode out; drop the modifier".into());
        }
        if !is_refusal(&refusal) || modes.is_some() || recipe.is_kernel_only {
            return Err(explain(&refusal, recipe));
        }
        match self.add_parts(recipe, Some(USER_ONLY), subjects) {
            Ok(counter) => Ok(Counter { is_user_only: !recipe.is_clock(), ..counter }),
            // Some PMUs cannot leave a mode out.
            Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => {
                Err(explain(&refusal, recipe))
            }
            Err(cause) => Err(explain(&cause, recipe)),
        }
    }

    /// Counts on every thread or on none. A kind of core that lacks the event is left out.
    fn add_parts(
        &mut self,
        recipe: &Recipe,
        modes: Option<Modes>,
        subjects: &[Subject],
    ) -> io::Result<Counter> {
        let (first, mut failure) = (self.slots, None);
        for part in &recipe.parts {
            let slot = self.take_slot();
            let added = subjects.iter().try_for_each(|&to| self.add_member(slot, part, modes, to));
            if let Err(cause) = added {
                let is_lacking = is_not_offered(&cause);
                self.slots = if is_lacking { slot } else { first };
                self.groups.retain_mut(|group| group.close_from(self.slots));
                failure = Some(cause);
                if !is_lacking {
                    break;
                }
            }
        }
        match failure {
            Some(cause) if self.slots == first => Err(cause),
            _ => Ok(Counter::new(first..self.slots, recipe.scale)),
        }
    }

    fn add_member(
        &mut self,
        slot: usize,
        part: &Part,
        modes: Option<Modes>,
        subject: Subject,
    ) -> io::Result<()> {
        let members: usize = self.groups.iter().map(Group::member_count).sum();
        if members + most_descriptors(part) > self.most_members {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        let mut groups = self.groups.iter_mut().rev();
        let group = groups.find(|group| group.has_room_for(part, modes, subject));
        if group.is_some_and(|group| group.join(slot, part, modes).is_ok()) {
            return Ok(());
        }
        match Group::new(slot, part, modes, subject, self.claim) {
            Ok(group) => self.groups.push(group),
            // The thread has ended.
            Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => {}
            Err(cause) => return Err(cause),
        }
        Ok(())
    }
}

/// Its own, and one for the leader that it may need.
fn most_descriptors(part: &Part) -> usize {
    1 + usize::from(part.leader.is_some())
}

fn threads(left_out: Option<u32>) -> io::Result<Vec<Subject>> {
    let mut threads = Vec::new();
    for entry in fs::read_dir("/proc/self/task")? {
        let thread = entry?.file_name().to_str().and_then(|name| name.parse().ok());
        threads.extend(thread.filter(|_| thread != left_out).map(Subject::Lineage));
    }
    Ok(threads)
}

fn is_refusal(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EACCES | libc::EPERM))
}

fn is_not_offered(cause: &io::Error) -> bool {
    matches!(
        cause.raw_os_error(),
        Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL)
    )
}

fn explain(cause: &io::Error, recipe: &Recipe) -> String {
    let is_breakpoint = recipe.parts.iter().any(Part::is_breakpoint);
    match cause.raw_os_error() {
        Some(libc::ENOSPC) if is_breakpoint => {
            "the CPU has no debug register left; use fewer breakpoints".into()
        }
        Some(libc::EINVAL) if is_breakpoint => {
            "this CPU cannot watch that; align the address to its length, and use w or rw on x86"
                .into()
        }
        _ if is_not_offered(cause) => {
            "this CPU does not offer it; a virtual machine needs its PMU passed through".into()
        }
        Some(libc::EACCES) => {
            let level = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
            let level = level.map(|text| format!(" from {}", text.trim())).unwrap_or_default();
            format!(
                "it is not permitted; lower kernel.perf_event_paranoid{level} to 1 (2 for user mode alone), or grant CAP_PERFMON"
            )
        }
        Some(libc::EPERM | libc::ENOSYS) => {
            "perf_event_open is not permitted here; in a container, grant CAP_PERFMON or allow the call in its seccomp profile"
                .into()
        }
        _ => lack_of_descriptors(cause)
            .map_or_else(|| format!("perf_event_open failed: {cause}"), str::to_owned),
    }
}

#[cfg(test)]
mod tests {
    use super::super::Edge;
    use super::*;

    fn usable_cpus() -> Vec<usize> {
        // SAFETY: the set is a local, and all zero is an empty one.
        unsafe {
            let mut set = std::mem::zeroed();
            assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &raw mut set), 0);
            (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
        }
    }

    fn move_to(cpu: usize) {
        // SAFETY: as above.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::CPU_SET(cpu, &mut set);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &raw const set), 0);
        }
    }

    /// Software events stand in for Intel's: `minor-faults` for `slots`, and `page-faults` for the
    /// metrics that it must lead.
    #[test]
    fn top_down_metrics_share_one_leader_whether_or_not_it_is_asked_for() {
        let (metric, slots) = (2, 5);
        for configs in [&[metric; 8][..], &[metric, metric, slots, metric], &[slots, metric]] {
            let mut counters = Counters::empty(Scope::Thread, Claim::Pinned, 100);
            let add = |&config| {
                let part = Part { leader: Some(slots), ..Part::new(1, config, Pool::TopDown(1)) };
                let recipe = Recipe::of(vec![part]);
                counters.add_kernel_event(&recipe, Some(USER_ONLY), &[Subject::ThisThread]).unwrap()
            };
            let opened: Vec<_> = configs.iter().map(add).collect();
            counters.groups.iter_mut().for_each(Group::seal);
            let metrics = configs.iter().filter(|&&config| config == metric).count();
            let sizes: Vec<_> = counters.groups.iter().map(Group::member_count).collect();
            assert_eq!(sizes, [1 + metrics]);

            let (mut from, mut to) = (counters.snapshot(), counters.snapshot());
            // The first round faults in the code.
            for _ in 0..2 {
                let mut pages = memmap2::MmapMut::map_anon(100 * 4096).unwrap();
                counters.read(Edge::Start, &mut from);
                pages.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
                counters.read(Edge::Stop, &mut to);
            }
            for counter in opened {
                assert_eq!(counter.rise(&from, &to).unwrap().value, 100.0, "{configs:?}");
            }
        }
    }

    /// An event that is bound to one CPU behaves as one of a kind of core does.
    #[test]
    fn a_thread_that_moves_between_kinds_of_core_is_summed() {
        let cpus: Vec<_> = usable_cpus().into_iter().take(2).collect();
        let faults_on = |&cpu| Part { cpu: Some(cpu), ..Part::new(1, 2, Pool::Software) };
        let parts = cpus.iter().map(faults_on).collect();
        let recipe = Recipe::of(parts);
        let mut counters = Counters::empty(Scope::Thread, Claim::Shared, cpus.len());
        let counter = counters.add_kernel_event(&recipe, None, &[Subject::ThisThread]).unwrap();
        let (mut from, mut to) = (counters.snapshot(), counters.snapshot());
        // The first round faults in the code.
        for _ in 0..2 {
            let mut pages = memmap2::MmapMut::map_anon(cpus.len() * 5000 * 4096).unwrap();
            pages.advise(memmap2::Advice::NoHugePage).unwrap_or_default();
            move_to(cpus[0]);
            counters.read(Edge::Start, &mut from);
            for (&cpu, share) in cpus.iter().zip(pages.chunks_mut(5000 * 4096)) {
                move_to(cpu);
                share.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
            }
            counters.read(Edge::Stop, &mut to);
        }
        let counts: Vec<_> = from.iter().zip(&to).map(|(from, to)| to.count - from.count).collect();
        assert_eq!(counts, vec![5000; cpus.len()]);
        let rise = counter.rise(&from, &to).unwrap();
        assert_eq!((rise.value * rise.share).round(), 5000.0 * cpus.len() as f64);
        assert!(rise.share > 0.75, "{rise:?}");
    }
}
