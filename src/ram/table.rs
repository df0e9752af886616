//! Which bytes of the files are in which cell, and which give way. Bookkeeping only.
//!
//! A kept range is cut into entries: single experts, or pieces of a matrix. A model has few sizes of
//! those, so cells are cut to fit, and an entry only ever replaces one of its own size.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::slab::{Cell, Slab, cell_size};
use crate::file::{PendingRead, WeightFile};

/// How many entries are compared to find one that gives way.
const SAMPLE: usize = 16;
/// An entry only replaces another if it leads by more than this many uses. Passes through the weights
/// in order keep the counts closer than that, so they never evict what the next pass needs.
const LEAD: u16 = 2;
/// All uses are halved once there have been this many for each entry.
const USES_BEFORE_HALVING: u64 = 16;
/// The bytes of cells that are kept free, so that a read seldom has to go past the cache.
const RESERVE: u64 = 256 << 20;
/// Cells that no entry can use may make up one part in this many of the memory. To give back more of
/// them, the entries that share their slabs have to be read again.
const SURPLUS_SHARE: u64 = 8;

/// How likely bytes are to be wanted again soon, as the weight of one use.
#[derive(Clone, Copy)]
pub(crate) enum Reuse {
    /// They are used once in each pass, like most weights, so the use says little.
    InTurn = 1,
    /// A router has chosen them for a few tokens.
    Chosen = 4,
}

/// An extent's first address, and the entry's number in it.
pub(super) type EntryId = (usize, usize);

#[derive(Clone)]
pub(super) struct Content {
    pub cell: Arc<Cell>,
    /// Where the entry begins in its cell.
    pub lead: u64,
    pub pending_read: Arc<PendingRead>,
}

#[derive(Clone, Default)]
pub(super) struct Entry {
    pub content: Option<Content>,
    uses: u16,
    /// How many GPU caches hold on to it.
    pub on_gpus: u8,
}

/// One kept range of a file's addresses, cut into entries of `entry_size` bytes.
pub(super) struct Extent {
    pub file: WeightFile,
    pub size: u64,
    pub entry_size: u64,
    pub entries: Vec<Entry>,
    /// How many keep it, and how many of them say that the host's CPU reads it too.
    pub keepers: usize,
    pub host_readers: usize,
    /// The available memory that is left alone for their sake.
    pub left_to_host: u64,
}

/// The cells of one size.
#[derive(Default)]
struct Class {
    /// How many entries need a cell of this size, whether they have one or not.
    entries: usize,
    free: Vec<Arc<Cell>>,
    filled: Vec<EntryId>,
    /// Where in `filled` the next sample begins.
    hand: usize,
}

#[derive(Default)]
pub(super) struct Table {
    /// By their first addresses. They never overlap.
    pub extents: BTreeMap<usize, Extent>,
    classes: BTreeMap<u64, Class>,
    slabs: Vec<Arc<Slab>>,
    entries: u64,
    uses_since_halving: u64,
}

fn is_unused(cell: &mut Arc<Cell>) -> bool {
    Arc::get_mut(cell).is_some()
}

impl Table {
    /// The first addresses of the extents that overlap a range.
    pub fn overlapping(&self, range: Range<usize>) -> Vec<usize> {
        let first = self.find(range.start).map_or(range.start, |(start, _)| start);
        self.extents.range(first..range.end).map(|(&start, _)| start).collect()
    }

    pub fn add_extent(&mut self, file: &WeightFile, range: Range<usize>, entry_size: u64) {
        let (file, size) = (file.clone(), range.len() as u64);
        let (count, entry_size) = (size.div_ceil(entry_size) as usize, entry_size.min(size));
        self.classes.entry(cell_size(entry_size)).or_default().entries += count;
        self.entries += count as u64;
        let entries = vec![Entry::default(); count];
        let extent = Extent {
            file,
            size,
            entry_size,
            entries,
            keepers: 0,
            host_readers: 0,
            left_to_host: 0,
        };
        self.extents.insert(range.start, extent);
    }

