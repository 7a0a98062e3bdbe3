//! Copies of a node's store.

use std::io;
use std::path::{Path, PathBuf};

use super::nodes::STORE_FOLDER;
use crate::env::Disk;

/// The files of a store, by name.
pub(super) type Backup = Vec<(PathBuf, Vec<u8>)>;

/// Copies a store in one instant, as a snapshot of its volume would.
pub(super) fn back_up(disk: &dyn Disk) -> io::Result<Backup> {
    let (mut backup, mut folders) = (Backup::new(), vec![PathBuf::from(STORE_FOLDER)]);
    while let Some(folder) = folders.pop() {
        folders.extend(disk.list_folders(&folder)?.into_iter().map(|name| folder.join(name)));
        for path in disk.list(&folder)?.into_iter().map(|name| folder.join(name)) {
            let file = disk.open(&path)?;
            let mut bytes = vec![0; file.size()? as usize];
            file.read_exact_at(&mut bytes, 0)?;
            backup.push((path, bytes));
        }
    }
    Ok(backup)
}

pub(super) fn restore(disk: &dyn Disk, backup: &Backup) -> io::Result<()> {
    for (path, bytes) in backup {
        let folder = path.parent().unwrap_or(Path::new(STORE_FOLDER));
        disk.create_folder(folder)?;
        let file = disk.create(path)?;
        file.write_all_at(bytes, 0)?;
        file.sync()?;
        disk.sync_folder(folder)?;
    }
    Ok(())
}
