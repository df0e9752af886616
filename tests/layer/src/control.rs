//! The C functions behind `Session`. A test links its own copy of this crate, so only these
//! reach the copy that the Vulkan loader runs.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::{Arc, Weak};

use crate::scope::Scope;
use crate::settings::Settings;

/// Carries text out to the caller, who copies it.
#[repr(C)]
pub struct Sink {
    pub context: *mut c_void,
    pub write: unsafe extern "C" fn(context: *mut c_void, text: *const c_char),
}

impl Sink {
    fn send(&self, text: &str) {
        let text = CString::new(text).unwrap_or_default();
        // SAFETY: whoever made the sink paired the function with its context.
        unsafe { (self.write)(self.context, text.as_ptr()) };
    }
}

/// An open session, opaque to the caller.
pub struct Handle(Arc<Scope>);

thread_local! {
    static SESSIONS: RefCell<Vec<Weak<Scope>>> = const { RefCell::new(Vec::new()) };
}

/// The scope of this thread's newest open session, or else one from the environment alone.
pub fn scope_for_new_instance() -> Result<Arc<Scope>, String> {
    let is_open = |scope: &Arc<Scope>| scope.errors.lock().is_some();
    let newest = SESSIONS.with_borrow(|all| all.iter().filter_map(Weak::upgrade).rfind(is_open));
    newest.map_or_else(|| Settings::from_environment().map(Scope::new), Ok)
}

#[unsafe(no_mangle)]
extern "C" fn sluice_test_layer_open(complaints: &Sink) -> Option<Box<Handle>> {
    let settings = Settings::from_environment().map_err(|cause| complaints.send(&cause)).ok()?;
    let scope = Scope::new(settings);
    *scope.errors.lock() = Some(Vec::new());
    SESSIONS.with_borrow_mut(|all| {
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(&scope));
    });
    Some(Box::new(Handle(scope)))
}

#[unsafe(no_mangle)]
extern "C" fn sluice_test_layer_close(session: Box<Handle>) {
    session.0.errors.lock().take();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sluice_test_layer_set(
    session: &Handle,
    text: *const c_char,
    complaints: &Sink,
) {
    // SAFETY: the caller passes a C string.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    if let Err(cause) = session.0.change(&text) {
        complaints.send(&cause);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sluice_test_layer_count(
    session: &Handle,
    name: *const c_char,
    count: &mut u64,
) -> bool {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    session.0.counts.lock().named(&name).map(|value| *count = value).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn sluice_test_layer_errors(session: &Handle, errors: &Sink) {
    session.0.errors.lock().iter().flatten().for_each(|error| errors.send(error));
}
