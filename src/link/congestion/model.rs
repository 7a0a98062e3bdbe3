//! What a path holds: the best rate at which it lately delivered, times its round trip without a queue.
//!
//! A window a little above that finds any room that there is, and otherwise keeps a short queue. quinn paces by the
//! window, so there is no rate to set.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Some 25 packets: a second's worth of 256 kbit/s, so that even a slow path is not swamped. With only a few in
/// flight, some losses in a row silence a connection for so long that it cannot be told from a dead one.
pub(super) const MIN_WINDOW_BYTES: u64 = 32 << 10;

/// The window, in what the path holds: until its rate is found, from then on, and while its queue is drained.
const STARTING_GAIN: f64 = 2.0;
const STEADY_GAIN: f64 = 1.25;
const DRAINING_GAIN: f64 = 0.5;

/// The share of bytes that is lost comes off the gain this many times. Above 4%, the window shrinks.
const LOSS_WEIGHT: f64 = 5.0;

/// Added to every window. It counts for more in a small one, so connections that share a path tend to equal rates.
const HEADROOM_BYTES: f64 = (16 << 10) as f64;

/// A queue this long is allowed however short the path: a busy peer is that late by itself.
const TOLERATED_QUEUE: Duration = Duration::from_millis(25);

/// The rounds over which the rate is the best, and the loss the mean.
const ROUNDS_KEPT: usize = 6;

/// The start is over after this many full rounds in a row in which the rate has hardly grown.
const FLAT_ROUNDS: u8 = 2;

/// The queue is drained, to measure the round trip afresh, when both have passed without a lower one.
const DRAIN_AFTER: Duration = Duration::from_secs(5);
const DRAIN_AFTER_ROUNDS: u32 = 32;

/// Lasts until a packet that was sent within it is acknowledged.
#[derive(Clone, Copy, Default)]
struct Round {
    /// The best, in bytes a second.
    rate: f64,
    delivered: u64,
    lost: u64,
    /// The window was in use or much was lost, so the rate is the path's and not only the sender's.
    is_full: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Steady,
    /// For one round, so little is sent that it meets no queue of this connection's making.
    Draining,
    /// For the next, that is acknowledged.
    Measuring,
}

/// The acknowledgements that came together.
#[derive(Clone, Copy)]
struct Batch {
    last_sent: Instant,
    bytes: u64,
    round_trip: Duration,
}

#[derive(Clone)]
pub(super) struct PathModel {
    batch: Option<Batch>,
    delivered: u64,
    /// `delivered` at each batch since the latest acknowledged packet was sent: no more than were in flight then.
    progress: VecDeque<(Instant, u64)>,
    delivered_before_progress: u64,
    round: Round,
    round_began: Instant,
    /// The newest first.
    past: [Round; ROUNDS_KEPT],
    flat_rounds: u8,
    phase: Phase,
    /// The lowest smoothed round trip, which unlike the lowest sample includes the path's usual jitter.
    base: Duration,
    base_found: Instant,
    rounds_since_base: u32,
    lowest_since_drain: Duration,
    least_window: u64,
    most_window: u64,
}

