//! Which queue family owns each byte of an exclusive buffer.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Needs the contents. A dispatch counts as this, whatever its shader does.
    Read,
    /// Replaces the contents.
    Write,
    /// A release when it runs on family `from`, an acquire on family `to`.
    Barrier { from: u32, to: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum State {
    Unused,
    Owned(u32),
    Released { from: u32, to: u32, bytes: Range<u64> },
}

/// Each state holds from its key up to the next key.
pub struct Owners(BTreeMap<u64, State>);

impl Owners {
    pub fn new() -> Self {
        Self(BTreeMap::from([(0, State::Unused)]))
    }

    /// Says whether the action completed a transfer. A wrong action takes effect too, so that one
    /// mistake is one error.
    pub fn apply(
        &mut self,
        family: u32,
        action: Action,
        bytes: &Range<u64>,
    ) -> Result<bool, String> {
        if bytes.is_empty() {
            return Ok(false);
        }
        let next = match action {
            Action::Barrier { from, to } if family == from => {
                State::Released { from, to, bytes: bytes.clone() }
            }
            _ => State::Owned(family),
        };
        let acquires = matches!(action, Action::Barrier { to, .. } if to == family);
        let before = self.replace(bytes, next);
        before
            .iter()
            .find_map(|state| objection(state, family, action, bytes))
            .map_or(Ok(acquires), Err)
    }

    /// Returns the states that the range had.
    fn replace(&mut self, bytes: &Range<u64>, state: State) -> Vec<State> {
        for edge in [bytes.start, bytes.end] {
            let (_, at_edge) = self.0.range(..=edge).next_back().expect("offset 0 has a state");
            self.0.insert(edge, at_edge.clone());
        }
        let before = self.0.extract_if(bytes.clone(), |_, _| true).map(|(_, old)| old).collect();
        self.0.insert(bytes.start, state);
        before
    }
}

fn objection(state: &State, family: u32, action: Action, bytes: &Range<u64>) -> Option<String> {
    match (action, state) {
        (Action::Barrier { from, to }, _) if family == to => {
            (*state != State::Released { from, to, bytes: bytes.clone() }).then(|| {
                format!("acquire from family {from} without a matching release (found {state:?})")
            })
        }
        (Action::Barrier { from, to }, _) if family != from => {
            Some(format!("a transfer from family {from} to {to} ran on neither"))
        }
        (Action::Barrier { .. }, State::Released { .. }) => {
            Some("release by a non-owner: the range is released already".into())
        }
        (Action::Barrier { .. }, &State::Owned(owner)) if owner != family => {
            Some(format!("release by a non-owner: family {owner} owns the range"))
        }
        (Action::Read, State::Released { from, to, .. }) => {
            Some(format!("use between release and acquire (family {from} to {to})"))
        }
        (Action::Read, &State::Owned(owner)) if owner != family => {
            Some(format!("read without an ownership transfer: family {owner} owns the range"))
        }
        _ => None,
    }
}
