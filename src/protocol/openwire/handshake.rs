//! Negotiates the wire format. The client takes the lower of each pair of offers, so we answer with the final values.

use std::time::Duration;

use super::codec::commands::WireFormatInfo;
use super::codec::{Decoder, Encoder, Format, Malformed, values};
use crate::message::Value;
use crate::protocol::adapter::HeartBeats;

pub(super) const PROVIDER: &str = "FerryMQ";
pub(super) const MAGIC: u64 = u64::from_be_bytes(*b"ActiveMQ");
pub(super) const OLDEST_VERSION: i32 = 9;
pub(super) const NEWEST_VERSION: i32 = 12;

/// Before this version, a message cannot show one id and be stored under another.
pub(super) const OLDEST_BRIDGE_VERSION: i32 = 10;

/// ActiveMQ's default.
const CACHE_SLOTS: i64 = 1024;

const MAX_INACTIVITY_MILLIS: i64 = 3_600_000;

/// The size that a client assumes if the cache size is 0.
const UNSTATED_CACHE_SLOTS: u16 = i16::MAX as u16 / 2;

/// However short a time the client asks for, keep-alives are no more frequent than this.
const MIN_BEAT: Duration = Duration::from_millis(20);

pub(super) struct Agreement {
    pub(super) answer: WireFormatInfo,
    pub(super) format: Format,
    pub(super) heart_beats: HeartBeats,
}

/// The state of a connection after its handshake.
pub(super) struct Framing {
    pub(super) decoder: Decoder,
    pub(super) encoder: Encoder,
    pub(super) heart_beats: HeartBeats,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Disagreement {
    #[error("OpenWire version {0} is not supported: {OLDEST_VERSION} to {NEWEST_VERSION} are")]
    Version(i32),
    #[error("in the options of the handshake, {0}")]
    Options(#[from] Malformed),
}

pub(super) fn agree(offer: &WireFormatInfo, max_frame_bytes: usize) -> Result<Agreement, Disagreement> {
    if offer.version < OLDEST_VERSION {
        return Err(Disagreement::Version(offer.version));
    }
    let options = offer.options.as_deref().map(values::read_map).transpose()?.unwrap_or_default();
    let option = |wanted: &str| options.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
    let flag = |name| option(name) == Some(&Value::Bool(true));
    let number = |name, most: i64| match option(name) {
        Some(&Value::Int(number)) => i64::from(number).clamp(0, most),
        Some(&Value::Long(number)) => number.clamp(0, most),
        _ => 0,
    };

    let (version, tight) = (offer.version.min(NEWEST_VERSION), flag("TightEncodingEnabled"));
    let slots = number("CacheSize", CACHE_SLOTS) as u16;
    let cache = match slots {
        _ if !flag("CacheEnabled") => 0,
        0 => UNSTATED_CACHE_SLOTS,
        slots => slots,
    };
    let inactivity = number("MaxInactivityDuration", MAX_INACTIVITY_MILLIS);
    let options = [
        ("TightEncodingEnabled", Value::Bool(tight)),
        ("CacheEnabled", Value::Bool(cache > 0)),
        ("CacheSize", Value::Int(slots.into())),
        ("StackTraceEnabled", Value::Bool(false)),
        ("SizePrefixDisabled", Value::Bool(false)),
        ("TcpNoDelayEnabled", Value::Bool(true)),
        ("MaxFrameSize", Value::Long(max_frame_bytes as i64)),
        ("MaxInactivityDuration", Value::Long(inactivity)),
        // ActiveMQ's spelling. The client sends no keep-alive before this, so it must not be long.
        ("MaxInactivityDurationInitalDelay", Value::Long(inactivity / 3)),
        ("ProviderName", Value::String(PROVIDER.into())),
        ("ProviderVersion", Value::String(env!("CARGO_PKG_VERSION").into())),
    ];
    let inactivity = (inactivity > 0).then(|| Duration::from_millis(inactivity as u64));
    Ok(Agreement {
        answer: WireFormatInfo { magic: MAGIC, version, options: Some(values::write_map(&options)) },
        format: Format { version, tight, cache },
        // The connection sends a beat every half of `ours`, and disconnects after twice `theirs`. A client's
        // keep-alives can be two thirds of the duration apart, so we allow one and a half durations. ActiveMQ allows
        // between one and two.
        heart_beats: HeartBeats {
            ours: inactivity.map(|time| (time / 3).max(MIN_BEAT) * 2),
            theirs: inactivity.map(|time| time * 3 / 4),
        },
    })
}
