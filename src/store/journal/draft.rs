//! Writes a checkpoint in short steps, and then puts it in the last one's place.

use super::checkpoint::{self, Coverage};
use super::folder::{CHECKPOINT, CHECKPOINT_DRAFT, File};
use super::parts::Parts;
use super::reserve::Need;
use crate::store::StoreError;

pub(super) struct Draft {
    file: File,
    bytes: Vec<u8>,
    written: usize,
    coverage: Coverage,
}

impl Draft {
    pub(super) fn begin(parts: &mut Parts) -> Result<Self, StoreError> {
        let folder = parts.logs.main().folder().clone();
        let file = parts.logs.main_reserve().spend(Need::Checkpoint, 0, || folder.create(CHECKPOINT_DRAFT))?;
        let (bytes, coverage) = checkpoint::encode(&parts.state, &parts.logs);
        Ok(Self { file, bytes, written: 0, coverage })
    }

    /// Writes a part, and says whether it was the last. Each is synced, so that no one sync is long.
    pub(super) fn step(&mut self, parts: &mut Parts) -> Result<bool, StoreError> {
        let rest = &self.bytes[self.written..];
        let step = &rest[..rest.len().min(parts.step_bytes() as usize)];
        let write = || self.file.write(step, self.written as u64);
        parts.logs.main_reserve().spend(Need::Checkpoint, step.len() as u64, write)?;
        self.file.sync()?;
        self.written += step.len();
        Ok(self.written == self.bytes.len())
    }

    pub(super) fn finish(self, parts: &mut Parts) -> Result<Coverage, StoreError> {
        // The checkpoint must not outlast any batch whose effect it shows.
        parts.logs.sync()?;
        let folder = parts.logs.main().folder().clone();
        parts.logs.main_reserve().spend(Need::Checkpoint, 0, || folder.rename(CHECKPOINT_DRAFT, CHECKPOINT))?;
        folder.sync()?;
        Ok(self.coverage)
    }
}
