//! What ActiveMQ offers and this broker does not. A client that asks for it gets an error, never silence.

use super::error::StompError;
use super::frame::{Frame, Verb};

/// The features that a frame may ask for.
fn features(verb: Verb) -> &'static [(&'static str, Sign)] {
    use Sign::{Always, Character, Header, HeaderFamily, Temporary};
    match verb {
        Verb::Send => &[
            ("transactions", Header("transaction", "")),
            ("scheduled messages", HeaderFamily("AMQ_SCHEDULED_")),
            ("transformations", Header("transformation", "")),
            ("composite sends", Character(b',')),
            ("destination options", Character(b'?')),
            ("temporary destinations", Temporary("destination")),
            ("temporary destinations", Temporary("reply-to")),
        ],
        Verb::Subscribe => &[
            ("selectors", Header("selector", "")),
            ("selectors", Header("activemq.selector", "")),
            ("durable subscriptions", Header("activemq.subscriptionName", "")),
            // ActiveMQ took this misspelling too.
            ("durable subscriptions", Header("activemq.subcriptionName", "")),
            ("queue browsers", Header("browser", "false")),
            ("queue browsers", Header("activemq.browser", "false")),
            ("exclusive consumers", Header("activemq.exclusive", "false")),
            ("retroactive consumers", Header("activemq.retroactive", "false")),
            ("no-local consumers", Header("activemq.noLocal", "false")),
            ("consumer priorities", Header("activemq.priority", "0")),
            ("pending message limits", Header("activemq.maximumPendingMessageLimit", "0")),
            ("transformations", Header("transformation", "")),
            ("destination options", Character(b'?')),
            ("temporary destinations", Temporary("destination")),
        ],
        Verb::Unsubscribe => &[("durable subscriptions", Header("activemq.subscriptionName", ""))],
        Verb::Ack | Verb::Nack => &[("transactions", Header("transaction", ""))],
        Verb::Begin | Verb::Commit | Verb::Abort => &[("transactions", Always)],
        _ => &[],
    }
}

/// How a frame asks for a feature.
enum Sign {
    Always,
    /// A header, unless it has the value that turns the feature off.
    Header(&'static str, &'static str),
    /// Any header whose name starts so.
    HeaderFamily(&'static str),
    /// A character in the `destination` header.
    Character(u8),
    /// A temporary destination in this header.
    Temporary(&'static str),
}

impl Sign {
    fn is_in(&self, frame: &Frame<'_>) -> bool {
        match *self {
            Self::Always => true,
            Self::Header(name, off) => frame.header(name).is_some_and(|value| !value.trim().eq_ignore_ascii_case(off)),
            Self::HeaderFamily(prefix) => frame.headers.iter().any(|(name, _)| name.starts_with(prefix)),
            Self::Character(byte) => frame.header("destination").is_some_and(|value| value.as_bytes().contains(&byte)),
            Self::Temporary(name) => frame.header(name).is_some_and(|value| value.split(',').any(is_temporary)),
        }
    }
}

fn is_temporary(name: &str) -> bool {
    let name = name.trim_ascii_start();
    let name = name.strip_prefix("/remote-").or_else(|| name.strip_prefix('/')).unwrap_or(name);
    ["temp-queue/", "temp-topic/", "temp-queue:", "temp-topic:"].iter().any(|prefix| name.starts_with(prefix))
}

pub(super) fn check(frame: &Frame<'_>) -> Result<(), StompError> {
    match features(frame.verb).iter().find(|(_, sign)| sign.is_in(frame)) {
        Some((feature, _)) => Err(StompError::Unsupported(feature)),
        None => Ok(()),
    }
}
