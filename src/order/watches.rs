//! The points that jobs wait for on timelines that are not this device's: the host's, and those of
//! other devices.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ash::vk;

use super::job::JobId;
use crate::gpu::Point;

/// Whose timeline a point is on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    Host,
    /// Another device, by its scheduler's address.
    Device(usize),
    /// A call that is still adding its jobs.
    Transaction,
}

/// Names a timeline for as long as any job waits on it. Unlike a handle, it is never reused.
pub(super) type TimelineId = u64;

/// One job's wait for one value of such a timeline.
#[derive(Clone, Copy)]
pub(super) struct Watch {
    pub timeline: TimelineId,
    pub value: u64,
    pub job: JobId,
}

struct Watched {
    owner: Owner,
    /// Any point on the timeline.
    point: Point,
    /// Each value with the job that waits for it. Never empty.
    waiters: BTreeSet<(u64, JobId)>,
}

impl Watched {
    fn at(&self, value: u64) -> Point {
        let mut point = self.point;
        point.value = value;
        point
    }

    fn lowest(&self) -> u64 {
        self.waiters.first().expect("a timeline leaves with its last waiter").0
    }
}

#[derive(Default)]
pub(super) struct Watches {
    ids: HashMap<(Owner, vk::Semaphore), TimelineId>,
    timelines: BTreeMap<TimelineId, Watched>,
    last_id: TimelineId,
}

impl Watches {
    pub fn is_empty(&self) -> bool {
        self.timelines.is_empty()
    }

    /// `None` if the job waits for that point already.
    pub fn add(&mut self, owner: Owner, point: Point, job: JobId) -> Option<Watch> {
        let timeline = *self.ids.entry((owner, point.raw())).or_insert_with(|| {
            self.last_id += 1;
            self.timelines.insert(self.last_id, Watched { owner, point, waiters: BTreeSet::new() });
            self.last_id
        });
        let is_new = self.timelines.get_mut(&timeline)?.waiters.insert((point.value, job));
        is_new.then_some(Watch { timeline, value: point.value, job })
    }

    /// Whether the watch was still there.
    pub fn remove(&mut self, Watch { timeline, value, job }: Watch) -> bool {
        let Some(watched) = self.timelines.get_mut(&timeline) else { return false };
        let was_there = watched.waiters.remove(&(value, job));
        if watched.waiters.is_empty() {
            self.ids.remove(&(watched.owner, watched.point.raw()));
            self.timelines.remove(&timeline);
        }
        was_there
    }

    /// The watches that end once the timeline has this value.
    pub fn up_to(&self, timeline: TimelineId, value: u64) -> impl Iterator<Item = Watch> {
        let watched = self.timelines.get(&timeline).into_iter();
        let waiters =
            watched.flat_map(move |watched| watched.waiters.range(..=(value, JobId::MAX)));
        waiters.map(move |&(value, job)| Watch { timeline, value, job })
    }

    /// All watches on the timelines of some owners.
    pub fn of(&self, is_wanted: impl Fn(Owner) -> bool) -> impl Iterator<Item = Watch> {
        let wanted = self.timelines.iter().filter(move |(_, watched)| is_wanted(watched.owner));
        wanted.flat_map(|(&timeline, _)| self.up_to(timeline, u64::MAX))
    }

    /// Whether any job waits for this value, or for a lower one.
    pub fn is_awaited(&self, timeline: TimelineId, value: u64) -> bool {
        self.timelines.get(&timeline).is_some_and(|watched| watched.lowest() <= value)
    }

    /// Whether the watcher already waits for this point of the host's, or for a lower one on its timeline.
    pub fn covers(&self, point: Point) -> bool {
        let timeline = self.ids.get(&(Owner::Host, point.raw()));
        timeline.is_some_and(|&timeline| self.is_awaited(timeline, point.value))
    }

    /// The lowest point that is awaited on each of the host's timelines, the oldest timeline first.
    pub fn next_host_points(&self) -> impl Iterator<Item = (TimelineId, Point)> {
        let hosts = self.timelines.iter().filter(|(_, watched)| watched.owner == Owner::Host);
        hosts.map(|(&timeline, watched)| (timeline, watched.at(watched.lowest())))
    }

    /// Whether the watch is still there, and its owner has yet to reach it.
    pub fn blocks(&self, watch: Watch, is_reached: impl Fn(Point) -> bool) -> bool {
        self.timelines.get(&watch.timeline).is_some_and(|watched| {
            watched.waiters.contains(&(watch.value, watch.job))
                && (watched.owner != Owner::Host || !is_reached(watched.at(watch.value)))
        })
    }
}
