//! The operating system's files.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::real_descriptors::insist;
use super::real_file::{RealFile, quota_as_full, read_write};
use super::real_lock::RealLock;
use super::{Disk, DiskFile, DiskLock};

pub(crate) struct RealDisk;

/// The parent of a bare name is the empty path, which cannot be opened.
fn or_current(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

fn names_in(folder: &Path, of_folders: bool) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in insist(|| fs::read_dir(or_current(folder)))? {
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
        Ok(Box::new(RealFile::open(path, read_write().create(true).truncate(true)).map_err(quota_as_full)?))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(RealFile::open(path, &read_write())?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to).map_err(quota_as_full)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        insist(|| File::open(or_current(folder)))?.sync_all()
    }

    fn free_bytes(&self, folder: &Path) -> Option<u64> {
        // A file system with no size of its own reports no blocks.
        let figures = rustix::fs::statvfs(or_current(folder)).ok().filter(|figures| figures.f_blocks > 0)?;
        Some(figures.f_bavail.saturating_mul(figures.f_frsize))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn DiskLock>> {
        Ok(Box::new(RealLock::take(path)?))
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
}
