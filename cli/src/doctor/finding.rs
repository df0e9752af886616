//! One line of the doctor's output.

use std::fmt::{self, Display};

use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    /// Nothing is broken, but Sluice helps less than it can.
    Note,
    Problem,
}

/// The plug-in writes these too, as JSON.
#[derive(PartialEq, Deserialize)]
pub struct Finding {
    pub subject: String,
    pub state: State,
    pub text: String,
    pub cure: Option<String>,
}

impl Finding {
    pub fn ok(subject: &str, text: impl Display) -> Self {
        Self { subject: subject.to_owned(), state: State::Ok, text: text.to_string(), cure: None }
    }

    pub fn note(subject: &str, text: impl Display, cure: &str) -> Self {
        Self { state: State::Note, cure: Some(cure.to_owned()), ..Self::ok(subject, text) }
    }

    pub fn problem(subject: &str, text: impl Display, cure: &str) -> Self {
        Self { state: State::Problem, ..Self::note(subject, text, cure) }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match self.state {
            State::Ok => "ok",
            State::Note => "note",
            State::Problem => "PROBLEM",
        };
        let indented = |text: &str| text.replace('\n', &format!("\n{:19}", ""));
        write!(f, "{state:<8} {:<9} {}", self.subject, indented(&self.text))?;
        self.cure.iter().try_for_each(|cure| write!(f, "\n{:19}Cure: {cure}", ""))
    }
}
