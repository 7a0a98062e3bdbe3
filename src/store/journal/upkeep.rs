//! Decides what to do next to give space back, and does it in short steps.
//!
//! A segment can be deleted once it has no live record and the checkpoint does not need it. Compaction brings the first
//! about and a checkpoint the second. Both are done at once when much is to be gained, and otherwise by the clock.

use std::time::Duration;

use super::address::{JournalId, MAIN, SegmentId};
use super::archive::Archive;
use super::checkpoint::Coverage;
use super::compaction::{Compaction, Progress};
use super::draft::Draft;
use super::folder::{CHECKPOINT_DRAFT, segment_name};
use super::log::Log;
use super::paging;
use super::parts::Parts;
use super::reserve::{Need, Reserve};
use super::survey::{Survey, Surveyor, is_sparse};
use crate::store::StoreError;

/// Dead space in a head that is worth a new segment: usually, and when the disk is full.
const WORTH_A_ROLL_BYTES: u64 = 256 << 10;
const WORTH_A_ROLL_WHEN_LOW_BYTES: u64 = 1 << 10;

/// Dead segments that do not wait for the clock.
const URGENT_SEGMENTS: u64 = 2;

/// A checkpoint that does not wait for the clock frees at least this many times its size.
const URGENT_CHECKPOINT_GAIN: u64 = 4;

/// Nor does one wait once the replay is this long, in segments or in bytes, and this many times its own size.
const LONG_REPLAY_SEGMENTS: u64 = 8;
const LONG_REPLAY_BYTES: u64 = 24 << 20;
const LONG_REPLAY_RATIO: u64 = 16;

pub(super) struct Upkeep {
    /// The durable checkpoint's.
    coverage: Coverage,
    draft: Option<Draft>,
    compaction: Option<Compaction>,
    archive: Option<Archive>,
    surveyor: Surveyor,
    ticks: u64,
    checkpointed_at: u64,
    /// The index entries paged out since the checkpoint. A replay would have to hold them all in memory.
    evicted: usize,
    /// The count of rolls at the last survey, unless another survey is due anyway.
    surveyed: Option<u64>,
    /// The journals whose heads this sweep has yet to look at.
    heads_due: Vec<JournalId>,
    sweeping: bool,
    /// Refilling the reserves, or freeing space, has met a full disk, and waits for a tick or a deleted segment.
    refill_blocked: bool,
    freeing_blocked: bool,
}

fn in_ticks(interval: Duration) -> u64 {
    (interval.as_millis() as u64).div_ceil(1000).max(1)
}

/// Whether `result` met a full disk, which is no error to upkeep.
fn met_full_disk(result: Result<(), StoreError>) -> Result<bool, StoreError> {
    match result {
        Err(StoreError::Full(_)) => Ok(true),
        other => other.map(|()| false),
    }
}

impl Upkeep {
    pub(super) fn new(parts: &Parts, coverage: Coverage) -> Self {
        Self {
            coverage,
            draft: None,
            compaction: None,
            archive: parts.options.archive.as_ref().map(|path| Archive::new(parts.logs.main().folder(), path)),
            surveyor: Surveyor::default(),
            ticks: 0,
            checkpointed_at: 0,
            evicted: 0,
            surveyed: None,
            heads_due: Vec::new(),
            sweeping: false,
            refill_blocked: false,
            freeing_blocked: false,
        }
    }

    /// Says whether more may be due.
    pub(super) fn step(&mut self, parts: &mut Parts, tick: bool) -> Result<bool, StoreError> {
        parts.plan_reserves();
        if tick {
            self.tick(parts)?;
        }
        if let evicted @ 1.. = paging::evict(parts)? {
            (self.evicted, self.surveyed) = (self.evicted + evicted, None);
        }
        met_full_disk(parts.logs.zero_ahead())?;
        if !self.refill_blocked && parts.logs.reserves().any(|reserve| reserve.wants_refill()) {
            // One disk that is full must not keep another from being found to have room.
            self.refill_blocked = true;
            for reserve in parts.logs.reserves().filter(|reserve| reserve.wants_refill()) {
                self.refill_blocked &= met_full_disk(reserve.refill())?;
            }
            return Ok(true);
        }
        match self.free_space(parts) {
            Err(StoreError::Full(_)) => {
                (self.draft, self.compaction) = (None, None);
                parts.logs.main().folder().remove(CHECKPOINT_DRAFT)?;
                (self.freeing_blocked, self.refill_blocked) = (true, false);
                Ok(true)
            }
            other => other,
        }
    }

