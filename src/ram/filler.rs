//! The RAM cache's thread. It takes memory, fills it in the background, and gives it back.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::budget::{Allowance, WATCH};
use super::contents::{Contents, RamInfo};
use super::slab::{LARGEST_SLAB, Slab};
use crate::file::{PendingRead, Urgency, WeightFile};
use crate::gpu::Gpu;
use crate::log::LogLevel;
use crate::settings::format_size;

/// The disk is left to transfers until they have not read from it for this long.
const DISK_REST: Duration = Duration::from_millis(50);
/// A transfer that begins to read has at most this much, and one entry, ahead of it.
const MOST_IN_FLIGHT: usize = 4 << 20;
/// A sweep goes through all extents this many times at most, and takes a share of each. So where not
/// everything fits, each layer has a like part to read from the disk.
const MOST_ROUNDS: usize = 256;
const PROGRESS: Duration = Duration::from_secs(5);
/// The pause after an allocation has failed. It doubles with each further failure.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// What others tell the thread, and it tells them.
#[derive(Default)]
pub(super) struct Signals {
    pub flags: Mutex<Flags>,
    pub changed: Condvar,
}

#[derive(Default)]
pub(super) struct Flags {
    /// Whether there may be something new to fill.
    pub has_news: bool,
    pub is_sweeping: bool,
    pub is_closing: bool,
}

impl Signals {
    pub fn tell(&self, change: impl FnOnce(&mut Flags)) {
        change(&mut self.flags.lock());
        self.changed.notify_all();
    }
}

struct Fill {
    pending_read: Arc<PendingRead>,
    addresses: Range<usize>,
    /// The file, if its pages are to leave the page cache once they are copied.
    displaced: Option<WeightFile>,
}

/// Ends a sweep when the cache closes.
struct Closing;

pub(super) struct Filler {
    gpu: Arc<Gpu>,
    contents: Arc<Contents>,
    signals: Arc<Signals>,
    /// The user's limit, or the driver's if that is lower.
    limit: u64,
    /// When an allocation has last failed, and the pause that follows it.
    failure: Option<(Instant, Duration)>,
    displaces_pages: bool,
    last_watch: Instant,
    in_flight: Vec<Fill>,
    /// When progress is next due, and the bytes that were last logged. `None` after the first fill.
    progress: Option<(Instant, u64)>,
}

impl Filler {
    pub fn new(
        gpu: &Arc<Gpu>,
        contents: &Arc<Contents>,
        signals: &Arc<Signals>,
        limit: u64,
    ) -> Self {
        Self {
            gpu: gpu.clone(),
            contents: contents.clone(),
            signals: signals.clone(),
            limit: limit.min(gpu.most_to_pin()),
            failure: None,
            displaces_pages: false,
            last_watch: Instant::now(),
            in_flight: Vec::new(),
            progress: Some((Instant::now() + PROGRESS, 0)),
        }
    }

    pub fn run(&mut self) {
        while self.wait_for_news().and_then(|()| self.fill_what_fits()).is_ok() {}
    }

    fn wait_for_news(&mut self) -> Result<(), Closing> {
        loop {
            self.watch()?;
            let mut flags = self.signals.flags.lock();
            flags.is_sweeping = std::mem::take(&mut flags.has_news);
            if flags.is_sweeping {
                return Ok(());
            } else if flags.is_closing {
                return Err(Closing);
            } else if self.contents.table.lock().extents.is_empty() {
                self.signals.changed.wait(&mut flags);
            } else {
                self.signals.changed.wait_for(&mut flags, WATCH);
            }
        }
    }

    /// What is in the page cache comes first, before other entries push it out.
    fn fill_what_fits(&mut self) -> Result<(), Closing> {
        self.sweep(false)?;
        self.sweep(true)?;
        if self.progress.take().is_some_and(|(_, logged)| logged > 0) {
            self.log_progress("holds", self.contents.info());
        }
        Ok(())
    }

    fn log_progress(&self, verb: &str, info: RamInfo) {
        let (cached, wanted) = (format_size(info.cached_bytes), format_size(info.wanted_bytes));
        self.gpu.log.write(LogLevel::Info, &format!("the RAM cache {verb} {cached} of {wanted}"));
    }

    /// Gives back the memory that the machine needs, and takes what the cache needs and may have.
    fn watch(&mut self) -> Result<(), Closing> {
        if self.signals.flags.lock().is_closing {
            return Err(Closing);
        }
        self.last_watch = Instant::now();
        if let Some((_, logged)) = self.progress.filter(|&(due, _)| due <= self.last_watch) {
            let info = self.contents.info();
            let is_news = info.cached_bytes > logged + info.wanted_bytes / 100;
            let logged = if is_news { info.cached_bytes } else { logged };
            self.progress = Some((self.last_watch + PROGRESS, logged));
            if is_news {
                self.log_progress("is filling:", info);
            }
        }
        let held = self.give_back_surplus();
        let wanted = self.contents.table.lock().wanted_bytes();
        let allowance = Allowance::now(held, wanted);
        self.displaces_pages = allowance.displaces_pages;
        self.contents.pages_fit.store(allowance.pages_fit, Ordering::Relaxed);
        let mut given_back = 0;
        while given_back < allowance.must_give_back {
            let Some(slab) = self.contents.table.lock().remove_newest_slab() else { break };
            given_back += slab.buffer.size();
        }
        self.grow(held, allowance.may_take);
        Ok(())
    }

    /// Frees what has been left over by weights that are no longer kept. Gives the bytes still held.
    fn give_back_surplus(&self) -> u64 {
        loop {
            let mut table = self.contents.table.lock();
            let Some(_slab) = table.remove_surplus_slab() else { return table.size() };
            // Unpinning takes a while.
            drop(table);
            self.signals.flags.lock().has_news = true;
        }
    }

