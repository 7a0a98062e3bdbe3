//! Where retired segments go instead of being deleted.

use std::path::Path;

use super::folder::{File, Folder, segment_name};
use crate::store::StoreError;

pub(super) struct Archive {
    root: Folder,
    copy: Option<Copy>,
    /// It has failed, and waits for a tick.
    pub(super) blocked: bool,
    complained: bool,
}

/// A segment on its way to another file system.
struct Copy {
    source: File,
    target: File,
    copied: u64,
}

impl Archive {
    pub(super) fn new(home: &Folder, path: &Path) -> Self {
        let root = home.elsewhere(path, home.journal());
        let has_segments = root.segment_numbers().is_ok_and(|numbers| !numbers.is_empty());
        if has_segments || root.list_folders().is_ok_and(|shelves| !shelves.is_empty()) {
            // This closes it to other users. A failure shows when a segment is archived.
            let _ = root.make();
        }
        Self { root, copy: None, blocked: false, complained: false }
    }

    /// One step of taking a segment in. Says whether the archive has it. A failure here never stops the node.
    pub(super) fn take(&mut self, folder: &Folder, number: u32, step_bytes: u64) -> bool {
        match self.step(folder, &segment_name(number), step_bytes) {
            Ok(done) => {
                self.complained &= !done;
                done
            }
            Err(error) => {
                if !std::mem::replace(&mut self.complained, true) {
                    tracing::warn!("retired segments stay in the store until they can be archived: {error}");
                }
                (self.copy, self.blocked) = (None, true);
                false
            }
        }
    }

    fn step(&mut self, folder: &Folder, name: &str, step_bytes: u64) -> Result<bool, StoreError> {
        let shelf = self.root.shelf_for(folder);
        let draft = format!("{name}.draft");
        let mut copy = match self.copy.take().filter(|copy| copy.source.path() == folder.path().join(name)) {
            Some(copy) => copy,
            None => {
                shelf.make()?;
                if !folder.has(name)? || folder.move_to(name, &shelf, &unused_name(&shelf, name)?)? {
                    return shelf.sync().map(|()| true);
                }
                Copy { source: folder.open(name)?, target: shelf.create(&draft)?, copied: 0 }
            }
        };
        let size = copy.source.size()?;
        copy.copied = copy.source.copy_to(&copy.target, copy.copied..size.min(copy.copied + step_bytes))?;
        if copy.copied < size {
            self.copy = Some(copy);
            return Ok(false);
        }
        shelf.rename(&draft, &unused_name(&shelf, name)?)?;
        shelf.sync().map(|()| true)
    }
}

/// A store that was made anew counts its segments from 1 again, and must not replace those of the last.
fn unused_name(shelf: &Folder, name: &str) -> Result<String, StoreError> {
    let (mut candidate, mut count) = (name.to_owned(), 1);
    while shelf.has(&candidate)? {
        count += 1;
        candidate = format!("{name}.{count}");
    }
    Ok(candidate)
}
