//! Turns a panic into an error, so that it never reaches the host or its stderr.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::error::{Error, Result, error};

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

static QUIET_HOOK: Once = Once::new();

/// Inlined, since it is a fair part of a timer's start and stop.
#[inline(always)]
pub(crate) fn catch<T>(body: impl FnOnce() -> T) -> Result<T> {
    if !QUIET_HOOK.is_completed() {
        install_quiet_hook();
    }
    let outer = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(body));
    CATCHING.set(outer);
    outcome.map_err(describe)
}

#[cold]
fn install_quiet_hook() {
    // The hook cannot be replaced while a thread unwinds.
    if !std::thread::panicking() {
        QUIET_HOOK.call_once(|| {
            let earlier = panic::take_hook();
            // A Rust host shares the hook, and keeps its own behaviour for its own panics.
            panic::set_hook(Box::new(move |info| {
                if !CATCHING.get() {
                    earlier(info);
                }
            }));
        });
    }
}

#[cold]
fn describe(payload: Box<dyn Any + Send>) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied());
    error!(Internal, "a fault in Sluice, please report it: {}", text.unwrap_or("a panic"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn a_panic_becomes_an_error_with_its_text() {
        let failure = catch(|| panic!("slot {} is gone", 7)).unwrap_err();
        assert_eq!(failure.kind(), ErrorKind::Internal);
        assert!(failure.to_string().ends_with("slot 7 is gone"));
        assert_eq!(catch(|| 3), Ok(3));
    }
}
