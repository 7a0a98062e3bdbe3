//! Reads messages' records back, and checks each.

use bytes::Bytes;

use super::batch::{Add, Record};
use super::folder::{File, Folder, segment_name};
use super::framing::Frame;
use super::index::Extent;
use crate::store::StoreError;

/// Segments kept open. File descriptors are better spent on clients.
const OPEN_SEGMENTS: usize = 16;

/// Reading across this much between two records is cheaper than a second call.
const MAX_GAP_BYTES: u64 = 8 << 10;

/// Bounds the buffer of a call that reads several records.
const MAX_SPAN_BYTES: u64 = 1 << 20;

/// A body this large may keep its buffer alive, so it gets one of its own.
const LONE_RECORD_BYTES: u32 = 128 << 10;

pub(super) struct Reader {
    folder: Folder,
    /// The least recently used first.
    open: Vec<(u32, File)>,
}

/// How many of `extents`, from the first on, one call should read.
fn neighbours(extents: &[Extent]) -> usize {
    let joins = |pair: &&[Extent]| {
        let (last, next) = (pair[0], pair[1]);
        next.address.segment == last.address.segment
            && (last.end()..=last.end() + MAX_GAP_BYTES).contains(&next.address.offset)
            && next.end() - extents[0].address.offset <= MAX_SPAN_BYTES
            && last.length.max(next.length) < LONE_RECORD_BYTES
    };
    1 + extents.windows(2).take_while(joins).count()
}

impl Reader {
    pub(super) fn new(folder: Folder) -> Self {
        Self { folder, open: Vec::new() }
    }

    /// Shows `visit` each record in turn, with its index in `extents` and the buffer in which it lies.
    /// What `visit` finds wrong with a record is reported as damage.
    pub(super) fn read(
        &mut self,
        extents: &[Extent],
        mut visit: impl FnMut(usize, &Add, &Bytes) -> Result<(), String>,
    ) -> Result<(), StoreError> {
        let mut done = 0;
        while done < extents.len() {
            let group = &extents[done..][..neighbours(&extents[done..])];
            let start = group[0].address;
            let file = self.file(start.segment)?;
            let mut buffer = vec![0; (group[group.len() - 1].end() - start.offset) as usize];
            file.read(&mut buffer, start.offset)?;
            let buffer = Bytes::from(buffer);
            for extent in group {
                let offset = extent.address.offset;
                let bytes = &buffer[(offset - start.offset) as usize..][..extent.length as usize];
                let frame =
                    Frame::verified(bytes).ok_or_else(|| file.damaged(offset, "a record fails its checksum"))?;
                let Some(Record::Add(add)) = Record::decode(frame.payload) else {
                    return Err(file.damaged(offset, "the record is not a message"));
                };
                visit(done, &add, &buffer).map_err(|cause| file.damaged(offset, cause))?;
                done += 1;
            }
        }
        Ok(())
    }

    /// A deleted file keeps its space for as long as it is open.
    pub(super) fn close(&mut self, segment: u32) {
        self.open.retain(|(number, _)| *number != segment);
    }

    fn file(&mut self, segment: u32) -> Result<&File, StoreError> {
        let used = match self.open.iter().position(|(number, _)| *number == segment) {
            Some(found) => self.open.remove(found),
            None => (segment, self.folder.open(&segment_name(segment))?),
        };
        if self.open.len() == OPEN_SEGMENTS {
            self.open.remove(0);
        }
        self.open.push(used);
        Ok(&self.open[self.open.len() - 1].1)
    }
}
