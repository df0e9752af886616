//! A `/proc/meminfo` that says what a test wants, and allocations that fail when it wants.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

pub const PLENTY: u64 = 8 << 30;
/// Just under the least margin. Lavapipe takes its budget from the same figure, so it cannot be 0.
pub const NONE_TO_SPARE: u64 = 255 << 20;

static AVAILABLE: AtomicU64 = AtomicU64::new(PLENTY);
static REFUSES_SLABS: AtomicBool = AtomicBool::new(false);
static LOOKS: AtomicU64 = AtomicU64::new(0);
static MACHINE: RwLock<()> = RwLock::new(());

/// For a test that needs memory to stay plentiful.
pub fn share_machine() -> RwLockReadGuard<'static, ()> {
    MACHINE.read().unwrap_or_else(PoisonError::into_inner)
}

/// The machine, for one test alone.
pub struct Machine(RwLockWriteGuard<'static, ()>);

impl Machine {
    pub fn take() -> Self {
        Self(MACHINE.write().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn set_available(&self, bytes: u64) {
        AVAILABLE.store(bytes, SeqCst);
    }

    /// How often a RAM cache's thread has read what is available.
    pub fn looks(&self) -> u64 {
        LOOKS.load(SeqCst)
    }

    /// Whether the RAM cache's thread is refused memory.
    pub fn refuse_slabs(&self, refuses: bool) {
        REFUSES_SLABS.store(refuses, SeqCst);
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.set_available(PLENTY);
        self.refuse_slabs(false);
    }
}

fn is_ram_caches_thread() -> bool {
    let mut thread = [0u8; 16];
    unsafe { libc::prctl(libc::PR_GET_NAME, thread.as_mut_ptr()) };
    thread.starts_with(b"sluice-fill")
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
    unsafe {
        if CStr::from_ptr(path) != c"/proc/meminfo" {
            return libc::openat(libc::AT_FDCWD, path, flags, mode);
        }
        LOOKS.fetch_add(is_ram_caches_thread().into(), SeqCst);
        let text = format!("MemFree: {0} kB\nMemAvailable: {0} kB\n", AVAILABLE.load(SeqCst) >> 10);
        let file = libc::memfd_create(c"meminfo".as_ptr(), libc::MFD_CLOEXEC);
        libc::pwrite(file, text.as_ptr().cast(), text.len(), 0);
        file
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    at: *mut c_void,
    size: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> *mut c_void {
    unsafe {
        if REFUSES_SLABS.load(SeqCst) && is_ram_caches_thread() {
            *libc::__errno_location() = libc::ENOMEM;
            return libc::MAP_FAILED;
        }
        libc::mmap64(at, size, access, flags, file, offset)
    }
}
