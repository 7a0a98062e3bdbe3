//! Keeps a failure that repeats at every retry to one line in the log.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// A failure that has not happened for this long is news again.
const MEMORY: Duration = Duration::from_secs(60);

/// Strangers can fail in any number of ways. Beyond this many at a time, nothing is logged.
const MAX_REMEMBERED: usize = 256;

#[derive(Default)]
pub(super) struct Complaints {
    last_made: BTreeMap<String, Instant>,
}

impl Complaints {
    /// Whether to log it.
    pub(super) fn is_news(&mut self, complaint: &str) -> bool {
        let now = Instant::now();
        self.last_made.retain(|_, last| now - *last < MEMORY);
        let has_room = self.last_made.len() < MAX_REMEMBERED || self.last_made.contains_key(complaint);
        has_room && self.last_made.insert(complaint.to_owned(), now).is_none()
    }

    pub(super) fn warn(&mut self, complaint: &str) {
        if self.is_news(complaint) {
            tracing::warn!("{complaint}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_complaint_is_news_again_only_after_it_has_ceased() {
        let mut complaints = Complaints::default();
        assert!(complaints.is_news("a") && complaints.is_news("b"));
        for _ in 0..5 {
            tokio::time::advance(MEMORY / 2).await;
            assert!(!complaints.is_news("a"));
        }
        assert!(complaints.is_news("b"));
        let news = (0..1000).filter(|n| complaints.is_news(&n.to_string())).count();
        assert_eq!(news, MAX_REMEMBERED - 2);
    }
}