    /// Leaves nothing to replay. The checkpoint also says where each head ends, so that a cut one is noticed.
    pub(super) fn close(&mut self, parts: &mut Parts) -> Result<(), StoreError> {
        parts.logs.vouch()?;
        self.draft = None;
        while parts.logs.all().any(|log| !self.covers(log)) {
            self.write_checkpoint(parts)?;
        }
        Ok(())
    }

    fn covers(&self, log: &Log) -> bool {
        log.end() == self.coverage.replay_from(log.folder().journal())
    }

    fn tick(&mut self, parts: &mut Parts) -> Result<(), StoreError> {
        self.ticks += 1;
        (self.surveyed, self.refill_blocked, self.freeing_blocked) = (None, false, false);
        self.archive.iter_mut().for_each(|archive| archive.blocked = false);
        if self.ticks.is_multiple_of(in_ticks(parts.options.cleanup_interval)) || parts.logs.is_low() {
            parts.logs.note_sweep();
            // A checkpoint that is under way still names them.
            let emptied = spare_logs(parts).filter(|log| log.total_bytes() == 0 && self.draft.is_none());
            for journal in Vec::from_iter(emptied.map(|log| log.folder().journal())) {
                parts.logs.retire(journal);
                parts.reader.forget(journal);
            }
            self.heads_due = parts.logs.all().map(|log| log.folder().journal()).collect();
            self.sweeping = true;
            parts.logs.reserves().try_for_each(Reserve::trim)?;
        }
        met_full_disk(parts.logs.vouch()).map(drop)
    }

    fn free_space(&mut self, parts: &mut Parts) -> Result<bool, StoreError> {
        let mut changed = self.surveyed.take() != Some(parts.logs.rolls());
        while let Some(segment) = parts.state.index.live.pop_emptied() {
            changed |= parts.logs.sealed_size(segment).is_some();
        }
        let patience = in_ticks(parts.options.cleanup_interval) / 2;
        if changed {
            let survey = self.surveyor.survey(parts, &self.coverage, self.ticks, patience);
            if self.dispose(parts, survey.deletable)? || (!self.freeing_blocked && self.advance(parts, &survey)?) {
                return Ok(true);
            }
        }
        (self.surveyed, self.sweeping) = (Some(parts.logs.rolls()), false);
        Ok(false)
    }

    /// Takes a step toward being rid of a file that nothing needs, if there is one.
    fn dispose(&mut self, parts: &mut Parts, deletable: Option<SegmentId>) -> Result<bool, StoreError> {
        if parts.logs.retired.first().is_some_and(|retired| retired.forgotten) {
            return parts.logs.retired.remove(0).remove().map(|()| true);
        }
        let Some(segment) = deletable.filter(|_| self.archive.as_ref().is_none_or(|archive| !archive.blocked)) else {
            return Ok(false);
        };
        // What emptied the segment must not be lost while its deletion is kept.
        parts.logs.sync()?;
        parts.reader.close(segment);
        let folder = parts.reader.folder(segment.journal)?;
        if self.archive.as_mut().is_none_or(|archive| archive.take(folder, segment.number, parts.step_bytes())) {
            folder.remove(&segment_name(segment.number))?;
            // A journal that is about to be forgotten must not be found with data after a crash.
            if segment.journal != MAIN {
                folder.sync()?;
            }
            parts.logs.forget(segment);
            (self.refill_blocked, self.freeing_blocked) = (false, false);
        }
        Ok(true)
    }

