//! Converts destinations and producer ids to and from their OpenWire forms.

use smol_str::{SmolStr, format_smolstr};

use super::codec::commands::{self as wire, ProducerId};
use super::exception::{Class, Failure};
use crate::message::{Destination, Kind, NameError, Pattern};
use crate::protocol::adapter::MAX_PARTS;

/// Limits how much of a name an error quotes.
const QUOTED_CHARACTERS: usize = 100;

/// A producer's or consumer's session, and its number there.
pub(super) type Key = (i64, i64);

/// Splits `queue://NAME` and the like.
pub(super) fn split_scheme(text: &str) -> Option<(Kind, &str)> {
    let kinds = [Kind::Queue, Kind::Topic, Kind::TempQueue, Kind::TempTopic];
    kinds.into_iter().find_map(|kind| Some((kind, text.strip_prefix(kind.scheme())?)))
}

fn make<T>(kind: Kind, name: &str, new: fn(Kind, &str) -> Result<T, NameError>) -> Result<T, Failure> {
    new(kind, name).map_err(|cause| {
        let quoted: String = name.chars().take(QUOTED_CHARACTERS).collect();
        Class::InvalidDestination.because(format_args!("{quoted:?}: {cause}"))
    })
}

pub(super) fn single(destination: &wire::Destination) -> Result<Destination, Failure> {
    make(destination.kind, destination.name.as_deref().unwrap_or_default(), Destination::new)
}

/// The first part of a destination, and the others if it is a composite.
pub(super) fn parts<T: PartialEq>(
    destination: &wire::Destination,
    new: fn(Kind, &str) -> Result<T, NameError>,
) -> Result<(T, Vec<T>), Failure> {
    let name = destination.name.as_deref().unwrap_or_default();
    if !name.contains(',') {
        return Ok((make(destination.kind, name, new)?, Vec::new()));
    }
    let mut parts = name.split(',').map(str::trim_ascii).filter(|part| !part.is_empty()).map(|part| {
        let (kind, name) = split_scheme(part).unwrap_or((destination.kind, part));
        make(kind, name, new)
    });
    let first = parts.next().unwrap_or_else(|| make(destination.kind, "", new))?;
    let mut others = Vec::new();
    for part in parts.by_ref().take(MAX_PARTS - 1) {
        others.extend(Some(part?).filter(|part| *part != first && !others.contains(part)));
    }
    match parts.next() {
        Some(_) => Err(Failure::limit("parts in a composite destination", MAX_PARTS)),
        None => Ok((first, others)),
    }
}

pub(super) fn to_wire(destination: &Destination) -> wire::Destination {
    wire::Destination { kind: destination.kind(), name: Some(destination.shared_name()) }
}

pub(super) fn pattern_to_wire(pattern: &Pattern) -> wire::Destination {
    wire::Destination { kind: pattern.kind(), name: Some(pattern.name().into()) }
}

pub(super) fn shown(wire_name: &wire::Destination) -> String {
    format!("{}{}", wire_name.kind.scheme(), wire_name.name.as_deref().unwrap_or_default())
}

pub(super) fn is_wire_form(wire_name: &wire::Destination, destination: &Destination) -> bool {
    wire_name.kind == destination.kind() && wire_name.name.as_deref() == Some(destination.name())
}

pub(super) fn producer_name(id: &ProducerId) -> SmolStr {
    id_text(id.connection.as_deref().unwrap_or_default(), id.session, id.value)
}

/// The id of a producer or consumer, as the client prints it.
pub(super) fn id_text(connection: &str, session: i64, value: i64) -> SmolStr {
    format_smolstr!("{connection}:{session}:{value}")
}

/// The id that has this [`producer_name`], if there is one.
pub(super) fn producer_id(name: &str) -> Option<ProducerId> {
    let mut parts = name.rsplitn(3, ':');
    let mut number = || parts.next().filter(|digits| is_canonical(digits))?.parse().ok();
    let (value, session) = (number()?, number()?);
    Some(ProducerId { connection: Some(parts.next()?.into()), value, session })
}

fn is_canonical(number: &str) -> bool {
    number == "0" || number.strip_prefix('-').unwrap_or(number).starts_with(|first| ('1'..='9').contains(&first))
}
