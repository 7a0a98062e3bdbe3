//! Why a selector is refused, and the limits on one.
//!
//! Stored selectors are compiled again when they are read, so a limit may rise but never fall.

/// Room for an `IN` list of 800 UUIDs. It bounds the work for each message, and what demand carries over a link.
pub(super) const MAX_BYTES: usize = 32 << 10;

/// Parentheses, `NOT` and signs within one another. Nothing else recurses, so this bounds the stack.
pub(super) const MAX_NESTING: usize = 64;

/// The characters between two `%` of a pattern, if one is `_`. The search keeps a bit for each.
pub(super) const MAX_MASKED_CHARACTERS: usize = u128::BITS as usize;

/// How much of the selector an error repeats.
const EXCERPT_CHARACTERS: usize = 32;

/// One line, free of control characters.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid selector at character {position}: {cause}")]
pub(crate) struct SelectorError {
    /// Counted from 1.
    position: usize,
    cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Cause {
    #[error("a selector is at most {MAX_BYTES} bytes")]
    TooLong,
    #[error("parentheses, NOT and signs nest at most {MAX_NESTING} deep")]
    TooDeep,
    #[error("expected {expected}, found {found}")]
    Unexpected { expected: &'static str, found: Box<str> },
    #[error("unexpected character {0:?}")]
    Character(char),
    #[error("write `<>` for \"not equal\"")]
    BangEqual,
    #[error("this {0} is never closed")]
    Unclosed(&'static str),
    #[error("malformed number")]
    MalformedNumber,
    #[error("the number is out of range")]
    OutOfRange,
    #[error("nothing equals NULL; write IS NULL or IS NOT NULL")]
    ComparedWithNull,
    #[error("ESCAPE takes exactly one character")]
    Escape,
    #[error(
        "a part of a pattern that lies between two `%` and holds `_` is at most {MAX_MASKED_CHARACTERS} characters"
    )]
    MaskTooLong,
    #[error("XPATH and XQUERY are not supported: a selector cannot read the body")]
    BodyQuery,
    #[error("function calls are not supported")]
    Function,
    #[error("JMSRedelivered and JMSXDeliveryCount describe a delivery, not a message, and cannot be selected on")]
    DeliveryState,
}

/// A cause at a byte offset.
#[derive(Debug)]
pub(super) struct Fault {
    offset: usize,
    cause: Cause,
}

impl Cause {
    pub(super) fn at(self, offset: usize) -> Fault {
        Fault { offset, cause: self }
    }
}

impl Fault {
    pub(super) fn locate(self, text: &str) -> SelectorError {
        let before = text[..text.floor_char_boundary(self.offset)].chars().count();
        SelectorError { position: before + 1, cause: self.cause }
    }
}

/// Quotes the start of a client's text for an error.
pub(super) fn excerpt(text: &str) -> Box<str> {
    let mut quoted = String::from("`");
    let mut characters = text.chars();
    for character in characters.by_ref().take(EXCERPT_CHARACTERS) {
        match character {
            '\'' | '"' => quoted.push(character),
            _ => quoted.extend(character.escape_debug()),
        }
    }
    quoted.push_str(if characters.next().is_some() { "...`" } else { "`" });
    quoted.into()
}
