//! A `/proc/meminfo` that says what a test wants.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

pub const PLENTY: u64 = 8 << 30;

static AVAILABLE: AtomicU64 = AtomicU64::new(PLENTY);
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
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.set_available(PLENTY);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
    unsafe {
        if CStr::from_ptr(path) != c"/proc/meminfo" {
            return libc::openat(libc::AT_FDCWD, path, flags, mode);
        }
        let text = format!("MemFree: {0} kB\nMemAvailable: {0} kB\n", AVAILABLE.load(SeqCst) >> 10);
        let file = libc::memfd_create(c"meminfo".as_ptr(), libc::MFD_CLOEXEC);
        libc::pwrite(file, text.as_ptr().cast(), text.len(), 0);
        file
    }
}
