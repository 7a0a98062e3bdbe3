//! Decides what to do next to give space back, and does it in short steps.
//!
//! A segment can be deleted once it has no live record and lies before the checkpoint. Compaction brings the first
//! about and a checkpoint the second. Both are done at once when much is to be gained, and otherwise by the clock.

use std::collections::BTreeMap;

use super::batch::Address;
use super::checkpoint::{self, Draft};
use super::compaction::Compaction;
use super::folder::{CHECKPOINT, CHECKPOINT_DRAFT};
use super::parts::Parts;
use super::reserve::Need;
use crate::store::StoreError;

/// What one step writes, if segments are not smaller.
const MAX_STEP_BYTES: u64 = 1 << 20;

/// How often small gains are collected. The first sweep seals a dead head, and the second frees what is left of it.
const SWEEP_TICKS: u64 = 10;

/// How long a mostly dead segment is given to die by itself, as the front of a draining queue does.
const PATIENCE_TICKS: u64 = 5;

const _: () = assert!(PATIENCE_TICKS < SWEEP_TICKS && 2 * SWEEP_TICKS < 30);

/// Dead space in the head that is worth a new segment: usually, and when the disk is full.
const WORTH_A_ROLL_BYTES: u64 = 256 << 10;
const WORTH_A_ROLL_WHEN_LOW_BYTES: u64 = 1 << 10;

/// Dead space, in segments, that does not wait for the clock.
const URGENT_SEGMENTS: u64 = 2;

/// A checkpoint that does not wait for the clock frees at least this many times its size.
const URGENT_CHECKPOINT_GAIN: u64 = 4;

/// A checkpoint that only shortens the next start is written once the replay is this many segments long, and this
/// many times its own size.
const LONG_REPLAY_SEGMENTS: u64 = 8;
const LONG_REPLAY_RATIO: u64 = 16;

pub(super) struct Upkeep {
    /// The durable checkpoint's.
    replay_from: Address,
    draft: Option<Draft>,
    compaction: Option<Compaction>,
    ticks: u64,
    /// The tick at which each mostly dead segment was first seen to be so.
    sparse_since: BTreeMap<u32, u64>,
    /// The head at the last survey, unless another survey is due anyway.
    surveyed: Option<u32>,
    roll_due: bool,
    sweeping: bool,
    /// Refilling the reserve, or freeing space, has met a full disk, and waits for a tick or a deleted segment.
    refill_blocked: bool,
    freeing_blocked: bool,
}

/// The sealed segments, summed up.
#[derive(Default)]
struct Survey {
    deletable: Option<u32>,
    /// In segments that lack only a checkpoint to be deleted.
    dead_bytes: u64,
    replay_bytes: u64,
    /// Dead space in the mostly dead segments.
    sparse_bytes: u64,
    /// Among those, the least live bytes and whose they are: of all, and of those that have had their time.
    sparsest: Option<(u64, u32)>,
    sparsest_overdue: Option<(u64, u32)>,
}

fn is_sparse(live: u64, size: u64) -> bool {
    live < size / 2
}

fn step_bytes(parts: &Parts) -> u64 {
    (parts.log.segment_size() / 4).min(MAX_STEP_BYTES)
}

/// Whether `result` met a full disk, which is no error to upkeep.
fn met_full_disk(result: Result<(), StoreError>) -> Result<bool, StoreError> {
    match result {
        Err(StoreError::Full(_)) => Ok(true),
        other => other.map(|()| false),
    }
}

impl Upkeep {
    pub(super) fn new(replay_from: Address) -> Self {
        Self {
            replay_from,
            draft: None,
            compaction: None,
            ticks: 0,
            sparse_since: BTreeMap::new(),
            surveyed: None,
            roll_due: false,
            sweeping: false,
            refill_blocked: false,
            freeing_blocked: false,
        }
    }

    /// Says whether more may be due.
    pub(super) fn step(&mut self, parts: &mut Parts, tick: bool) -> Result<bool, StoreError> {
        parts.plan_reserve();
        if tick {
            self.tick(parts)?;
        }
        if !parts.reserve.is_low() {
            met_full_disk(parts.log.zero_ahead())?;
        }
        if !self.refill_blocked && parts.reserve.wants_refill() {
            self.refill_blocked = met_full_disk(parts.reserve.refill())?;
            return Ok(true);
        }
        match self.free_space(parts) {
            Err(StoreError::Full(_)) => {
                (self.draft, self.compaction) = (None, None);
                parts.folder.remove(CHECKPOINT_DRAFT)?;
                (self.freeing_blocked, self.refill_blocked) = (true, false);
                Ok(true)
            }
            other => other,
        }
    }

    fn tick(&mut self, parts: &mut Parts) -> Result<(), StoreError> {
        self.ticks += 1;
        (self.surveyed, self.refill_blocked, self.freeing_blocked) = (None, false, false);
        if self.ticks.is_multiple_of(SWEEP_TICKS) || parts.reserve.is_low() {
            (self.roll_due, self.sweeping) = (true, true);
            parts.reserve.trim()?;
        }
        met_full_disk(parts.log.vouch()).map(drop)
    }

