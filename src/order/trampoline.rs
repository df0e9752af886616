//! Starting one job can end it and start the next, on any device. This keeps the stack flat.

use std::cell::RefCell;
use std::collections::VecDeque;

type Action = Box<dyn FnOnce()>;

thread_local! {
    /// `Some` while this thread is running an action.
    static LATER: RefCell<Option<VecDeque<Action>>> = const { RefCell::new(None) };
}

/// Ends the turn, also when an action panics. The actions that are left are dropped.
struct Turn;

impl Drop for Turn {
    fn drop(&mut self) {
        drop(LATER.take());
    }
}

/// Runs `action` now, or after the one that this thread is in.
pub(super) fn without_recursion(action: impl FnOnce() + 'static) {
    match LATER.try_with(|later| later.borrow().is_some()) {
        Ok(true) => {
            LATER.with_borrow_mut(|later| later.get_or_insert_default().push_back(Box::new(action)))
        }
        Ok(false) => {
            LATER.set(Some(VecDeque::new()));
            let _turn = Turn;
            action();
            while let Some(next) = LATER.with_borrow_mut(|later| later.as_mut()?.pop_front()) {
                next();
            }
        }
        // The thread is exiting.
        Err(_) => action(),
    }
}
