//! When the mesh was disturbed. Some promises hold only in the calm between.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use crate::identity::NodeName;
use crate::sim::ledger::{Ledger, overlap};
use crate::sim::scenario::{Effect, FOREVER};

/// A dead link is noticed within this.
pub(super) const NOTICE: Duration = Duration::from_secs(10);

/// After a fault, a link that it killed may take [`NOTICE`] to be given up, and five seconds more to be in use again.
const RECOVERY: Duration = Duration::from_secs(15);

/// Added to the network's own delay, for timers and batching.
const MARGIN: Duration = Duration::from_secs(1);

pub(super) struct Weather<'a> {
    /// Sorted by their starts. Each includes the time to recover.
    storms: Vec<Range<Duration>>,
    /// For each node, the times in which one of its connections may have ended.
    breaks: BTreeMap<&'a NodeName, Vec<Range<Duration>>>,
    /// The time in which every node learns of a change, in a calm.
    pub(super) lag: Duration,
    pub(super) recovery: Duration,
}

impl<'a> Weather<'a> {
    pub(super) fn new(ledger: &Ledger<'a>) -> Self {
        let lag = ledger.plan.crossing_time(0) + MARGIN;
        let recovery = RECOVERY + lag;
        // A skewed clock excuses nothing.
        let faults = || ledger.plan.scenario.faults.iter().filter(|fault| !matches!(fault.effect, Effect::Skew(_)));
        let mut storms: Vec<_> = faults().map(|fault| fault.at.0..fault.window().end + recovery).collect();
        let mut breaks = BTreeMap::<_, Vec<_>>::new();
        for (from, to) in ledger.plan.directions() {
            let openings = ledger.openings.get(&(from, to)).map_or(&[][..], Vec::as_slice);
            storms.push(Duration::ZERO..openings.first().map_or(FOREVER, |&first| first + lag));
            for (index, &opened) in openings.iter().enumerate() {
                let replaced = openings.get(index + 1).copied();
                let life = opened..replaced.unwrap_or(FOREVER);
                let causes = faults().filter(|fault| fault.effect.hinders(from, to) && overlap(&fault.window(), &life));
                let mut spans = Vec::new();
                for fault in causes.filter(|fault| replaced.is_some() || fault.lasts.is_none()) {
                    let sudden = fault.after_packets.is_none()
                        && fault.after_disk_calls.is_none()
                        && !matches!(fault.effect, Effect::Flap(_) | Effect::Degrade(_) | Effect::SlowDisk(_));
                    let last = if sudden { fault.at.0 } else { fault.window().end };
                    spans.push(fault.at.0..life.end.min(last + NOTICE));
                }
                // Everyday loss can end a connection too.
                if let Some(replaced) = replaced.filter(|_| spans.is_empty()) {
                    spans.push(replaced.saturating_sub(RECOVERY)..replaced);
                    storms.push(replaced.saturating_sub(RECOVERY)..replaced + recovery);
                }
                breaks.entry(from).or_default().extend(spans);
            }
        }
        storms.sort_by_key(|storm| storm.start);
        storms.dedup_by(|later, earlier| {
            let joined = later.start <= earlier.end;
            earlier.end = if joined { earlier.end.max(later.end) } else { earlier.end };
            joined
        });
        Self { storms, breaks, lag, recovery }
    }

    pub(super) fn is_calm(&self, span: &Range<Duration>) -> bool {
        self.storms.iter().all(|storm| !overlap(storm, span))
    }

    /// When the first calm of this `length` that begins at or after `start` is complete.
    pub(super) fn settled(&self, start: Duration, length: Duration) -> Duration {
        let postpone =
            |start, storm: &Range<_>| if overlap(storm, &(start..start + length)) { storm.end } else { start };
        self.storms.iter().fold(start, postpone) + length
    }

    pub(super) fn breaks(&self, node: &NodeName) -> &[Range<Duration>] {
        self.breaks.get(node).map_or(&[], Vec::as_slice)
    }
}
