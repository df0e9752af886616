//! Finds ggml among the program's libraries.
//!
//! Bindings for Node and Python load it outside the global scope, and each release has another
//! file name. So the search starts from an address in the code that uses it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_void};
use std::mem::MaybeUninit;

use parking_lot::Mutex;

/// Every ggml has this function, and a library that only wraps some of ggml's has not.
const LANDMARK: &str = "ggml_init";
const MOST_FRAMES: usize = 32;

/// A library that stays loaded for good, searched together with those that it depends on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Library(usize);

/// Whether the plug-in stands between a program and its ggml.
#[derive(PartialEq)]
pub enum Linkage {
    Interposed,
    Static,
    NotPreloaded,
}

fn describe(address: usize) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: dladdr takes any address, and fills the struct unless it gives zero.
    unsafe { (libc::dladdr(address as _, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}

fn is_ours(address: usize) -> bool {
    let base = |address| describe(address).map(|info| info.dli_fbase);
    base(address) == base(is_ours as *const () as usize)
}

fn look_up(scope: *mut c_void, name: &str) -> Option<usize> {
    let name = CString::new(name).ok()?;
    // SAFETY: the scope is an open handle or one of dlsym's own, and the name is a C string.
    Some(unsafe { libc::dlsym(scope, name.as_ptr()) } as usize).filter(|&address| address != 0)
}

/// Opens the shared library that holds `address`. The program's own file is none.
fn open_at(address: usize) -> Option<*mut c_void> {
    // SAFETY: the name is the loader's own, and nothing new is loaded.
    let handle =
        unsafe { libc::dlopen(describe(address)?.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    (!handle.is_null()).then_some(handle)
}

/// Looks in the shared library that holds `address`, and in those that it depends on.
fn look_up_from(address: usize, name: &str) -> Option<usize> {
    let handle = open_at(address)?;
    let found = look_up(handle, name);
    // SAFETY: this ends only the reference that was just taken.
    unsafe { libc::dlclose(handle) };
    found
}

/// `address` is in the code or the constants of one of ggml's backends.
pub fn linkage_of(address: usize) -> Linkage {
    const ENTRY: &str = "ggml_backend_sched_new";
    if look_up_from(address, ENTRY).is_none_or(is_ours) {
        return Linkage::Static;
    }
    // SAFETY: a null name gives the global scope, which is never closed.
    let global = unsafe { libc::dlopen(std::ptr::null(), libc::RTLD_LAZY) };
    if look_up(global, ENTRY).is_some_and(is_ours) {
        Linkage::Interposed
    } else {
        Linkage::NotPreloaded
    }
}

/// The return addresses on this thread's stack that are outside the plug-in, the nearest first.
fn callers() -> impl Iterator<Item = usize> {
    let mut frames = [std::ptr::null_mut(); MOST_FRAMES];
    // SAFETY: the array has that length.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), MOST_FRAMES as i32) };
    let frames = frames.into_iter().take(count as usize).map(|frame| frame as usize);
    frames.filter(|&caller| !is_ours(caller))
}

/// An address in each library that is loaded.
fn all_libraries() -> Vec<usize> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> i32 {
        // SAFETY: the loader gives a valid description, and passes on the list from below.
        unsafe { (*all.cast::<Vec<usize>>()).push((*info).dlpi_phdr as usize) };
        0
    }
    let mut all = Vec::<usize>::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
    all
}

/// The next definition of `name`, if that is in another preloaded library, which lacks `landmark`.
fn next_wrapper(name: &str, landmark: &str) -> Option<usize> {
    let base = |address| describe(address).map(|info| info.dli_fbase);
    look_up(libc::RTLD_NEXT, name).filter(|&address| {
        look_up_from(address, landmark).is_none_or(|landmark| base(landmark) != base(address))
    })
}

/// A function that the plug-in defines in the place of a library other than ggml.
pub(super) struct Wrapped {
    /// What the call would have reached without the plug-in.
    pub next: usize,
    /// The function by which the library was recognised.
    pub landmark: usize,
}

impl Wrapped {
    pub fn find(name: &str, landmark: &str) -> Option<Self> {
        let from = |address| look_up_from(address, landmark);
        let found = (callers().find_map(from))
            .or_else(|| look_up(libc::RTLD_NEXT, landmark))
            // A binding that ends with a jump to the function is not on the stack.
            .or_else(|| all_libraries().into_iter().find_map(from))?;
        let next = next_wrapper(name, landmark).or_else(|| look_up_from(found, name))?;
        Some(Self { next, landmark: found })
    }
}

impl Library {
    /// The ggml that the nearest caller on this thread's stack was linked with.
    pub fn of_caller() -> Option<Self> {
        let landmark = callers()
            .find_map(|caller| look_up_from(caller, LANDMARK))
            .or_else(|| look_up(libc::RTLD_NEXT, LANDMARK))?;
        open_at(landmark).map(|handle| Self(handle as usize))
    }

    pub fn symbol(self, name: &str) -> Option<usize> {
        look_up(self.0 as _, name)
    }

    /// What a call of `name` would reach without the plug-in: another preloaded wrapper, or ggml.
    pub fn next_definition(self, name: &'static str) -> Option<usize> {
        // The search takes the loader's lock, and would be repeated for each token.
        static KNOWN: Mutex<BTreeMap<(Library, &str), usize>> = Mutex::new(BTreeMap::new());
        if let Some(&known) = KNOWN.lock().get(&(self, name)) {
            return Some(known);
        }
        let found = next_wrapper(name, LANDMARK).or_else(|| self.symbol(name))?;
        KNOWN.lock().insert((self, name), found);
        Some(found)
    }

    pub fn path(self) -> String {
        let info = self.symbol(LANDMARK).and_then(describe);
        // SAFETY: the name is the loader's, and lives as long as the library.
        info.map(|info| unsafe { CStr::from_ptr(info.dli_fname) }.to_string_lossy().into_owned())
            .unwrap_or_default()
    }
}
