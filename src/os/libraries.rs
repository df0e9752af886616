//! The shared libraries of the process.

use std::collections::HashSet;
use std::ffi::{CStr, CString, c_int, c_void};

/// Runs `load`, and keeps the libraries that it loads in memory for good.
pub(crate) fn keeping_libraries<T>(load: impl FnOnce() -> T) -> T {
    let before = loaded();
    let outcome = load();
    for name in loaded().difference(&before) {
        // SAFETY: with RTLD_NOLOAD this runs no code: it only marks a library that is there.
        unsafe {
            libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE)
        };
    }
    outcome
}

fn loaded() -> HashSet<CString> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, set: *mut c_void) -> c_int {
        // SAFETY: libc gives a valid entry with a name, and `set` is the one passed below.
        unsafe {
            (*set.cast::<HashSet<CString>>()).insert(CStr::from_ptr((*info).dlpi_name).into())
        };
        0
    }
    let mut names = HashSet::new();
    // SAFETY: `note` treats the pointer as this set, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
    names
}