impl PathModel {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            batch: None,
            delivered: 0,
            progress: VecDeque::new(),
            delivered_before_progress: 0,
            round: Round::default(),
            round_began: now,
            past: Default::default(),
            flat_rounds: 0,
            phase: Phase::Steady,
            base: Duration::MAX,
            base_found: now,
            rounds_since_base: 0,
            lowest_since_drain: Duration::MAX,
            least_window: MIN_WINDOW_BYTES,
            most_window: MIN_WINDOW_BYTES,
        }
    }

    /// The nearest window that neither leaves the path idle nor builds a long queue.
    pub(super) fn bound(&self, window: u64) -> u64 {
        window.clamp(self.least_window, self.most_window)
    }

    /// `round_trip` is the smoothed one.
    pub(super) fn note_delivery(&mut self, sent: Instant, bytes: u64, round_trip: Duration) {
        let batch = self.batch.get_or_insert(Batch { last_sent: sent, bytes: 0, round_trip });
        batch.last_sent = batch.last_sent.max(sent);
        batch.bytes += bytes;
    }

    pub(super) fn note_loss(&mut self, bytes: u64) {
        self.round.lost += bytes;
        // A path that has slowed down overflows long before the window of its old rate is in use.
        self.round.is_full |= self.round.lost >= MIN_WINDOW_BYTES / 2;
    }

    /// Ends a batch of deliveries, after which `in_flight` bytes are left.
    pub(super) fn update(&mut self, now: Instant, in_flight: u64) {
        let Some(mut batch) = self.batch.take() else { return };
        if self.delivered == 0 {
            // quinn's estimate is one batch behind, and starts as a guess.
            batch.round_trip = now.saturating_duration_since(batch.last_sent);
        }
        self.measure_rate(now, batch);
        self.round.is_full |= in_flight + batch.bytes >= self.least_window / 4 * 3;
        self.lowest_since_drain = self.lowest_since_drain.min(batch.round_trip);
        if batch.round_trip < self.base {
            // Whoever shares the path sees this too, and so all drain together next time.
            self.rebase(now, batch.round_trip);
        }
        if batch.last_sent >= self.round_began {
            self.end_round(now);
        }
        self.set_bounds();
    }

    /// What was delivered while the batch's last packet was under way, over that time.
    fn measure_rate(&mut self, now: Instant, batch: Batch) {
        while let Some((_, delivered)) = self.progress.pop_front_if(|(at, _)| *at <= batch.last_sent) {
            self.delivered_before_progress = delivered;
        }
        self.delivered += batch.bytes;
        self.round.delivered += batch.bytes;
        self.progress.push_back((now, self.delivered));
        let flight = now.saturating_duration_since(batch.last_sent).max(Duration::from_micros(1));
        let rate = (self.delivered - self.delivered_before_progress) as f64 / flight.as_secs_f64();
        self.round.rate = self.round.rate.max(rate);
    }

    fn rebase(&mut self, now: Instant, base: Duration) {
        (self.base, self.base_found, self.rounds_since_base) = (base, now, 0);
    }

    fn end_round(&mut self, now: Instant) {
        let (round, known_rate) = (std::mem::take(&mut self.round), best_rate(&self.past));
        self.round_began = now;
        if round.is_full && self.is_starting() {
            self.flat_rounds = if round.rate < known_rate * STEADY_GAIN { self.flat_rounds + 1 } else { 0 };
        }
        // A sender with little to say does not forget what the path can do.
        if round.is_full || round.rate > known_rate {
            self.past.rotate_right(1);
            self.past[0] = round;
        }

        self.rounds_since_base = self.rounds_since_base.saturating_add(1);
        let is_stale = self.rounds_since_base >= DRAIN_AFTER_ROUNDS && now >= self.base_found + DRAIN_AFTER;
        self.phase = match self.phase {
            Phase::Steady if is_stale => {
                self.lowest_since_drain = Duration::MAX;
                Phase::Draining
            }
            Phase::Steady => Phase::Steady,
            Phase::Draining => Phase::Measuring,
            Phase::Measuring => {
                self.rebase(now, self.lowest_since_drain);
                Phase::Steady
            }
        };
    }

    fn is_starting(&self) -> bool {
        self.flat_rounds < FLAT_ROUNDS
    }

    fn loss(&self) -> f64 {
        let sum = |bytes: fn(&Round) -> u64| self.past.iter().map(bytes).sum::<u64>() as f64;
        sum(|round| round.lost) / sum(|round| round.lost + round.delivered).max(1.0)
    }

    fn set_bounds(&mut self) {
        let rate = best_rate(&self.past).max(self.round.rate);
        let held = rate * self.base.as_secs_f64();
        let (least, most) = if self.phase == Phase::Draining {
            (held * DRAINING_GAIN, held * DRAINING_GAIN)
        } else {
            let gain = if self.is_starting() { STARTING_GAIN } else { STEADY_GAIN };
            let least = held * (gain - LOSS_WEIGHT * self.loss()).max(DRAINING_GAIN);
            let most = (held * gain).max(held + rate * TOLERATED_QUEUE.as_secs_f64());
            (least + HEADROOM_BYTES, most + HEADROOM_BYTES)
        };
        self.least_window = (least as u64).max(MIN_WINDOW_BYTES);
        self.most_window = (most as u64).max(self.least_window);
    }
}

fn best_rate(rounds: &[Round]) -> f64 {
    rounds.iter().map(|round| round.rate).fold(0.0, f64::max)
}
