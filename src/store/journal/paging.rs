//! Which chunks of the index are written out as pages, and which leave memory.

use super::address::MAIN;
use super::batch::Batch;
use super::checkpoint;
use super::index::{Chunk, SLOT_BYTES};
use super::parts::Parts;
use super::reserve::Need;
use crate::store::{Place, StoreError};

/// This many entries go into a checkpoint as they are. They are the newest, so most will be gone by the next.
const INLINE_ENTRIES: usize = 8192;

/// A smaller chunk takes little more of a checkpoint than its page's summary would.
const MIN_PAGE_ENTRIES: usize = 16;

pub(super) fn cache_entries(parts: &Parts) -> usize {
    parts.options.index_cache as usize / SLOT_BYTES
}

/// Brings the index within its cache. Returns how many entries that wrote.
pub(super) fn evict(parts: &mut Parts) -> Result<usize, StoreError> {
    let (index, limit) = (&parts.state.index, cache_entries(parts));
    if index.totals().capacity <= limit {
        return Ok(0);
    }
    // Making some room keeps the search for cold chunks rare.
    let keys = index.coldest(index.totals().capacity - limit / 8 * 7, |chunk| chunk.resident().capacity());
    let saved = save(parts, &keys);
    keys.into_iter().for_each(|key| parts.state.index.page_out(key));
    saved
}

/// Saves the chunks that would otherwise be written into checkpoint after checkpoint, and be read at every start.
pub(super) fn save_backlog(parts: &mut Parts) -> Result<(), StoreError> {
    let unsaved = |chunk: &Chunk| match chunk.resident().len() {
        entries @ MIN_PAGE_ENTRIES.. if chunk.page().is_none() => entries,
        _ => 0,
    };
    match parts.state.index.totals().unsaved.saturating_sub(INLINE_ENTRIES) {
        0 => Ok(()),
        excess => save(parts, &parts.state.index.coldest(excess, unsaved)).map(drop),
    }
}

/// The size of the next checkpoint, once the backlog's chunks are saved.
pub(super) fn checkpoint_bytes(Parts { state, logs, .. }: &Parts) -> u64 {
    let inline = INLINE_ENTRIES + state.index.chunks().len() * MIN_PAGE_ENTRIES / 4;
    checkpoint::bytes_with(state.index.totals().unsaved.min(inline), state, logs)
}

/// Gives pages to those of `keys` that have none, unless the disk is full: a checkpoint has room kept for them.
fn save(parts: &mut Parts, keys: &[Place]) -> Result<usize, StoreError> {
    let (mut keys, before) = (keys.iter().copied(), parts.state.index.totals().unsaved);
    while !parts.logs.reserve(MAIN).is_low() {
        let (mut batch, mut pages) = (Batch::new(), Vec::new());
        while batch.size() < parts.step_bytes()
            && let Some(key) = keys.next()
        {
            let chunk = &parts.state.index.chunks()[&key];
            if chunk.page().is_none() {
                batch.page(key, chunk.resident());
                pages.push(key);
            }
        }
        if pages.is_empty() {
            break;
        }
        let start = match parts.logs.append(MAIN, &mut batch, Need::Messages) {
            Err(StoreError::Full(_)) => break,
            appended => appended?,
        };
        pages.into_iter().zip(batch.added(start)).for_each(|(key, (extent, _))| parts.state.index.saved(key, extent));
    }
    Ok(before - parts.state.index.totals().unsaved)
}
