//! Naps between the frames of a fast stream, as a network card holds back its interrupts.
//!
//! ActiveMQ's Java client writes each message and each acknowledgement by itself, and waking for one costs several
//! times what handling it does. So while they come fast, and no client waits for an answer, an idle thread lets
//! them gather.

use std::cell::RefCell;
use std::time::{Duration, Instant};

/// No longer than a fast producer takes to fill its socket's buffer, which is not emptied meanwhile.
const NAP: Duration = Duration::from_micros(375);

/// What must come in the time of one nap for the next to be worth it.
const WORTHWHILE: u32 = 12;

/// Naps that gather too little hold up clients that were waiting for each other. They are tried ever less often.
const MAX_BACKOFF: Duration = Duration::from_millis(128);

/// There are none for this long after a request, since more are likely.
const AFTER_REQUEST: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Pace {
    streamed: u32,
    requested: bool,
    napped: bool,
    backoff: Duration,
    /// When the count began, or will begin again.
    since: Option<Instant>,
}

thread_local! {
    static PACE: RefCell<Pace> = RefCell::default();
}

impl Pace {
    fn should_nap(&mut self, now: Instant) -> bool {
        let since = *self.since.get_or_insert(now);
        if self.requested {
            *self = Self { since: Some(now + AFTER_REQUEST), ..Self::default() };
        } else if now < since {
            self.streamed = 0;
        } else if now - since >= NAP {
            let brisk = NAP * self.streamed >= (now - since) * WORTHWHILE;
            let rest = if self.napped && !brisk { self.backoff } else { Duration::ZERO };
            if self.napped {
                self.backoff = if brisk { Duration::ZERO } else { (self.backoff * 2).clamp(NAP, MAX_BACKOFF) };
            }
            (self.streamed, self.napped, self.since) = (0, brisk, Some(now + rest));
        }
        self.napped
    }
}

/// Notes commands that were written one by one and await no answer, and whether there was one that does.
pub(super) fn note(streamed: u32, requested: bool) {
    PACE.with_borrow_mut(|pace| {
        pace.streamed = pace.streamed.saturating_add(streamed);
        pace.requested |= requested;
    });
}

/// For the only thread of a runtime, when it has nothing to do.
pub(crate) fn before_parking() {
    if PACE.with_borrow_mut(|pace| (pace.streamed > 0 || pace.napped) && pace.should_nap(Instant::now())) {
        std::thread::sleep(NAP);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a second that is spent napping. A command comes every `gap`, but at most `window` during a nap.
    fn share(gap: Duration, window: u32, request_every: u32) -> f64 {
        let (mut pace, start, mut elapsed, mut naps, mut count) =
            (Pace::default(), Instant::now(), Duration::ZERO, 0, 0);
        while elapsed < Duration::from_secs(1) {
            let napping = pace.should_nap(start + elapsed);
            let came = if napping { window.min(NAP.div_duration_f64(gap) as u32) } else { 1 };
            (elapsed, naps) = (elapsed + if napping { NAP } else { gap }, naps + u32::from(napping));
            (pace.streamed, pace.requested) = (pace.streamed + came, count % request_every + came >= request_every);
            count += came;
        }
        (NAP * naps).as_secs_f64()
    }

    #[test]
    fn only_a_fast_stream_that_waits_for_nothing_is_left_to_gather() {
        let (fast, slow) = (Duration::from_micros(10), Duration::from_micros(100));
        assert!(share(fast, 1000, u32::MAX) > 0.99);
        assert_eq!(share(slow, 1000, u32::MAX), 0.0);
        assert!(share(fast, 2, u32::MAX) < 0.01);
        assert!(share(fast, 1000, 100) < 0.01);
    }
}