    /// Removes those that nothing keeps. Their cells become free.
    pub fn remove_unkept_extents(&mut self) {
        for (_, extent) in self.extents.extract_if(.., |_, extent| extent.keepers == 0) {
            let class = self.classes.entry(cell_size(extent.entry_size)).or_default();
            class.entries -= extent.entries.len();
            self.entries -= extent.entries.len() as u64;
            class
                .free
                .extend(extent.entries.into_iter().flat_map(|it| it.content).map(|it| it.cell));
        }
        for class in self.classes.values_mut() {
            class.filled.retain(|(start, _)| self.extents.contains_key(start));
        }
    }

    pub fn find(&self, address: usize) -> Option<EntryId> {
        let (&start, extent) = self.extents.range(..=address).next_back()?;
        let offset = (address - start) as u64;
        (offset < extent.size).then_some((start, (offset / extent.entry_size) as usize))
    }

    pub fn addresses_of(&self, (start, number): EntryId) -> Range<usize> {
        let Extent { size, entry_size, .. } = self.extents[&start];
        let at = |number: usize| start + (number as u64 * entry_size).min(size) as usize;
        at(number)..at(number + 1)
    }

    pub fn extent(&mut self, start: usize) -> &mut Extent {
        self.extents.get_mut(&start).expect("it is kept, or has just been found")
    }

    pub fn entry(&mut self, (start, number): EntryId) -> &mut Entry {
        &mut self.extent(start).entries[number]
    }

    fn class_of(&mut self, (start, _): EntryId) -> &mut Class {
        self.classes.entry(cell_size(self.extents[&start].entry_size)).or_default()
    }

    pub fn count_use(&mut self, id: EntryId, reuse: Reuse) {
        self.entry(id).uses = self.entry(id).uses.saturating_add(reuse as u16);
        self.uses_since_halving += reuse as u64;
        if self.uses_since_halving > USES_BEFORE_HALVING * self.entries {
            self.uses_since_halving = 0;
            self.extents.values_mut().flat_map(|it| &mut it.entries).for_each(|it| it.uses /= 2);
        }
    }

    /// The entry of the class's current sample that is worth least, by its place in `filled`. One that
    /// a GPU holds on to is worth `None`, which sorts lowest. The others are worth their uses.
    fn least_worth(&mut self, id: EntryId) -> Option<(Option<u16>, usize)> {
        let (hand, count) = (self.class_of(id).hand, self.class_of(id).filled.len());
        let with_worth = |at: usize| {
            let other = self.class_of(id).filled[at % count];
            let Entry { content, uses, on_gpus } = self.entry(other);
            let worth = (*on_gpus == 0).then_some(*uses);
            is_unused(&mut content.as_mut()?.cell).then_some((worth, at % count))
        };
        (hand..hand + SAMPLE.min(count)).filter_map(with_worth).min()
    }

    fn next_sample(&mut self, id: EntryId) {
        let class = self.class_of(id);
        class.hand = (class.hand + SAMPLE) % class.filled.len().max(1);
    }

    /// Whether an entry that is not wanted yet would get a cell now.
    pub fn has_spare_cell(&mut self, id: EntryId) -> bool {
        self.next_sample(id);
        !self.class_of(id).free.is_empty() || matches!(self.least_worth(id), Some((None, _)))
    }

    /// A cell for an entry that has none: a free one, or that of an entry which a GPU holds on to.
    /// For an entry that `is_wanted` now, also that of one which has been used less.
    pub fn take_cell(&mut self, id: EntryId, is_wanted: bool) -> Option<Arc<Cell>> {
        let free = &mut self.class_of(id).free;
        if let Some(at) = free.iter_mut().rposition(is_unused) {
            return Some(free.swap_remove(at));
        }
        let Entry { uses, on_gpus: 0, .. } = *self.entry(id) else { return None };
        let least = self.least_worth(id);
        self.next_sample(id);
        let (worth, at) = least?;
        if worth.is_some_and(|worth| !is_wanted || uses.saturating_sub(worth) <= LEAD) {
            return None;
        }
        let victim = self.class_of(id).filled.swap_remove(at);
        self.entry(victim).content.take().map(|content| content.cell)
    }

    pub fn fill(&mut self, id: EntryId, content: Content) {
        self.entry(id).content = Some(content);
        self.class_of(id).filled.push(id);
    }

