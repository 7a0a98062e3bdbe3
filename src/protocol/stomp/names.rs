//! How STOMP spells destinations and acknowledgement modes.

use crate::broker::api::AckMode;
use crate::message::Kind;

pub(super) fn prefix(kind: Kind) -> &'static str {
    match kind {
        Kind::Queue => "/queue/",
        Kind::Topic => "/topic/",
    }
}

/// Splits `/queue/NAME` or `/topic/NAME`.
pub(super) fn split_prefixed(text: &str) -> Option<(Kind, &str)> {
    split_by(text.trim_ascii(), prefix)
}

/// As in ActiveMQ, `queue://NAME` and `topic://NAME` are understood too, and anything else names a queue.
pub(super) fn split(text: &str) -> (Kind, &str) {
    let text = text.trim_ascii();
    split_by(text, prefix).or_else(|| split_by(text, Kind::scheme)).unwrap_or((Kind::Queue, text))
}

fn split_by(text: &str, prefix: fn(Kind) -> &'static str) -> Option<(Kind, &str)> {
    [Kind::Queue, Kind::Topic].into_iter().find_map(|kind| Some((kind, text.strip_prefix(prefix(kind))?)))
}

pub(super) fn ack_mode(mode: AckMode) -> &'static str {
    match mode {
        AckMode::Auto => "auto",
        AckMode::Cumulative => "client",
        AckMode::Individual => "client-individual",
    }
}

pub(super) fn parse_ack_mode(text: &str) -> Option<AckMode> {
    [AckMode::Auto, AckMode::Cumulative, AckMode::Individual].into_iter().find(|&mode| ack_mode(mode) == text)
}
