//! Rebuilds the state from the files. Nothing is changed until all of them have been judged.

use std::collections::BTreeMap;

use super::batch::Address;
use super::checkpoint::{self, Span};
use super::folder::{CHECKPOINT, CHECKPOINT_DRAFT, FIRST_SEGMENT, Folder, RESERVE, segment_name, segment_number};
use super::index::FIRST_PLACE;
use super::log::Log;
use super::replay::{Replayed, replay};
use super::state::State;
use crate::store::StoreError;

const START: Address = Address { segment: FIRST_SEGMENT, offset: 0 };

pub(super) struct Recovery {
    pub(super) state: State,
    pub(super) log: Log,
    pub(super) replay_from: Address,
    pub(super) has_reserve: bool,
}

/// The size of each segment.
type Segments = BTreeMap<u32, u64>;

/// How a segment's sound batches end.
#[derive(Clone, Copy)]
enum Ending {
    Sealed,
    /// Nothing beyond them is known to have been durable.
    Open,
    /// A later batch or the checkpoint vouches for more.
    Short,
}

/// What follows a segment.
#[derive(Clone, Copy)]
enum Successor {
    Nothing,
    /// One empty segment, which a roll makes before it seals.
    Empty,
    Written,
    /// Not the next segment, but later ones.
    Gap,
}

enum Verdict {
    GoOn,
    /// This is the head. Anything beyond its sound batches is a torn tail.
    Head,
    Damaged,
    NextIsMissing,
}

fn verdict(ending: Ending, successor: Successor) -> Verdict {
    use {Ending::*, Successor::*};
    match (ending, successor) {
        (Sealed, Empty | Written) => Verdict::GoOn,
        (Sealed, Nothing | Gap) => Verdict::NextIsMissing,
        (Open, Nothing | Empty) => Verdict::Head,
        // Nothing is written to a segment until the seal of the one before is durable.
        (Open, Written | Gap) => Verdict::Damaged,
        (Short, _) => Verdict::Damaged,
    }
}

fn successor(segments: &Segments, number: u32) -> Successor {
    let mut later = segments.range(number..).skip(1);
    match (later.next(), later.next()) {
        (None, _) => Successor::Nothing,
        (Some((&next, _)), _) if next - 1 != number => Successor::Gap,
        (Some((_, 0)), None) => Successor::Empty,
        _ => Successor::Written,
    }
}

fn missing(folder: &Folder, segment: u32) -> StoreError {
    folder.fatal(&segment_name(segment), "is missing")
}

pub(super) fn recover(folder: &Folder, segment_size: u64) -> Result<Recovery, StoreError> {
    let names = folder.list()?;
    let has = |name: &str| names.iter().any(|listed| listed == name);
    let mut segments = Segments::new();
    for number in names.iter().filter_map(|name| segment_number(name)) {
        segments.insert(number, folder.open(&segment_name(number))?.size()?);
    }
    if segments.is_empty() && !has(CHECKPOINT) && !has(RESERVE) {
        let head = folder.create(&segment_name(FIRST_SEGMENT))?;
        folder.sync()?;
        let log = Log::new(folder.clone(), segment_size, segments, head, START);
        return Ok(Recovery { state: State::default(), log, replay_from: START, has_reserve: false });
    }

    let (mut state, span) = starting_point(folder, has(CHECKPOINT), &segments)?;
    let (last_sealed, mut head) = replay_to_head(folder, span, &segments, &mut state)?;
    check_live_records(folder, &state, &segments)?;

    let end = head.end;
    if head.has_remains()? {
        tracing::warn!("cut an unfinished write off {} at offset {}", segment_name(end.segment), end.offset);
    }
    if let Some(sealed) = last_sealed {
        sealed.settle()?;
    }
    let head = head.settle()?;
    if let Some((&unused, _)) = segments.split_off(&end.segment).range(end.segment..).nth(1) {
        folder.remove(&segment_name(unused))?;
    }
    if has(CHECKPOINT_DRAFT) {
        folder.remove(CHECKPOINT_DRAFT)?;
    }
    folder.sync()?;
    let log = Log::new(folder.clone(), segment_size, segments, head, end);
    Ok(Recovery { state, log, replay_from: span.replay_from, has_reserve: has(RESERVE) })
}

/// The checkpoint, or else the empty state, if the whole journal is still there.
fn starting_point(folder: &Folder, has_checkpoint: bool, segments: &Segments) -> Result<(State, Span), StoreError> {
    let whole = segments.last_key_value().is_some_and(|(&last, _)| last as usize == segments.len());
    match has_checkpoint.then(|| checkpoint::load(folder)).transpose()? {
        Some(Ok(loaded)) => return Ok(loaded),
        Some(Err(offset)) if whole => {
            tracing::warn!("the checkpoint is damaged at offset {offset}: replaying the whole journal instead");
        }
        Some(Err(offset)) => {
            let problem = format!("is damaged at offset {offset}, and the segments that it replaced are gone");
            return Err(folder.fatal(CHECKPOINT, problem));
        }
        None if !segments.contains_key(&FIRST_SEGMENT) => {
            let problem = format!("is missing, or else the file {CHECKPOINT:?} beside it is");
            return Err(folder.fatal(&segment_name(FIRST_SEGMENT), problem));
        }
        None => {}
    }
    Ok((State::default(), Span { replay_from: START, synced: START }))
}

/// Returns the segment before the head, if its seal may not be durable yet, and the head.
fn replay_to_head(
    folder: &Folder,
    span: Span,
    segments: &Segments,
    state: &mut State,
) -> Result<(Option<Replayed>, Replayed), StoreError> {
    let (mut from, mut last_sealed) = (span.replay_from, None);
    if !segments.contains_key(&from.segment) {
        return Err(missing(folder, from.segment));
    }
    loop {
        let mut segment = replay(folder, from, state)?;
        let ending = if segment.sealed {
            Ending::Sealed
        } else if segment.end < span.synced || segment.later_batch_vouches()? {
            Ending::Short
        } else {
            Ending::Open
        };
        let successor = successor(segments, from.segment);
        let next = from.segment.saturating_add(1);
        match verdict(ending, successor) {
            Verdict::GoOn => {
                last_sealed = matches!(successor, Successor::Empty).then_some(segment);
                from = Address { segment: next, offset: 0 };
            }
            Verdict::Head => return Ok((last_sealed, segment)),
            Verdict::NextIsMissing => return Err(missing(folder, next)),
            Verdict::Damaged => {
                let cause = if segment.fault_offset < segment.size() {
                    "what was synced there is cut short or fails its checksum"
                } else {
                    "the file is truncated"
                };
                return Err(segment.file().damaged(segment.fault_offset, cause));
            }
        }
    }
}

/// The segments before the checkpoint are not read at start, but they must be there, and be long enough.
fn check_live_records(folder: &Folder, state: &State, segments: &Segments) -> Result<(), StoreError> {
    for (_, entry) in state.index().entries_from(FIRST_PLACE) {
        let segment = entry.extent.address.segment;
        let size = *segments.get(&segment).ok_or_else(|| missing(folder, segment))?;
        if size < entry.extent.end() {
            return Err(folder.open(&segment_name(segment))?.damaged(size, "the file is truncated"));
        }
    }
    Ok(())
}
