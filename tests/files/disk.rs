//! Files whose reads are watched, held up or failed, and whose place in the page cache is pretended.

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, RwLock};

use sluice::WeightFile;
use tempfile::NamedTempFile;

use crate::support::{BRIEF, noise};

/// One call of `pread`.
pub struct Call {
    pub offset: u64,
    pub size: u64,
    pub is_direct: bool,
    /// How many came before it.
    pub number: u64,
}

pub enum Answer {
    Whole,
    AtMost(u64),
    Errno(c_int),
}

type Script = Arc<dyn Fn(&Call) -> Answer + Send + Sync>;

pub struct Disk {
    inode: (u64, u64),
    addresses: Range<usize>,
    script: RwLock<Script>,
    pub is_paged_in: AtomicBool,
    /// Whether the first page of each range that is asked about is missing even so.
    pub lacks_a_page: AtomicBool,
    /// While it is set, reads do not return.
    pub is_stalled: AtomicBool,
    pub calls: AtomicU64,
    pub direct_calls: AtomicU64,
    pub bytes_read: AtomicU64,
}

static DISKS: RwLock<Vec<Arc<Disk>>> = RwLock::new(Vec::new());

pub struct TestFile {
    pub bytes: Vec<u8>,
    pub disk: Arc<Disk>,
    pub source: WeightFile,
    pub file: NamedTempFile,
}

impl TestFile {
    /// It is not in the page cache.
    pub fn new(size: usize) -> Self {
        Self::of(noise(size as u64, size))
    }

    pub fn of(bytes: Vec<u8>) -> Self {
        let mut file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        file.write_all(&bytes).unwrap();
        let (about, source) =
            (file.as_file().metadata().unwrap(), WeightFile::open(&file).unwrap());
        let disk = Arc::new(Disk {
            inode: (about.dev(), about.ino()),
            addresses: source.data() as usize..source.data() as usize + bytes.len(),
            script: RwLock::new(Arc::new(|_| Answer::Whole)),
            is_paged_in: false.into(),
            lacks_a_page: false.into(),
            is_stalled: false.into(),
            calls: 0.into(),
            direct_calls: 0.into(),
            bytes_read: 0.into(),
        });
        DISKS.write().unwrap().push(disk.clone());
        Self { bytes, disk, source, file }
    }

    pub fn at(&self, range: Range<usize>) -> *const [u8] {
        std::ptr::slice_from_raw_parts(self.source.data().wrapping_add(range.start), range.len())
    }

    pub fn name(&self) -> &str {
        self.file.path().file_name().unwrap().to_str().unwrap()
    }

    pub fn answer(&self, script: impl Fn(&Call) -> Answer + Send + Sync + 'static) {
        *self.disk.script.write().unwrap() = Arc::new(script);
    }

    /// Fails the reads that take in this byte.
    pub fn spoil(&self, offset: usize) {
        self.answer(move |call| match (offset as u64).checked_sub(call.offset) {
            Some(inside) if inside < call.size => Answer::Errno(libc::EIO),
            _ => Answer::Whole,
        });
    }

    pub fn mend(&self) {
        self.answer(|_| Answer::Whole);
    }

    /// Holds all reads up until the result is dropped.
    pub fn stall(&self) -> Stall {
        self.disk.is_stalled.store(true, SeqCst);
        Stall(self.disk.clone())
    }

    pub fn bytes_read(&self) -> u64 {
        self.disk.bytes_read.load(SeqCst)
    }
}

impl Drop for TestFile {
    fn drop(&mut self) {
        DISKS.write().unwrap().retain(|disk| !Arc::ptr_eq(disk, &self.disk));
    }
}

pub struct Stall(Arc<Disk>);

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.is_stalled.store(false, SeqCst);
    }
}

fn find(is_it: impl Fn(&Disk) -> bool) -> Option<Arc<Disk>> {
    DISKS.read().unwrap().iter().find(|disk| is_it(disk)).cloned()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pread64(file: c_int, to: *mut c_void, size: usize, offset: i64) -> isize {
    let read = |size: u64| unsafe { libc::syscall(libc::SYS_pread64, file, to, size, offset) };
    let mut about: libc::stat = unsafe { std::mem::zeroed() };
    unsafe { libc::fstat(file, &mut about) };
    let Some(disk) = find(|disk| disk.inode == (about.st_dev, about.st_ino)) else {
        return read(size as u64) as isize;
    };
    let is_direct = unsafe { libc::fcntl(file, libc::F_GETFL) } & libc::O_DIRECT != 0;
    let number = disk.calls.fetch_add(1, SeqCst);
    disk.direct_calls.fetch_add(is_direct.into(), SeqCst);
    while disk.is_stalled.load(SeqCst) {
        std::thread::sleep(BRIEF / 60);
    }
    let call = Call { offset: offset as u64, size: size as u64, is_direct, number };
    let script = disk.script.read().unwrap().clone();
    let count = match script(&call) {
        Answer::Whole => read(call.size),
        Answer::AtMost(size) => read(size.min(call.size)),
        Answer::Errno(errno) => {
            unsafe { *libc::__errno_location() = errno };
            return -1;
        }
    };
    disk.bytes_read.fetch_add(count.max(0) as u64, SeqCst);
    count as isize
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mincore(start: *mut c_void, size: usize, states: *mut u8) -> c_int {
    let disk = find(|disk| disk.addresses.contains(&(start as usize)));
    let is_paged_in = disk.as_ref().is_some_and(|disk| disk.is_paged_in.load(SeqCst));
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    unsafe { states.write_bytes(is_paged_in.into(), size.div_ceil(page)) };
    if disk.is_some_and(|disk| disk.lacks_a_page.load(SeqCst)) {
        unsafe { states.write(0) };
    }
    0
}
