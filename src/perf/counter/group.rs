//! Events of one thread that the kernel schedules together, and that one call reads.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

use perf_event::events::Software;
use perf_event::{Builder, ReadFormat};

use super::Reading;
use super::user_read::{self, Page};
use crate::perf::event::{Modes, Part, Pool};

/// A group runs whole or not at all. This many fit any PMU, even with the watchdog on a counter.
const MOST_IN_HARDWARE: usize = 3;
const MOST_MEMBERS: usize = 32;
/// The number of members, and the two times.
const HEADER: usize = 3;
/// While a thread starts or ends, its copy of a group is incomplete, and the kernel refuses a read.
const READ_TRIES: usize = 1000;
/// The kernel's answer for a pinned group that did not fit is an empty read.
const NO_COUNTER_LEFT: &str =
    "another program holds the CPU's counters; stop it, or set kernel.nmi_watchdog to 0";

/// Whom a group counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    ThisThread,
    /// A thread, and those that it makes.
    Lineage(u32),
}

/// How events get the CPU's counters when there are too few.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::perf) enum Claim {
    /// They take turns with all others.
    Shared,
    /// They go before those, and so are counted all the time or not at all.
    Pinned,
}

pub(super) struct Group {
    subject: Subject,
    pub pool: Pool,
    cpu: Option<usize>,
    /// The leader's. In a group that needs a certain leader, they hold for all members.
    modes: Option<Modes>,
    /// The leader is first. Each has its slot in a snapshot, but for a leader that nobody asked for.
    members: Vec<(Option<usize>, perf_event::Counter)>,
    /// One for each member, if they can be read without the kernel.
    pages: Vec<Page>,
}

fn open(
    part: &Part,
    modes: Option<Modes>,
    subject: Subject,
    claim: Claim,
    mut leader: Option<&mut perf_event::Counter>,
) -> io::Result<perf_event::Counter> {
    let mut builder = Builder::new(Software::DUMMY);
    let Modes { user, kernel, hypervisor } =
        modes.unwrap_or(Modes { user: true, kernel: true, hypervisor: true });
    // The kernel only checks that a group fits if its members are enabled.
    builder.enabled(true).exclude_user(!user).exclude_kernel(!kernel).exclude_hv(!hypervisor);
    builder.pinned(claim == Claim::Pinned && part.pool != Pool::Software);
    if let Some(cpu) = part.cpu {
        builder.one_cpu(cpu);
    }
    let attributes = builder.attrs_mut();
    (attributes.type_, attributes.bp_type) = (part.kind, part.breakpoint_access);
    // The builder's own setter would add each member's id.
    let times = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
    attributes.read_format = (ReadFormat::GROUP | times).bits();
    attributes.config = part.config[0];
    attributes.__bindgen_anon_3.config1 = part.config[1];
    attributes.__bindgen_anon_4.config2 = part.config[2];

    // Each has a plainer form, for the kernels and events that refuse the first.
    let mut first = builder.clone();
    match subject {
        Subject::Lineage(thread) => {
            first = builder.observe_pid(thread as libc::pid_t).inherit(true).clone();
            first.inherit_thread(true);
        }
        Subject::ThisThread if part.pool == Pool::AllCores => {
            first.attrs_mut().__bindgen_anon_3.config1 = part.config[1] | user_read::REQUEST;
        }
        Subject::ThisThread => {}
    }
    let mut build = |builder: &Builder<'_>| match &mut leader {
        Some(leader) => builder.build_with_group(leader),
        None => builder.build(),
    };
    build(&first).or_else(|cause| match cause.raw_os_error() {
        Some(libc::EINVAL | libc::EOPNOTSUPP) => build(&builder),
        _ => Err(cause),
    })
}

