//! tokio swallows a spawned task's panic, so a hook records it for the world on that thread.

use std::cell::Cell;
use std::panic;
use std::sync::Once;

/// Where a task panicked, and its message.
#[derive(Clone, Debug, thiserror::Error)]
#[error("a task panicked at {0}")]
pub(crate) struct Panic(String);

thread_local! {
    static FIRST: Cell<Option<Panic>> = const { Cell::new(None) };
}

pub(super) fn start_recording() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let place = info.location().map_or_else(String::new, ToString::to_string);
            let panic = Panic(format!("{place}: {}", info.payload_as_str().unwrap_or("no message")));
            let _ = FIRST.try_with(|first| first.set(first.take().or(Some(panic))));
            previous(info);
        }));
    });
    take();
}

pub(super) fn take() -> Option<Panic> {
    FIRST.take()
}
