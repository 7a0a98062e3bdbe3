//! Fetches memory into the processor's cache while the frame before it is dealt with.
//!
//! A client on the same cores pushes the node's buffers out of the cache between two of its turns.

const CACHE_LINE_BYTES: usize = 64;

/// Along a longer run of bytes, the processor looks ahead by itself.
pub(super) const MAX_PREFETCH_BYTES: usize = 4 << 10;

/// About `length` bytes are soon to be appended.
#[inline]
pub(super) fn prepare_to_append(buffer: &mut Vec<u8>, length: usize) {
    let room = buffer.spare_capacity_mut();
    for line in room[..length.min(room.len()).min(MAX_PREFETCH_BYTES)].chunks(CACHE_LINE_BYTES) {
        branches::prefetch_write_data::<_, 0>(line.as_ptr());
    }
}
