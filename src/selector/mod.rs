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
pub(crate) use self::lexer::CONVERT_STRINGS;
use self::lexer::Lexer;
pub(crate) use self::operand::Typing;
use crate::message::Head;

const CONJUNCTION: &str = " AND ";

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

    /// Adds a condition, which [`Self::without`] can take off again.
    pub(crate) fn and(selector: Option<&Self>, condition: &str) -> Result<Self, SelectorError> {
        let (text, typing) = selector.map_or(("", Typing::Strict), Self::source);
        let (prefixes, own) = text.split_at(Lexer::new(text).prefix_length());
        match own.trim() {
            "" => Self::parse(&format!("({condition})"), typing),
            _ => Self::parse(&format!("{prefixes}({own}){CONJUNCTION}({condition})"), typing),
        }
    }

    /// The text as it was before [`Self::and`] added a condition that starts with `start`. `None` if it has no such.
    pub(crate) fn without(&self, start: &str) -> Option<&str> {
        let text = &self.0.text[Lexer::new(&self.0.text).prefix_length()..];
        let (own, added) = text.rsplit_once(CONJUNCTION).unwrap_or(("()", text));
        added.strip_prefix('(')?.starts_with(start).then_some(())?;
        own.strip_prefix('(')?.strip_suffix(')')
    }

    /// The text for ActiveMQ, which compares strings with numbers only if a prefix asks for it.
    pub(crate) fn for_activemq(&self) -> String {
        let lacks_prefix = self.0.typing == Typing::Lenient && !Lexer::new(&self.0.text).prefixes.convert_strings;
        format!("{}{}", if lacks_prefix { CONVERT_STRINGS } else { "" }, self.0.text)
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