    /// Takes the most pressing step toward a deletable segment or a short replay, if there is one.
    fn advance(&mut self, parts: &mut Parts, survey: &Survey) -> Result<bool, StoreError> {
        let (low, segment_size) = (parts.logs.is_low(), parts.options.segment_size);
        let cost = paging::checkpoint_bytes(parts);
        let long_replay = (LONG_REPLAY_SEGMENTS * segment_size).min(LONG_REPLAY_BYTES).max(LONG_REPLAY_RATIO * cost);
        let urgent = survey.dead_bytes >= (URGENT_SEGMENTS * segment_size).max(URGENT_CHECKPOINT_GAIN * cost)
            || survey.replay_bytes >= long_replay
            || (self.evicted > paging::cache_entries(parts) && survey.replay_bytes >= cost)
            || (low && survey.dead_bytes > 0);
        let ends_journals = || {
            parts.logs.retired.iter().any(|retired| !retired.forgotten)
                || spare_logs(parts).any(|log| !self.covers(log))
        };
        let timed = self.ticks - self.checkpointed_at >= in_ticks(parts.options.checkpoint_interval);
        let due =
            (timed && survey.replay_bytes >= cost) || (self.sweeping && (survey.dead_bytes >= cost || ends_journals()));
        // One may well die by itself, as the front of a draining queue does.
        let sparse = if low || survey.sparse_bytes > segment_size { survey.sparsest } else { survey.sparsest_overdue };
        let sparse = sparse.filter(|&(live, segment)| can_copy(parts, segment, live));

        if let Some(journal) = std::iter::from_fn(|| self.heads_due.pop()).find(|&it| head_is_worth_a_roll(parts, it)) {
            parts.logs.roll(journal, Need::Checkpoint)?;
            met_full_disk(parts.logs.vouch())?;
        } else if self.draft.is_some() || urgent {
            self.write_checkpoint(parts)?;
        } else if let Some(compaction) = self.compaction.take().or(sparse.map(|(_, it)| Compaction::new(it))) {
            self.compact(parts, compaction)?;
        } else if due {
            self.write_checkpoint(parts)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn compact(&mut self, parts: &mut Parts, mut compaction: Compaction) -> Result<(), StoreError> {
        let segment = compaction.segment;
        match compaction.step(parts)? {
            Progress::Done => {}
            Progress::Measured(live)
                if !is_sparse(live, parts.logs.sealed_size(segment).unwrap_or(0))
                    || !can_copy(parts, segment, live) =>
            {
                self.surveyor.correct(segment, live, parts.state.index.live.of(segment));
            }
            Progress::Measured(_) | Progress::UnderWay => self.compaction = Some(compaction),
        }
        Ok(())
    }

    fn write_checkpoint(&mut self, parts: &mut Parts) -> Result<(), StoreError> {
        let mut draft = match self.draft.take() {
            Some(draft) => draft,
            None => {
                paging::save_backlog(parts)?;
                self.evicted = 0;
                Draft::begin(parts)?
            }
        };
        while !draft.step(parts)? {
            // On a full disk it is written in one go, or batches would take the space given up for it.
            if !parts.logs.reserve(MAIN).is_low() {
                self.draft = Some(draft);
                return Ok(());
            }
        }
        (self.coverage, self.checkpointed_at) = (draft.finish(parts)?, self.ticks);
        parts.logs.retired.iter_mut().for_each(|retired| retired.forgotten = true);
        Ok(())
    }
}

/// On a full disk, a copy that cannot be finished would only use up the room for removals.
fn can_copy(parts: &Parts, segment: SegmentId, live: u64) -> bool {
    let reserve = parts.logs.reserve(segment.journal);
    !reserve.is_low() || live <= reserve.available(Need::Removals) / 2
}

fn head_is_worth_a_roll(parts: &Parts, journal: JournalId) -> bool {
    let head = parts.logs.log(journal).end();
    let (size, live) = (head.offset, parts.state.index.live.of(head.segment));
    let worth = if parts.logs.reserve(journal).is_low() { WORTH_A_ROLL_WHEN_LOW_BYTES } else { WORTH_A_ROLL_BYTES };
    let is_ending = || size > 0 && live == 0 && spare_logs(parts).any(|log| log.folder().journal() == journal);
    (is_sparse(live, size) && size - live >= worth.min(parts.options.segment_size / 2)) || is_ending()
}

/// The side journals that hold nothing, have had nothing for a whole interval, and have no name in the topology.
/// Each is rolled, emptied of segments as any journal is, and then retired.
fn spare_logs(parts: &Parts) -> impl Iterator<Item = &Log> {
    let is_named = |name: &str| parts.options.named_journals().any(|(named, _)| named == name);
    let quiet = parts.logs.sides().filter(|side| side.quiet_sweeps >= 2);
    quiet
        .filter(move |side| !parts.state.index.live.has_any_in(side.descriptor.id) && !is_named(&side.descriptor.name))
        .map(|side| &side.log)
}
