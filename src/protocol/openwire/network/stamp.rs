//! The record of where a message has been in an ActiveMQ network. A message carries it through the mesh.

use ring::digest::{SHA256, digest};
use smol_str::{SmolStr, format_smolstr};

use crate::message::{Head, VISITED_BROKERS, Value};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Stamp {
    /// The [`mark`] of each broker that has the message, or gets it without the mesh.
    pub(super) marks: Vec<SmolStr>,
    /// How often a queue's message has entered a mesh.
    pub(super) entries: u32,
    /// The ids of the brokers that a topic's message has passed, in order. A queue's has only the last.
    pub(super) path: Vec<SmolStr>,
    /// The ids of the brokers that those pass it on to.
    pub(super) served: Vec<SmolStr>,
}

/// A hash that is the same in every version, and is never zero.
pub(super) fn hash(text: &str) -> u64 {
    u64::from_be_bytes(*digest(&SHA256, text.as_bytes()).as_ref().first_chunk().expect("a digest has 32 bytes")) | 1
}

/// Stands for a broker's name in a stamp, in a form that a selector can look for.
pub(super) fn mark(broker: &str) -> SmolStr {
    format_smolstr!("#{:016x}", hash(broker))
}

/// The selector for the messages that the broker has not had.
pub(super) fn new_to(broker: &str) -> String {
    format!("{VISITED_BROKERS} IS NULL OR {VISITED_BROKERS} NOT LIKE '%{}%'", mark(broker))
}

/// The selector for the messages that came from the broker.
pub(super) fn came_from(broker: &str) -> String {
    format!("{VISITED_BROKERS} LIKE '%{}%'", mark(broker))
}

impl Stamp {
    /// Empty for a message that was sent in the mesh.
    pub(super) fn of(head: &Head) -> Self {
        let Some(Value::String(text)) = head.property(VISITED_BROKERS) else { return Self::default() };
        let (marks, entries, path, served) = serde_json::from_str(text).unwrap_or_default();
        Self { marks, entries, path, served }
    }

    pub(super) fn put_on(&self, head: &mut Head) {
        let text = serde_json::json!([self.marks, self.entries, self.path, self.served]).to_string();
        head.set_property(VISITED_BROKERS, Value::String(text.into()));
    }
}
