//! JMS message selectors: compiled once, then evaluated against the heads of messages.

mod error;
mod expression;
mod field;
mod index;
mod key;
mod lexer;
mod like;
mod operand;
mod parser;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub(crate) use self::error::SelectorError;
use self::expression::Expression;
use self::field::Fields;
pub(crate) use self::index::SelectorIndex;
pub(crate) use self::key::{Key, Shape};
pub(crate) use self::operand::Typing;
use crate::message::Head;

/// A compiled selector, cheap to clone. Two are equal if their text and typing are.
#[derive(Clone)]
pub(crate) struct Selector(Arc<Compiled>);

struct Compiled {
    text: Box<str>,
    typing: Typing,
    condition: Expression,
    /// Differs from `typing` if the text has a prefix that asks for conversion.
    effective_typing: Typing,
    keys: Box<[Key]>,
    shapes: Box<[Shape]>,
}

/// A message that has none of these keys does not match.
#[inline]
pub(crate) fn keys_of(selector: Option<&Selector>) -> &[Key] {
    selector.map_or(&[Key::ANY], |selector| &selector.0.keys)
}

impl Selector {
    /// A blank text selects every message, as in JMS.
    pub(crate) fn parse(text: &str, typing: Typing) -> Result<Self, SelectorError> {
        let (condition, prefixes) = parser::parse(text).map_err(|fault| fault.locate(text))?;
        let effective_typing = if prefixes.convert_strings { Typing::Lenient } else { typing };
        let (keys, shapes) = key::analyse(&condition);
        Ok(Self(Arc::new(Compiled { text: text.into(), typing, condition, effective_typing, keys, shapes })))
    }

    /// Whether the condition is true of the message: neither false nor unknown.
    pub(crate) fn matches(&self, head: &Head) -> bool {
        self.0.condition.truth(&Fields::new(head), self.0.effective_typing) == Some(true)
    }

    fn source(&self) -> (&str, Typing) {
        (&self.0.text, self.0.typing)
    }
}

/// The text as the client wrote it, control characters included.
impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0.text)
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Selector").field(&self.0.text).field(&self.0.typing).finish()
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.source() == other.source()
    }
}

impl Eq for Selector {}

impl PartialOrd for Selector {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Selector {
    fn cmp(&self, other: &Self) -> Ordering {
        self.source().cmp(&other.source())
    }
}

impl Hash for Selector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source().hash(state);
    }
}

impl Serialize for Selector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.source().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (text, typing) = <(String, Typing)>::deserialize(deserializer)?;
        Self::parse(&text, typing).map_err(de::Error::custom)
    }
}
