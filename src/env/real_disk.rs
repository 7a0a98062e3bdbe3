//! The operating system's files.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::{Disk, DiskFile, DiskLock};

pub(crate) struct RealDisk;

struct RealFile(File);

/// The kernel releases the lock when the file is closed.
struct RealLock {
    file: File,
    path: PathBuf,
    inode: u64,
}

/// The parent of a bare name is the empty path, which cannot be opened.
fn or_current(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

fn read_write() -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true);
    options
}

/// A quota that is used up is a full disk to us.
fn quota_as_full(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::QuotaExceeded => io::Error::new(io::ErrorKind::StorageFull, error),
        _ => error,
    }
}

fn names_in(folder: &Path, of_folders: bool) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(or_current(folder))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() == of_folders {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    names.sort();
    Ok(names)
}

impl Disk for RealDisk {
    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        let missing: Vec<&Path> = folder.ancestors().take_while(|path| !or_current(path).is_dir()).collect();
        fs::create_dir_all(folder).map_err(quota_as_full)?;
        missing.iter().filter_map(|path| path.parent()).try_for_each(|parent| self.sync_folder(parent))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        names_in(folder, false)
    }

    fn list_folders(&self, folder: &Path) -> io::Result<Vec<String>> {
        names_in(folder, true)
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        fs::remove_dir(folder)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(RealFile(read_write().create(true).truncate(true).open(path).map_err(quota_as_full)?)))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(RealFile(read_write().open(path)?)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to).map_err(quota_as_full)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        File::open(or_current(folder))?.sync_all()
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn DiskLock>> {
        let file = read_write().create(true).truncate(false).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Box::new(RealLock { inode: file.metadata()?.ino(), file, path: path.to_owned() })),
            Err(TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl DiskFile for RealFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.0.write_all_at(bytes, offset).map_err(quota_as_full)
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.0.set_len(size).map_err(quota_as_full)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}

impl DiskLock for RealLock {
    fn check(&self) -> io::Result<()> {
        // NFS tells of a lock that its server has given away by failing the reads of that file.
        self.file.read_at(&mut [0], 0)?;
        if fs::metadata(&self.path)?.ino() == self.inode { Ok(()) } else { Err(io::Error::other("it was replaced")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_written_renamed_listed_and_read_back() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("data/a");
        RealDisk.create_folder(&folder).unwrap();
        RealDisk.create_folder(&folder.join("not-a-file")).unwrap();
        let file = RealDisk.create(&folder.join("draft")).unwrap();
        file.write_all_at(b"abc", 2).unwrap();
        file.sync().unwrap();
        RealDisk.rename(&folder.join("draft"), &folder.join("final")).unwrap();
        assert_eq!(RealDisk.list(&folder).unwrap(), ["final"]);

        let mut bytes = [9; 5];
        RealDisk.open(&folder.join("final")).unwrap().read_exact_at(&mut bytes, 0).unwrap();
        assert_eq!(&bytes, b"\0\0abc");
    }

    #[test]
    fn a_lock_has_one_holder_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("lock");
        let held = RealDisk.lock(&path).unwrap();
        assert_eq!(RealDisk.lock(&path).err().unwrap().kind(), io::ErrorKind::WouldBlock);
        drop(held);
        RealDisk.lock(&path).unwrap();
    }
}
