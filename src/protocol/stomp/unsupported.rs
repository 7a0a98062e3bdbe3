//! What ActiveMQ offers and this broker does not. A client that asks for it gets an error, never silence.

use super::error::StompError;
use super::frame::{Frame, Verb};

/// The features that a frame may ask for.
fn features(verb: Verb) -> &'static [(&'static str, Sign)] {
    use Sign::{Character, Header};
    match verb {
        Verb::Send | Verb::Subscribe => {
            &[("transformations", Header("transformation", "")), ("destination options", Character(b'?'))]
        }
        _ => &[],
    }
}

/// How a frame asks for a feature.
enum Sign {
    /// A header, unless it has the value that turns the feature off.
    Header(&'static str, &'static str),
    /// A character in the `destination` header.
    Character(u8),
}

impl Sign {
    fn is_in(&self, frame: &Frame<'_>) -> bool {
        match *self {
            Self::Header(name, off) => frame.header(name).is_some_and(|value| !value.trim().eq_ignore_ascii_case(off)),
            Self::Character(byte) => frame.header("destination").is_some_and(|value| value.as_bytes().contains(&byte)),
        }
    }
}

pub(super) fn check(frame: &Frame<'_>) -> Result<(), StompError> {
    match features(frame.verb).iter().find(|(_, sign)| sign.is_in(frame)) {
        Some((feature, _)) => Err(StompError::Unsupported(feature)),
        None => Ok(()),
    }
}