    /// Frees the cell of an entry that has one.
    pub fn empty(&mut self, id: EntryId) {
        let cell = self.entry(id).content.take().map(|content| content.cell);
        let class = self.class_of(id);
        class.free.extend(cell);
        class.filled.retain(|&other| other != id);
    }

    /// The bytes of all extents.
    pub fn wanted_bytes(&self) -> u64 {
        self.extents.values().map(|extent| extent.size).sum()
    }

    /// The bytes of all slabs.
    pub fn size(&self) -> u64 {
        self.slabs.iter().map(|slab| slab.buffer.size()).sum()
    }

    /// The sizes of the cells to cut from a new slab of up to `room` bytes. There are none while each
    /// class has its share of the reserve free, or a cell for every entry.
    pub fn cells_to_add(&self, mut room: u64) -> Vec<u64> {
        let in_all: u64 = self.classes.iter().map(|(size, it)| size * it.entries as u64).sum();
        // For each class that lacks cells: its cell size, its entries, how many are free and lacking.
        let lacking = |(&size, it): (&u64, &Class)| {
            let count = it.entries.saturating_sub(it.free.len() + it.filled.len());
            (count > 0).then_some((size, it.entries as f64, it.free.len(), count))
        };
        let mut classes: Vec<_> = self.classes.iter().filter_map(lacking).collect();
        let share = RESERVE as f64 / in_all as f64;
        if classes.iter().all(|&(_, entries, free, _)| free as f64 / entries >= share) {
            return Vec::new();
        }
        let mut sizes = Vec::new();
        while let Some((size, _, free, count)) = (classes.iter_mut())
            .filter(|&&mut (size, .., count)| count > 0 && size <= room)
            .min_by(|a, b| (a.2 as f64 / a.1).total_cmp(&(b.2 as f64 / b.1)))
        {
            (room, *free, *count) = (room - *size, *free + 1, *count - 1);
            sizes.push(*size);
        }
        sizes
    }

    pub fn add_slab(&mut self, slab: Arc<Slab>, cell_sizes: &[u64]) {
        let mut offset = 0;
        for &size in cell_sizes {
            let cell = Arc::new(Cell { slab: slab.clone(), offset });
            self.classes.entry(size).or_default().free.push(cell);
            offset += size;
        }
        self.slabs.push(slab);
    }

    /// Removes a slab for the sake of its cells that outnumber the entries of their size.
    pub fn remove_surplus_slab(&mut self) -> Option<Arc<Slab>> {
        let (mut in_all, mut in_slab) = (0, BTreeMap::new());
        for (&size, class) in &self.classes {
            let count = (class.free.len() + class.filled.len()).saturating_sub(class.entries);
            in_all += count as u64 * size;
            let counts = &mut BTreeMap::new();
            for cell in class.free.iter().filter(|_| count > 0) {
                let seen = counts.entry(cell.slab.address).or_insert(0);
                *seen += 1;
                *in_slab.entry(cell.slab.address).or_insert(0) += size * u64::from(*seen <= count);
            }
        }
        let bytes_in_use = |(at, slab): (usize, &Arc<Slab>)| {
            Some((slab.buffer.size() - in_slab.get(&slab.address)?, at))
        };
        let (in_use, at) = self.slabs.iter().enumerate().filter_map(bytes_in_use).min()?;
        (in_use == 0 || in_all > self.size() / SURPLUS_SHARE).then(|| self.remove_slab(at))
    }

    pub fn remove_newest_slab(&mut self) -> Option<Arc<Slab>> {
        self.slabs.len().checked_sub(1).map(|at| self.remove_slab(at))
    }

    /// Forgets a slab with all that is in it. Its memory goes with its last lease.
    fn remove_slab(&mut self, at: usize) -> Arc<Slab> {
        let slab = self.slabs.remove(at);
        let is_inside = |cell: &Cell| Arc::ptr_eq(&cell.slab, &slab);
        for class in self.classes.values_mut() {
            class.free.retain(|cell| !is_inside(cell));
            class.filled.retain(|(start, number)| {
                let entry = self.extents.get_mut(start).map(|it| &mut it.entries[*number]);
                entry.is_some_and(|entry| entry.content.take_if(|it| is_inside(&it.cell)).is_none())
            });
        }
        self.classes.retain(|_, class| class.entries + class.free.len() > 0);
        slab
    }
}
