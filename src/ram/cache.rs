//! A RAM cache's handle, with the threads that belong to it.

use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::contents::{Contents, Lease, RamInfo, Supply, Tier};
use super::filler::{Filler, Signals};
use super::table::Reuse;
use crate::error::Result;
use crate::file::{Readers, Urgency, WeightFile};
use crate::gpu::{AdapterKind, Gpu};
use crate::os;

/// Pinned memory that holds weights from files, so that they cross the link at its full speed and
/// are not read from the disk again. It takes nothing until there are such weights. Clones name the
/// same cache.
#[derive(Clone)]
pub struct RamCache(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub gpu: Arc<Gpu>,
    pub limit: u64,
    pub contents: Arc<Contents>,
    /// Locked before the table.
    pub signals: Arc<Signals>,
    filler: Mutex<Option<JoinHandle<()>>>,
}

impl RamCache {
    /// With no limit, it takes what the machine can spare. The caller must close it.
    pub(crate) fn new(gpu: &Arc<Gpu>, limit: Option<u64>) -> Self {
        // An integrated GPU has no link to fill, and needs the same memory for its own buffers.
        let is_integrated = gpu.adapter.kind == AdapterKind::Integrated;
        let limit = limit.unwrap_or(if is_integrated { 0 } else { u64::MAX });
        let (table, readers, is_short, pages_fit, largest_fitting_file) = Default::default();
        let (signals, filler) = Default::default();
        let contents = Arc::new(Contents {
            table,
            readers,
            is_short,
            pages_fit,
            largest_fitting_file,
            has_cells: limit > 0,
        });
        Self(Arc::new(Shared { gpu: gpu.clone(), limit, contents, signals, filler }))
    }

    /// What it has taken and holds.
    pub fn info(&self) -> RamInfo {
        let flags = self.0.signals.flags.lock();
        let is_filling = (flags.has_news || flags.is_sweeping) && !flags.is_closing;
        drop(flags);
        RamInfo { is_filling, ..self.0.contents.info() }
    }

    pub(super) fn start_filler(&self) -> Result<()> {
        let (Shared { gpu, limit, contents, signals, .. }, mut thread) =
            (&*self.0, self.0.filler.lock());
        if thread.is_none() && !signals.flags.lock().is_closing {
            let mut filler = Filler::new(gpu, contents, signals, *limit);
            *thread = Some(os::spawn("sluice-fill", move || filler.run())?);
        }
        Ok(())
    }

    pub(crate) fn is_on_the_device_of(&self, gpu: &Gpu) -> bool {
        (self.0.gpu.device.handle(), &self.0.gpu.families) == (gpu.device.handle(), &gpu.families)
    }

    pub(crate) fn has_cells(&self) -> bool {
        self.0.contents.has_cells
    }

    pub(crate) fn readers(&self) -> &Arc<Readers> {
        &self.0.contents.readers
    }

    /// See [`Contents::look_up`].
    pub(crate) fn look_up(
        &self,
        address: usize,
        size: u64,
        reuse: Option<Reuse>,
    ) -> (u64, Option<Lease>) {
        self.0.contents.look_up(address, size, reuse)
    }

    /// See [`Contents::supply`].
    pub(crate) fn supply(
        &self,
        file: &WeightFile,
        part: Range<usize>,
        urgency: Urgency,
    ) -> (Supply, Tier) {
        self.0.contents.supply(file, part, urgency)
    }

    /// See [`Contents::is_in_page_cache`].
    pub(crate) fn is_in_page_cache(&self, file: &WeightFile, part: Range<usize>) -> bool {
        self.0.contents.is_in_page_cache(file, part)
    }

    /// Notes that a GPU has begun, or ceased, to hold on to these bytes. They are the first to give way.
    pub(crate) fn note_on_gpu(&self, range: Range<usize>, is_there: bool) {
        let (mut table, mut address) = (self.0.contents.table.lock(), range.start);
        while let Some(id) = table.find(address).filter(|_| address < range.end) {
            let whole = table.addresses_of(id);
            if range.start <= whole.start && whole.end <= range.end {
                let count = &mut table.entry(id).on_gpus;
                *count = count.saturating_add_signed(if is_there { 1 } else { -1 });
            }
            address = whole.end;
        }
        drop(table);
        self.0.signals.flags.lock().has_news |= self.is_short();
    }

    /// Whether it has been denied memory that it wanted.
    pub(crate) fn is_short(&self) -> bool {
        self.0.contents.is_short()
    }

    /// Ends the threads, and lets go of the memory.
    pub(crate) fn close(&self) {
        let mut thread = self.0.filler.lock();
        self.0.signals.tell(|flags| flags.is_closing = true);
        thread.take().into_iter().for_each(|thread| _ = thread.join());
        self.readers().close();
        while self.0.contents.table.lock().remove_newest_slab().is_some() {}
    }
}
