//! The journal's files by name, and errors that name them.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::env::{Disk, DiskFile, DiskLock};
use crate::identity::NodeName;
use crate::store::StoreError;

pub(super) const CHECKPOINT: &str = "checkpoint";
pub(super) const CHECKPOINT_DRAFT: &str = "checkpoint.draft";
pub(super) const RESERVE: &str = "reserve";
const LOCK: &str = "lock";

/// Segments are numbered from here, without gaps.
pub(super) const FIRST_SEGMENT: u32 = 1;

pub(super) fn segment_name(number: u32) -> String {
    format!("{number:010}.segment")
}

pub(super) fn segment_number(name: &str) -> Option<u32> {
    let number = name.strip_suffix(".segment")?.parse().ok()?;
    (number >= FIRST_SEGMENT && segment_name(number) == name).then_some(number)
}

#[derive(Clone)]
pub(super) struct Folder {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// Whose journal this is.
    pub(super) node: NodeName,
}

pub(super) struct File {
    file: Box<dyn DiskFile>,
    path: PathBuf,
}

fn fatal(path: &Path, problem: impl Display) -> StoreError {
    StoreError::Fatal(format!("{path:?} {problem}"))
}

fn failed(path: &Path, action: &str, error: &io::Error) -> StoreError {
    StoreError::Fatal(format!("cannot {action} {path:?}: {error}"))
}

/// For the calls that need space, and may be tried again.
fn failed_or_full(path: &Path, action: &str, error: &io::Error) -> StoreError {
    match error.kind() {
        ErrorKind::StorageFull => StoreError::Full(format!("cannot {action} {path:?}: the disk is full")),
        _ => failed(path, action, error),
    }
}

impl Folder {
    /// Makes the folder if need be, and takes its lock.
    pub(super) fn lock(
        disk: Arc<dyn Disk>,
        path: &Path,
        node: &NodeName,
    ) -> Result<(Self, Box<dyn DiskLock>), StoreError> {
        disk.create_folder(path).map_err(|error| failed(path, "make the store's folder", &error))?;
        let lock_path = path.join(LOCK);
        let lock = disk.lock(&lock_path).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => fatal(&lock_path, "is locked: another process is using this store"),
            _ => failed(&lock_path, "lock", &error),
        })?;
        Ok((Self { disk, path: path.to_owned(), node: node.clone() }, lock))
    }

    pub(super) fn list(&self) -> Result<Vec<String>, StoreError> {
        self.disk.list(&self.path).map_err(|error| failed(&self.path, "list", &error))
    }

    pub(super) fn create(&self, name: &str) -> Result<File, StoreError> {
        let path = self.path.join(name);
        let file = self.disk.create(&path).map_err(|error| failed_or_full(&path, "create", &error))?;
        Ok(File { file, path })
    }

    pub(super) fn open(&self, name: &str) -> Result<File, StoreError> {
        let path = self.path.join(name);
        let file = self.disk.open(&path).map_err(|error| failed(&path, "open", &error))?;
        Ok(File { file, path })
    }

    pub(super) fn rename(&self, from: &str, to: &str) -> Result<(), StoreError> {
        let from = self.path.join(from);
        self.disk.rename(&from, &self.path.join(to)).map_err(|error| failed_or_full(&from, "rename", &error))
    }

    /// A file that is not there is no error.
    pub(super) fn remove(&self, name: &str) -> Result<(), StoreError> {
        let path = self.path.join(name);
        match self.disk.remove(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(failed(&path, "remove", &error)),
            _ => Ok(()),
        }
    }

    pub(super) fn sync(&self) -> Result<(), StoreError> {
        self.disk.sync_folder(&self.path).map_err(|error| failed(&self.path, "sync", &error))
    }

    /// `problem` continues a sentence that starts with the file's path.
    pub(super) fn fatal(&self, name: &str, problem: impl Display) -> StoreError {
        fatal(&self.path.join(name), problem)
    }
}

impl File {
    pub(super) fn size(&self) -> Result<u64, StoreError> {
        self.file.size().map_err(|error| failed(&self.path, "find the size of", &error))
    }

    pub(super) fn read(&self, buffer: &mut [u8], offset: u64) -> Result<(), StoreError> {
        self.file.read_exact_at(buffer, offset).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => self.damaged(offset, "the file is truncated"),
            _ => self.fatal(format_args!("cannot be read at offset {offset}: {error}")),
        })
    }

    pub(super) fn write(&self, bytes: &[u8], offset: u64) -> Result<(), StoreError> {
        self.file.write_all_at(bytes, offset).map_err(|error| failed_or_full(&self.path, "write", &error))
    }

    pub(super) fn truncate(&self, size: u64) -> Result<(), StoreError> {
        self.file.set_size(size).map_err(|error| failed(&self.path, "truncate", &error))
    }

    /// A failure is fatal whatever its cause: the system may have dropped the data, and a second sync would lie.
    pub(super) fn sync(&self) -> Result<(), StoreError> {
        self.file.sync().map_err(|error| failed(&self.path, "sync", &error))
    }

    /// `problem` continues a sentence that starts with the file's path.
    pub(super) fn fatal(&self, problem: impl Display) -> StoreError {
        fatal(&self.path, problem)
    }

    pub(super) fn damaged(&self, offset: u64, cause: impl Display) -> StoreError {
        self.fatal(format_args!("is damaged at offset {offset}: {cause}"))
    }
}
