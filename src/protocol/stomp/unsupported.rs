//! What ActiveMQ offers and this broker does not. A client that asks for it gets an error, never silence.

use super::error::StompError;
use super::frame::{Frame, Verb};

const FEATURES: &[(&str, &[Sign])] = {
    use Sign::{Command, Destination, Header, HeaderFamily, Place};
    use Verb::{Abort, Ack, Begin, Commit, Nack, Send, Subscribe, Unsubscribe};
    &[
        ("selectors", &[Header(Subscribe, "selector", ""), Header(Subscribe, "activemq.selector", "")]),
        (
            "durable subscriptions",
            &[
                Header(Subscribe, "activemq.subscriptionName", ""),
                // ActiveMQ took this misspelling too.
                Header(Subscribe, "activemq.subcriptionName", ""),
                Header(Unsubscribe, "activemq.subscriptionName", ""),
            ],
        ),
        ("transactions", &[Command(Begin), Command(Commit), Command(Abort), Header(Send, "transaction", "")]),
        ("transactions", &[Header(Ack, "transaction", ""), Header(Nack, "transaction", "")]),
        ("queue browsers", &[Header(Subscribe, "browser", "false"), Header(Subscribe, "activemq.browser", "false")]),
        ("exclusive consumers", &[Header(Subscribe, "activemq.exclusive", "false")]),
        ("retroactive consumers", &[Header(Subscribe, "activemq.retroactive", "false")]),
        ("no-local consumers", &[Header(Subscribe, "activemq.noLocal", "false")]),
        ("consumer priorities", &[Header(Subscribe, "activemq.priority", "0")]),
        ("pending message limits", &[Header(Subscribe, "activemq.maximumPendingMessageLimit", "0")]),
        ("scheduled messages", &[HeaderFamily(Send, "AMQ_SCHEDULED_")]),
        ("transformations", &[Header(Send, "transformation", ""), Header(Subscribe, "transformation", "")]),
        ("temporary destinations", &[Place(is_temporary)]),
        ("composite sends", &[Destination(Send, ',')]),
        ("destination options", &[Destination(Send, '?'), Destination(Subscribe, '?')]),
    ]
};

/// How a frame asks for a feature.
enum Sign {
    Command(Verb),
    /// A header, unless it has the value that turns the feature off.
    Header(Verb, &'static str, &'static str),
    /// Any header whose name starts so.
    HeaderFamily(Verb, &'static str),
    /// A character in the `destination` header.
    Destination(Verb, char),
    /// A name in the `destination` or `reply-to` header.
    Place(fn(&str) -> bool),
}

fn is_temporary(name: &str) -> bool {
    let name = name.trim_ascii_start();
    let name = name.strip_prefix("/remote-").or_else(|| name.strip_prefix('/')).unwrap_or(name);
    ["temp-queue/", "temp-topic/", "temp-queue:", "temp-topic:"].iter().any(|prefix| name.starts_with(prefix))
}

impl Sign {
    fn is_in(&self, frame: &Frame<'_>) -> bool {
        match *self {
            Self::Command(verb) => frame.verb == verb,
            Self::Header(verb, name, off) => {
                frame.verb == verb && frame.header(name).is_some_and(|value| !value.trim().eq_ignore_ascii_case(off))
            }
            Self::HeaderFamily(verb, prefix) => {
                frame.verb == verb && frame.headers.iter().any(|(name, _)| name.starts_with(prefix))
            }
            Self::Destination(verb, character) => {
                frame.verb == verb && frame.header("destination").is_some_and(|value| value.contains(character))
            }
            Self::Place(test) => {
                let places = ["destination", "reply-to"].into_iter().filter_map(|header| frame.header(header));
                places.flat_map(|value| value.split(',')).any(test)
            }
        }
    }
}

pub(super) fn check(frame: &Frame<'_>) -> Result<(), StompError> {
    match FEATURES.iter().find(|(_, signs)| signs.iter().any(|sign| sign.is_in(frame))) {
        Some((feature, _)) => Err(StompError::Unsupported(feature)),
        None => Ok(()),
    }
}