    fn free_space(&mut self, parts: &mut Parts) -> Result<bool, StoreError> {
        let head = parts.log.end().segment;
        let emptied = parts.state.take_oldest_emptied().is_some_and(|segment| segment < head);
        if self.surveyed.take() == Some(head) && !emptied {
            self.surveyed = Some(head);
            return Ok(false);
        }
        let survey = self.survey(parts);
        if let Some(segment) = survey.deletable {
            parts.reader.close(segment);
            parts.log.delete(segment)?;
            (self.refill_blocked, self.freeing_blocked) = (false, false);
        } else if self.freeing_blocked || !self.advance(parts, &survey)? {
            (self.surveyed, self.sweeping) = (Some(head), false);
            return Ok(false);
        }
        Ok(true)
    }

    /// Takes the most pressing step toward a deletable segment, if there is one.
    fn advance(&mut self, parts: &mut Parts, survey: &Survey) -> Result<bool, StoreError> {
        let (low, segment_size) = (parts.reserve.is_low(), parts.log.segment_size());
        let cost = checkpoint::estimated_bytes(&parts.state);
        let urgent = survey.dead_bytes >= (URGENT_SEGMENTS * segment_size).max(URGENT_CHECKPOINT_GAIN * cost)
            || survey.replay_bytes >= (LONG_REPLAY_SEGMENTS * segment_size).max(LONG_REPLAY_RATIO * cost)
            || (low && survey.dead_bytes > 0);
        let sparse = if low || survey.sparse_bytes > URGENT_SEGMENTS * segment_size {
            survey.sparsest
        } else {
            survey.sparsest_overdue
        };
        // On a full disk, a copy that cannot be finished would only use up the room for removals.
        let sparse = sparse.filter(|&(live, _)| !low || live <= parts.reserve.available(Need::Removals) / 2);

        if std::mem::take(&mut self.roll_due) && head_is_worth_a_roll(parts) {
            parts.reserve.spend(Need::Checkpoint, 0, || parts.log.roll())?;
            parts.reserve.spend(Need::Checkpoint, 0, || parts.log.vouch())?;
        } else if self.draft.is_some() || urgent {
            self.write_checkpoint(parts)?;
        } else if let Some(mut compaction) =
            self.compaction.take().or_else(|| sparse.map(|(_, segment)| Compaction::begin(parts, segment)))
        {
            compaction.step(parts, step_bytes(parts))?;
            self.compaction = Some(compaction).filter(|compaction| !compaction.is_complete());
        } else if self.sweeping && survey.dead_bytes >= cost {
            self.write_checkpoint(parts)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn write_checkpoint(&mut self, parts: &mut Parts) -> Result<(), StoreError> {
        let (end, budget) = (parts.log.end(), step_bytes(parts) as usize);
        let mut draft = match self.draft.take() {
            Some(draft) => draft,
            None => parts.reserve.spend(Need::Checkpoint, 0, || Draft::begin(&parts.folder, end))?,
        };
        while !draft.is_complete() {
            let step = draft.encode_step(&parts.folder, &parts.state, end, budget);
            parts.reserve.spend(Need::Checkpoint, step.len() as u64, || draft.write(&step))?;
            // On a full disk it is written in one go, or batches would take the space given up for it.
            if !draft.is_complete() && !parts.reserve.is_low() {
                self.draft = Some(draft);
                return Ok(());
            }
        }
        // The checkpoint must not outlast any batch whose effect it shows.
        parts.log.sync()?;
        parts.reserve.spend(Need::Checkpoint, 0, || parts.folder.rename(CHECKPOINT_DRAFT, CHECKPOINT))?;
        parts.folder.sync()?;
        self.replay_from = draft.replay_from();
        Ok(())
    }

    fn survey(&mut self, parts: &Parts) -> Survey {
        let mut survey = Survey::default();
        let earlier = std::mem::take(&mut self.sparse_since);
        let least = |so_far: Option<(u64, u32)>, candidate| Some(so_far.unwrap_or(candidate).min(candidate));
        for (&segment, &size) in parts.log.sealed() {
            let (live, replayed) = (parts.state.live_bytes(segment), segment >= self.replay_from.segment);
            if replayed {
                survey.replay_bytes += size;
            }
            if live == 0 && replayed {
                survey.dead_bytes += size;
            } else if live == 0 {
                survey.deletable.get_or_insert(segment);
            } else if is_sparse(live, size) {
                let since = earlier.get(&segment).copied().unwrap_or(self.ticks);
                self.sparse_since.insert(segment, since);
                survey.sparse_bytes += size - live;
                survey.sparsest = least(survey.sparsest, (live, segment));
                if self.ticks - since >= PATIENCE_TICKS {
                    survey.sparsest_overdue = least(survey.sparsest_overdue, (live, segment));
                }
            }
        }
        survey
    }
}

fn head_is_worth_a_roll(parts: &Parts) -> bool {
    let Address { segment, offset: size } = parts.log.end();
    let live = parts.state.live_bytes(segment);
    let worth = if parts.reserve.is_low() { WORTH_A_ROLL_WHEN_LOW_BYTES } else { WORTH_A_ROLL_BYTES };
    is_sparse(live, size) && size - live >= worth.min(parts.log.segment_size() / 2)
}