impl Group {
    pub fn new(
        slot: usize,
        part: &Part,
        modes: Option<Modes>,
        subject: Subject,
        claim: Claim,
    ) -> io::Result<Self> {
        let leader = Part::new(part.kind, part.leader.unwrap_or_default(), part.pool);
        let leader = open(part.leader.map_or(part, |_| &leader), modes, subject, claim, None)?;
        let (members, pages) = (vec![(None, leader)], Vec::new());
        let mut group = Self { subject, pool: part.pool, cpu: part.cpu, modes, members, pages };
        match part.leader {
            Some(_) => group.join(slot, part, modes)?,
            None => group.members[0].0 = Some(slot),
        }
        Ok(group)
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    pub fn has_room_for(&self, part: &Part, modes: Option<Modes>, subject: Subject) -> bool {
        let most = match self.pool {
            Pool::Software | Pool::TopDown(_) => MOST_MEMBERS,
            _ => MOST_IN_HARDWARE,
        };
        (self.subject, self.pool, self.cpu) == (subject, part.pool, part.cpu)
            && self.members.len() < most
            && (part.leader.is_none() || modes == self.modes)
    }

    pub fn join(&mut self, slot: usize, part: &Part, modes: Option<Modes>) -> io::Result<()> {
        let (leaders_slot, leader) = &mut self.members[0];
        if part.leader == Some(part.config[0]) && leaders_slot.is_none() {
            *leaders_slot = Some(slot);
        } else {
            // Only a leader may be pinned.
            let member = open(part, modes, self.subject, Claim::Shared, Some(leader))?;
            self.members.push((Some(slot), member));
        }
        Ok(())
    }

    /// Closes the members from `slot` on, and says whether any is left.
    pub fn close_from(&mut self, slot: usize) -> bool {
        self.members.iter_mut().for_each(|member| _ = member.0.take_if(|other| *other >= slot));
        let mut is_leader = true;
        self.members.retain(|(slot, _)| std::mem::take(&mut is_leader) || slot.is_some());
        self.slots().next().is_some()
    }

    fn slots(&self) -> impl Iterator<Item = usize> {
        self.members.iter().filter_map(|&(slot, _)| slot)
    }

    /// Called once all members have joined.
    pub fn seal(&mut self) {
        // Some kernels start a member that joined a running group only at the next context switch.
        if let [(_, leader), _, ..] = &mut self.members[..] {
            _ = leader.disable().and_then(|()| leader.enable());
        }
        // With several kinds of core, a thread could move and read a register that is not there.
        if (self.subject, self.pool) == (Subject::ThisThread, Pool::AllCores) {
            let pages = self.members.iter().map(|(_, member)| Page::map(member.as_raw_fd()));
            self.pages = pages.collect::<Option<_>>().unwrap_or_default();
        }
    }

    #[inline]
    pub fn read(&self, is_owner: bool, snapshot: &mut [Reading]) {
        if !(is_owner && self.read_in_user_space(snapshot)) {
            self.read_from_kernel(snapshot);
        }
    }

    fn read_in_user_space(&self, snapshot: &mut [Reading]) -> bool {
        for (page, slot) in self.pages.iter().zip(self.slots()) {
            // SAFETY: pages are only mapped for the thread that made the handle, which this is.
            let Some(reading) = (unsafe { page.read() }) else {
                self.slots().for_each(|slot| snapshot[slot] = Reading::default());
                return false;
            };
            snapshot[slot] = reading;
        }
        !self.pages.is_empty()
    }

    fn read_from_kernel(&self, snapshot: &mut [Reading]) {
        let mut words = MaybeUninit::<[u64; HEADER + MOST_MEMBERS]>::uninit();
        let (count, descriptor) = (HEADER + self.members.len(), self.members[0].1.as_raw_fd());
        for _ in 0..READ_TRIES {
            // SAFETY: the buffer has room for `count` words.
            let size = unsafe { libc::read(descriptor, words.as_mut_ptr().cast(), count * 8) };
            if size == count as isize * 8 {
                // SAFETY: the kernel has just written them.
                let words: &[u64] =
                    unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), count) };
                for (&(slot, _), &value) in self.members.iter().zip(&words[HEADER..]) {
                    let Some(slot) = slot else { continue };
                    let sum = &mut snapshot[slot];
                    sum.count += value;
                    sum.enabled += words[1];
                    sum.running += words[2];
                }
                return;
            }
            if size == 0 {
                return self.fail(NO_COUNTER_LEFT, snapshot);
            }
            if size > 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ECHILD) {
                break;
            }
            std::thread::yield_now();
        }
        self.fail("the kernel refused to read it; was its descriptor closed?", snapshot);
    }

    pub fn fail(&self, reason: &'static str, snapshot: &mut [Reading]) {
        self.slots().for_each(|slot| snapshot[slot].failure = Some(reason));
    }
}
