//! What the user must be told, each with its place in a broker's file.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Weight {
    /// The mesh will not do what the setting did.
    LeftOut,
    /// It was carried over with a difference, or by a guess.
    Check,
    /// It tuned ActiveMQ, or asked for what a node always does.
    Needless,
}

const TITLES: [(Weight, &str); 3] = [
    (Weight::LeftOut, "Not carried over"),
    (Weight::Check, "Carried over, but to be checked"),
    (Weight::Needless, "Not carried over, and not needed"),
];

/// File, line and column.
type Place = (Rc<str>, u32, u32);

#[derive(Clone, Default)]
pub(super) struct Notes(Rc<RefCell<BTreeSet<(Weight, Place, String)>>>);

/// A place that notes can be made about.
#[derive(Clone)]
pub(super) struct Origin {
    place: Place,
    notes: Notes,
}

impl Notes {
    pub(super) fn at(&self, file: &Rc<str>, line: u32, column: u32) -> Origin {
        Origin { place: (file.clone(), line, column), notes: self.clone() }
    }

    /// Lists of lines, each under its title.
    pub(super) fn lists(&self) -> Vec<(&'static str, Vec<String>)> {
        let notes = self.0.borrow();
        let lines = |weight| {
            let notes = notes.iter().filter(move |(of, ..)| *of == weight);
            notes.map(|(_, (file, line, column), text)| format!("{file}:{line}:{column}: {text}"))
        };
        let lists = TITLES.into_iter().map(|(weight, title)| (title, lines(weight).collect::<Vec<_>>()));
        lists.filter(|(_, lines)| !lines.is_empty()).collect()
    }
}

impl Origin {
    /// A line of another file.
    pub(super) fn elsewhere(&self, file: &Rc<str>, line: u32) -> Self {
        self.notes.at(file, line, 1)
    }

    pub(super) fn note(&self, weight: Weight, text: impl fmt::Display) {
        self.notes.0.borrow_mut().insert((weight, self.place.clone(), text.to_string()));
    }

    pub(super) fn left_out(&self, text: impl fmt::Display) {
        self.note(Weight::LeftOut, text);
    }

    pub(super) fn check(&self, text: impl fmt::Display) {
        self.note(Weight::Check, text);
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, line, column) = &self.place;
        write!(formatter, "{file}:{line}:{column}")
    }
}