    fn largest_slab(&self) -> u64 {
        LARGEST_SLAB.min(self.gpu.limits.max_import)
    }

    /// Whether free cells are running out, and more may be had.
    fn should_grow(&self) -> bool {
        !self.contents.is_short()
            && !self.contents.table.lock().cells_to_add(self.largest_slab()).is_empty()
    }

    fn grow(&mut self, held: u64, may_take: u64) {
        let is_pausing = self.failure.is_some_and(|(time, pause)| time.elapsed() < pause);
        // Memory that frees up bit by bit must not become thousands of allocations.
        let may_take =
            if is_pausing || (held > 0 && may_take < LARGEST_SLAB) { 0 } else { may_take };
        let largest = self.largest_slab();
        let room = largest.min(may_take).min(self.limit.saturating_sub(held));
        let table = self.contents.table.lock();
        let sizes = table.cells_to_add(room);
        let is_short = sizes.is_empty() && !table.cells_to_add(largest).is_empty();
        drop(table);
        self.contents.is_short.store(is_short, Ordering::Relaxed);
        if sizes.is_empty() {
            return;
        }
        match Slab::allocate(&self.gpu, sizes.iter().sum()) {
            Ok(slab) => {
                self.contents.table.lock().add_slab(slab, &sizes);
                self.signals.flags.lock().has_news = true;
            }
            Err(cause) => {
                if self.failure.is_none() {
                    let size = format_size(held);
                    let message = format!("the RAM cache stays at {size} for now: {cause}");
                    self.gpu.log.write(LogLevel::Warning, &message);
                }
                let pause = self.failure.map_or(FIRST_RETRY, |(_, last)| 2 * last);
                self.failure = Some((Instant::now(), pause.min(LONGEST_RETRY)));
                self.contents.is_short.store(true, Ordering::Relaxed);
            }
        }
    }

    fn sweep(&mut self, reads_disk: bool) -> Result<(), Closing> {
        let table = self.contents.table.lock();
        let extents: Vec<_> = (table.extents.iter())
            .map(|(&start, extent)| (start, extent.entry_size as usize, extent.entries.len()))
            .collect();
        drop(table);
        let rounds = extents.iter().map(|&(.., count)| count).max().unwrap_or(0).min(MOST_ROUNDS);
        for round in 0..rounds {
            for &(start, entry_size, count) in &extents {
                let share = |round: usize| (round * count).div_ceil(rounds);
                for number in share(round)..share(round + 1) {
                    self.offer(start + number * entry_size, reads_disk)?;
                }
            }
        }
        self.finish_fills();
        Ok(())
    }

    /// The file and the addresses of the entry at `address`, if it is worth a read.
    fn missing_at(&self, address: usize) -> Option<(WeightFile, Range<usize>)> {
        let is_short = self.contents.is_short();
        let mut table = self.contents.table.lock();
        let id = table.find(address)?;
        let entry = table.entry(id);
        let is_missing = entry.content.is_none() && (entry.on_gpus == 0 || !is_short);
        (is_missing && (!is_short || table.has_spare_cell(id)))
            .then(|| (table.extent(id.0).file.clone(), table.addresses_of(id)))
    }

    /// Starts to fill the entry at `address`, if there is a cell for it.
    fn offer(&mut self, address: usize, reads_disk: bool) -> Result<(), Closing> {
        if self.last_watch.elapsed() >= WATCH {
            self.watch()?;
        }
        let is_there = |(file, addresses)| self.contents.is_in_page_cache(&file, addresses);
        let Some(is_paged_in) = self.missing_at(address).map(is_there) else { return Ok(()) };
        if !is_paged_in && !reads_disk {
            return Ok(());
        }
        while !is_paged_in && !self.contents.readers.has_disk_rested_for(DISK_REST) {
            self.finish_fills();
            // Transfers fill cells meanwhile, and must not run out of them.
            if self.last_watch.elapsed() >= WATCH || self.should_grow() {
                self.watch()?;
            }
            let mut flags = self.signals.flags.lock();
            if flags.is_closing {
                return Err(Closing);
            }
            self.signals.changed.wait_for(&mut flags, DISK_REST / 10);
        }
        if !self.start_fill(address, is_paged_in) && !self.contents.is_short() {
            self.finish_fills();
            self.watch()?;
            self.start_fill(address, is_paged_in);
        }
        if self.in_flight.iter().map(|it| it.addresses.len()).sum::<usize>() >= MOST_IN_FLIGHT {
            self.finish_fills();
        }
        Ok(())
    }

    /// Gives `false` if there is no cell.
    fn start_fill(&mut self, address: usize, is_paged_in: bool) -> bool {
        let mut table = self.contents.table.lock();
        let id = table.find(address).filter(|&id| table.entry(id).content.is_none());
        let Some(id) = id else { return true };
        let Some(cell) = table.take_cell(id, false) else { return false };
        let pending_read =
            self.contents.fill(&mut table, (id, cell), is_paged_in, Urgency::Background);
        // Left to itself, the kernel would drop pages that have yet to be copied, or swap.
        let extent = &table.extents[&id.0];
        let displaces = is_paged_in && self.displaces_pages && extent.host_readers == 0;
        let displaced = displaces.then(|| extent.file.clone());
        self.in_flight.push(Fill { pending_read, addresses: table.addresses_of(id), displaced });
        true
    }

    fn finish_fills(&mut self) {
        for Fill { pending_read, addresses, displaced } in self.in_flight.drain(..) {
            pending_read.wait();
            if let Some(file) = displaced {
                file.file().drop_from_page_cache(file.offset_of(addresses.start), addresses);
            }
        }
    }
}
