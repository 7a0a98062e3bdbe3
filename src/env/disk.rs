//! The few file operations that a store needs. Every call may block, and may fail.

use std::io;
use std::path::Path;

/// A created, renamed or removed file outlasts a power cut only once its folder has been synced.
pub(crate) trait Disk: Send + Sync {
    /// Makes the folder and its parents, durably.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;

    /// The names of the files in `folder`, sorted.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;

    /// The names of the folders in `folder`, sorted.
    fn list_folders(&self, folder: &Path) -> io::Result<Vec<String>>;

    /// Fails with `DirectoryNotEmpty` unless it is empty.
    fn remove_folder(&self, folder: &Path) -> io::Result<()>;

    /// An empty file, in place of any that was there.
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;

    /// Fails with `CrossesDevices` between two file systems.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn remove(&self, path: &Path) -> io::Result<()>;

    fn sync_folder(&self, folder: &Path) -> io::Result<()>;

    /// How many more bytes the file system of `folder` can take, if it says.
    fn free_bytes(&self, _folder: &Path) -> Option<u64> {
        None
    }

    /// Locks `path`, making the file if need be. Fails with `WouldBlock` if another process holds it.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn DiskLock>>;
}

/// Until `sync` returns, a power cut may keep any subset of the sectors written.
pub(crate) trait DiskFile: Send {
    fn size(&self) -> io::Result<u64>;

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Fails with `StorageFull`, perhaps having written a part, if the file cannot grow.
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    fn set_size(&self, size: u64) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;
}

/// Held until it is dropped, or the process ends.
pub(crate) trait DiskLock: Send {
    /// For a holder that will write. Fails if the file system's locks do not keep everybody out who can reach it.
    fn enforce(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Whether a file server keeps the lock, and gives it away when this machine falls silent.
    fn is_remote(&self) -> bool {
        false
    }

    /// Fails if the lock keeps others out no longer.
    fn check(&self) -> io::Result<()> {
        Ok(())
    }
}
