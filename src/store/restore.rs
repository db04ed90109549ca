//! Makes a data folder from a backup.
//!
//! Everything is built in `restoring/` and the store is moved up last. Until then a node refuses the
//! folder, and another restore starts over.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::backup_file::{Entry, Reader};
use super::check::{check, check_backup};
use super::draft::Draft;
use super::folder::{self, ARCHIVE, Folder, RESTORING, STORE};
use super::salvage::salvage;
use super::{Progress, Report, Result, StoreError};

/// Restores `source` into the data folder `path`, which must be empty or missing. `source` is a backup,
/// or an `.mdb` file from `damaged/`, of which all that is intact is taken.
pub fn restore(source: &Path, path: &Path, mut progress: impl FnMut(Progress)) -> Result<Report> {
    let existing = path.exists().then(|| Folder::lock(path)).transpose()?;
    existing.as_ref().map_or(Ok(()), require_empty)?;
    let set_aside = source.extension().is_some_and(|it| it == "mdb");
    let mut verified = None;
    if !set_aside {
        let report = check_backup(source, |step| progress(Progress { total: step.total * 2, ..step }))?;
        if let Some(reason) = report.damage.first() {
            return Err(StoreError::BadBackup { path: source.into(), reason: reason.clone() });
        }
        verified = Some(report);
    }
    let folder = existing.map_or_else(|| Folder::create(path), Ok)?;
    require_empty(&folder)?;
    let build = || {
        clear(&folder)?;
        let stage = Folder::create(&folder.join(RESTORING))?;
        if set_aside {
            salvage(source, &stage, BTreeMap::new())?;
        } else {
            unpack(source, &stage, |Progress { done, total }| {
                progress(Progress { done: total + done, total: total * 2 })
            })?;
        }
        stage.adopt_draft()?;
        stage.write_format()?;
        drop(stage);
        let report = verified.map_or_else(|| check(&folder.join(RESTORING), &mut progress), Ok)?;
        for name in [ARCHIVE, STORE] {
            let staged = folder.join(RESTORING).join(name);
            if staged.exists() {
                folder::rename(&staged, &folder.join(name))?;
            }
        }
        Ok(report)
    };
    let result = build();
    if result.is_ok() {
        remove_all(&folder.join(RESTORING))?;
    } else if let Err(error) = clear(&folder) {
        log::warn!("{error}");
    }
    result
}

/// A volume's own `lost+found`, and what an unfinished restore left, do not count.
fn require_empty(folder: &Folder) -> Result<()> {
    let unfinished = folder.has(RESTORING);
    let mut entries =
        fs::read_dir(&folder.path).map_err(StoreError::at(&folder.path))?.flatten().map(|it| it.file_name());
    let empty = entries.all(|name| name == "lost+found" || unfinished && (name == RESTORING || name == ARCHIVE));
    if empty { Ok(()) } else { Err(StoreError::NotEmpty(folder.path.clone())) }
}

fn clear(folder: &Folder) -> Result<()> {
    [ARCHIVE, RESTORING].into_iter().try_for_each(|name| remove_all(&folder.join(name)))
}

fn remove_all(path: &Path) -> Result<()> {
    if path.exists() { fs::remove_dir_all(path).map_err(StoreError::at(path)) } else { Ok(()) }
}

fn unpack(source: &Path, stage: &Folder, mut progress: impl FnMut(Progress)) -> Result<()> {
    let (mut reader, mut draft, archives) = (Reader::open(source)?, Draft::new(stage)?, stage.join(ARCHIVE));
    let mut archive = None;
    while let Some(entry) = reader.next()? {
        match entry {
            Entry::Row(tree, key, row) => draft.put(tree, key, row)?,
            Entry::Archive(name) => {
                folder::create_private(&archives)?;
                archive = Some(File::create(archives.join(name)).map_err(StoreError::at(&archives))?);
            }
            Entry::Piece(bytes) => {
                archive.iter_mut().try_for_each(|file| file.write_all(bytes)).map_err(StoreError::at(&archives))?
            }
        }
        progress(reader.progress());
    }
    progress(reader.progress());
    for (path, _) in folder::files(&archives) {
        File::open(&path).and_then(|file| file.sync_all()).map_err(StoreError::at(&path))?;
        folder::sync_name(&path)?;
    }
    draft.finish()
}
