//! A test's side of the control functions.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::LazyLock;

use crate::LAYER_NAME;
use crate::control::Sink;

struct Functions {
    open: unsafe extern "C" fn(&Sink) -> *mut c_void,
    close: unsafe extern "C" fn(*mut c_void),
    set: unsafe extern "C" fn(*mut c_void, *const c_char, &Sink),
    count: unsafe extern "C" fn(*mut c_void, *const c_char, &mut u64) -> bool,
    errors: unsafe extern "C" fn(*mut c_void, &Sink),
}

/// The library is opened by the manifest's name for it, to get the copy that the loader uses.
static FUNCTIONS: LazyLock<Option<Functions>> = LazyLock::new(|| {
    // SAFETY: the library is this crate, whose `control` module exports these with these types.
    unsafe {
        let library = libc::dlopen(c"libsluice_test_layer.so".as_ptr(), libc::RTLD_NOW);
        if library.is_null() {
            return None;
        }
        Some(Functions {
            open: function(library, c"sluice_test_layer_open")?,
            close: function(library, c"sluice_test_layer_close")?,
            set: function(library, c"sluice_test_layer_set")?,
            count: function(library, c"sluice_test_layer_count")?,
            errors: function(library, c"sluice_test_layer_errors")?,
        })
    }
});

unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: the caller passes an open library, and the function's pointer type as `F`.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

/// One test's settings, counts and errors. It covers the Vulkan instances that the thread which
/// made it creates while it lives, whichever threads use them later.
pub struct Session {
    functions: &'static Functions,
    handle: *mut c_void,
}

// SAFETY: all that the handle leads to is behind locks.
unsafe impl Send for Session {}
// SAFETY: as above.
unsafe impl Sync for Session {}

impl Session {
    /// Whether the layer's library loads and `VK_INSTANCE_LAYERS` switches it on.
    pub fn is_available() -> bool {
        let layers = std::env::var("VK_INSTANCE_LAYERS").unwrap_or_default();
        layers.split(':').any(|name| name == LAYER_NAME) && FUNCTIONS.is_some()
    }

    /// Applies `settings` on top of `SLUICE_TEST_LAYER`. Panics on a bad setting, or when the
    /// layer's library cannot be loaded.
    #[track_caller]
    pub fn new(settings: &str) -> Self {
        let functions =
            FUNCTIONS.as_ref().expect("libsluice_test_layer.so is not in LD_LIBRARY_PATH");
        let mut handle = std::ptr::null_mut();
        // SAFETY: the sink outlives the call.
        let complaints = collect(|sink| handle = unsafe { (functions.open)(sink) });
        assert!(!handle.is_null(), "bad test layer setting: {}", complaints.concat());
        let session = Self { functions, handle };
        session.set(settings);
        session
    }

    /// Changes settings, from any thread. Panics on a bad one, and then changes none.
    #[track_caller]
    pub fn set(&self, settings: &str) {
        let text = CString::new(settings).expect("settings hold no NUL");
        // SAFETY: the handle is open, and the text and the sink outlive the call.
        let complaints =
            collect(|sink| unsafe { (self.functions.set)(self.handle, text.as_ptr(), sink) });
        assert!(complaints.is_empty(), "bad test layer setting: {}", complaints.concat());
    }

    /// Panics on a name that is not a count.
    #[track_caller]
    pub fn count(&self, name: &str) -> u64 {
        let text = CString::new(name).expect("a name holds no NUL");
        let mut count = 0;
        // SAFETY: the handle is open, and the name outlives the call.
        let known = unsafe { (self.functions.count)(self.handle, text.as_ptr(), &mut count) };
        assert!(known, "the test layer has no count named {name:?}");
        count
    }

    /// Every error so far, oldest first.
    pub fn errors(&self) -> Vec<String> {
        // SAFETY: the handle is open, and the sink outlives the call.
        collect(|sink| unsafe { (self.functions.errors)(self.handle, sink) })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and this is its last use.
        unsafe { (self.functions.close)(self.handle) };
    }
}

fn collect(call: impl FnOnce(&Sink)) -> Vec<String> {
    unsafe extern "C" fn push(lines: *mut c_void, text: *const c_char) {
        // SAFETY: the context is the vector below, and the layer sends C strings.
        let (lines, text) = unsafe { (&mut *lines.cast::<Vec<String>>(), CStr::from_ptr(text)) };
        lines.push(text.to_string_lossy().into_owned());
    }
    let mut lines = Vec::<String>::new();
    call(&Sink { context: (&raw mut lines).cast(), write: push });
    lines
}
