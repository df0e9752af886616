//! Threads and `fork`.

use std::mem::MaybeUninit;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{Builder, JoinHandle};

use crate::error::{Result, ensure, error};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// The process that made a handle. A forked child has the handle's memory but not its threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Process(u64);

impl Process {
    pub fn current() -> Self {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static WATCH: Once = Once::new();
        // SAFETY: the handler only adds to an atomic, which is allowed between fork and exec.
        WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// The forks that lie between the first process and this one.
    #[cfg(feature = "vulkan")]
    pub fn generation(self) -> u64 {
        self.0
    }

    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn check(self) -> Result<()> {
        ensure!(
            self.is_current(),
            InvalidState,
            "this handle was made before fork, and only the parent can use it"
        );
        Ok(())
    }
}

/// Starts a thread that takes none of the host's signals.
pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let (mut blocked, mut earlier) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: sigfillset fills `blocked` before it is read, and pthread_sigmask fills `earlier`.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        // Blocking a fault would bypass the host's crash handler.
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), earlier.as_mut_ptr());
    }
    let thread = Builder::new().name(name.to_owned()).spawn(body);
    // SAFETY: `earlier` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, earlier.as_ptr(), std::ptr::null_mut()) };
    thread.map_err(|cause| error!(OutOfMemory, "cannot start the thread {name}: {cause}"))
}

pub(crate) fn thread_name() -> String {
    let mut name = [0u8; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned()
}

pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(handler) };
}
