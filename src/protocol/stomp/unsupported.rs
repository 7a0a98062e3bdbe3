//! What ActiveMQ offers and this broker does not. A client that asks for it gets an error, never silence.

use super::error::StompError;
use super::frame::Frame;

/// For SEND and SUBSCRIBE.
#[inline]
pub(super) fn check(frame: &Frame<'_>) -> Result<(), StompError> {
    if frame.header("transformation").is_some_and(|value| !value.trim().is_empty()) {
        Err(StompError::Unsupported("transformations"))
    } else if frame.header("destination").is_some_and(|value| memchr::memchr(b'?', value.as_bytes()).is_some()) {
        Err(StompError::Unsupported("destination options"))
    } else {
        Ok(())
    }
}
