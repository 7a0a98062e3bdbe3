//! The progress bar of commands that go through many messages.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::store::Progress;

/// Drawn on standard error, if that is a terminal, and gone when it is dropped.
pub(super) fn progress_bar(doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} messages, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    bar.with_message(doing).with_finish(ProgressFinish::AndClear)
}

impl Progress for ProgressBar {
    fn begin(&self, total: u64) {
        self.set_length(total);
        self.reset();
    }

    fn advance(&self, count: u64) {
        self.inc(count);
    }
}

/// A count in place of the bar, where nobody knows how many messages there will be.
pub(super) fn progress_counter(doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg}: {human_pos} messages in {elapsed}");
    progress_bar(doing).with_style(style.expect("the template is valid"))
}
