//! The side journals, which hold the messages of chosen destinations: their names, their folders, and their end.
//!
//! A side journal commits nothing. What is written to it counts once a batch of the main journal refers to it, so a
//! batch is atomic however many journals it touches.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::address::{FIRST_SEGMENT, JournalId, MAIN};
use super::folder::{Folder, LOCK, RESERVE, segment_name};
use super::log::Log;
use super::reserve::Reserve;
use crate::env::DiskLock;
use crate::store::StoreError;
use crate::topology::JournalOptions;

/// Within the store's folder, it holds the side journals that have no `path`.
const SIDES_FOLDER: &str = "journals";

/// Well within what file systems allow.
const MAX_FOLDER_NAME_CHARACTERS: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Descriptor {
    pub(super) id: JournalId,
    /// Its name in the topology, or else its one destination.
    pub(super) name: String,
    /// Its `path`, kept so that it is still found once the topology has dropped it.
    path: Option<Vec<u8>>,
}

pub(super) struct Side {
    pub(super) descriptor: Descriptor,
    pub(super) log: Log,
    /// A journal with a `path` may be on another disk, so it has a reserve and a lock to itself.
    pub(super) reserve: Option<Reserve>,
    lock: Option<Box<dyn DiskLock>>,
    /// How many sweeps have begun since it was last written to.
    pub(super) quiet_sweeps: u32,
}

/// A side journal that is down to one empty segment and takes nothing more. Its files are to go.
pub(super) struct Retired {
    pub(super) folder: Folder,
    /// Whether the checkpoint has forgotten it.
    pub(super) forgotten: bool,
    lock: Option<Box<dyn DiskLock>>,
}

impl Descriptor {
    pub(super) fn new(id: JournalId, name: &str, options: &JournalOptions) -> Self {
        Self { id, name: name.to_owned(), path: None }.relocated(options)
    }

    /// The topology's word counts, so that a folder can be moved.
    pub(super) fn relocated(mut self, options: &JournalOptions) -> Self {
        if let Some((_, path)) = options.named_journals().find(|(name, _)| *name == self.name) {
            self.path = path.map(|path| path.as_os_str().as_bytes().to_owned());
        }
        self
    }

    pub(super) fn folder(&self, home: &Folder) -> Folder {
        match &self.path {
            Some(path) => home.elsewhere(Path::new(OsStr::from_bytes(path)), self.id),
            None => home.elsewhere(&home.path().join(SIDES_FOLDER).join(self.folder_name()), self.id),
        }
    }

    pub(super) fn lock(&self, folder: &Folder) -> Result<Option<Box<dyn DiskLock>>, StoreError> {
        self.path.as_ref().map(|_| folder.lock()).transpose()
    }

    /// Clients choose destinations' names, so only the number keeps two apart.
    fn folder_name(&self) -> String {
        let safe = |it: char| if it.is_ascii_alphanumeric() || matches!(it, '-' | '.') { it } else { '_' };
        let name: String = self.name.replace("://", ".").chars().take(MAX_FOLDER_NAME_CHARACTERS).map(safe).collect();
        format!("{name}@{}", self.id.0)
    }
}

/// The side journals in the store's own folder, as far as their folders' names tell.
pub(super) fn discover(home: &Folder) -> Result<Vec<Descriptor>, StoreError> {
    let describe = |folder: &String| {
        let (name, id) = folder.rsplit_once('@')?;
        let descriptor = Descriptor { id: JournalId(id.parse().ok()?), name: name.to_owned(), path: None };
        (descriptor.id != MAIN && descriptor.folder_name() == *folder).then_some(descriptor)
    };
    Ok(home.elsewhere(&home.path().join(SIDES_FOLDER), MAIN).list_folders()?.iter().filter_map(describe).collect())
}

/// Removes the empty segments that a crash may leave of a journal's beginning or end. Returns one that holds data,
/// if there is any, and then removes nothing.
fn clear(folder: &Folder) -> Result<Option<u32>, StoreError> {
    let segments = folder.segments()?;
    match segments.iter().find(|(_, size)| **size > 0) {
        Some((&number, _)) => Ok(Some(number)),
        None => segments.keys().try_for_each(|&number| folder.remove(&segment_name(number))).map(|()| None),
    }
}

impl Side {
    pub(super) fn new(descriptor: Descriptor, log: Log, lock: Option<Box<dyn DiskLock>>) -> Result<Self, StoreError> {
        let reserve = lock.as_ref().map(|_| Reserve::open(log.folder().clone(), log.segment_size())).transpose()?;
        Ok(Self { descriptor, log, reserve, lock, quiet_sweeps: 0 })
    }

    /// Makes an empty journal, durably.
    pub(super) fn create(descriptor: Descriptor, home: &Folder, segment_size: u64) -> Result<Self, StoreError> {
        let folder = descriptor.folder(home);
        folder.make()?;
        let lock = descriptor.lock(&folder)?;
        if let Some(number) = clear(&folder)? {
            let problem = format!("is not of this store, so journal `{}` cannot be made there", descriptor.name);
            return Err(folder.fatal(&segment_name(number), problem));
        }
        Self::new(descriptor, Log::create(folder, FIRST_SEGMENT, segment_size)?, lock)
    }

    pub(super) fn retire(self) -> Retired {
        Retired { folder: self.log.folder().clone(), forgotten: false, lock: self.lock }
    }
}

impl Retired {
    /// One that a crash left behind.
    pub(super) fn left_over(folder: Folder) -> Self {
        Self { folder, forgotten: true, lock: None }
    }

    /// A folder that the topology named stays.
    pub(super) fn remove(self) -> Result<(), StoreError> {
        clear(&self.folder)?;
        match self.lock {
            Some(_) => [RESERVE, LOCK].into_iter().try_for_each(|name| self.folder.remove(name)),
            None => self.folder.remove_if_empty(),
        }
    }
}
