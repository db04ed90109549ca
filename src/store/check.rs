//! Verifies every page, checksum and counter of a data folder or a backup, and changes nothing.

use std::path::Path;

use super::audit::{Audit, Report};
use super::backup_file::{Entry, Reader};
use super::database::Tree;
use super::folder::{self, ARCHIVE, DATA, Folder};
use super::pages::Pages;
use super::walk::Walk;
use super::{Result, StoreError};

/// In bytes. `total` can be an estimate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

/// `path` is the data folder of a stopped node, or a backup file.
pub fn check(path: &Path, progress: impl FnMut(Progress)) -> Result<Report> {
    if !path.is_dir() {
        return check_backup(path, progress);
    }
    let folder = lock_stopped(path)?;
    let pages = Pages::open(&folder.join(DATA))?;
    let mut report = audit(Walk::latest(&pages, u64::MAX), progress, |_, _, _, _| Ok(()))?;
    report.archives = folder::files(&folder.join(ARCHIVE)).count() as u64;
    Ok(report)
}

pub(super) fn lock_stopped(path: &Path) -> Result<Folder> {
    Some(Folder::lock(path)?).filter(Folder::has_store).ok_or_else(|| StoreError::NoStore(path.into()))
}

/// Shows `visit` every row, and whether it is intact.
pub(super) fn audit(
    mut walk: Walk,
    mut progress: impl FnMut(Progress),
    mut visit: impl FnMut(Tree, &[u8], &[u8], bool) -> Result<()>,
) -> Result<Report> {
    let (mut audit, total) = (Audit::default(), walk.total());
    for tree in Tree::all() {
        walk.tree(tree, &mut |key, row, read| {
            progress(Progress { done: read.min(total), total });
            visit(tree, key, row, audit.row(tree, key, row))
        })?;
    }
    walk.free_pages();
    progress(Progress { done: total, total });
    Ok(audit.report(walk.faults))
}

pub(super) fn check_backup(path: &Path, mut progress: impl FnMut(Progress)) -> Result<Report> {
    let (mut reader, mut audit, mut archives) = (Reader::open(path)?, Audit::default(), 0);
    let damage = loop {
        match reader.next() {
            Ok(Some(Entry::Row(tree, key, row))) => drop(audit.row(tree, key, row)),
            Ok(Some(Entry::Archive(_))) => archives += 1,
            Ok(Some(Entry::Piece(_))) => {}
            Ok(None) => break None,
            Err(StoreError::BadBackup { reason, .. }) => break Some(reason),
            Err(error) => return Err(error),
        }
        progress(reader.progress());
    };
    progress(reader.progress());
    Ok(match damage {
        // Counters cannot be judged by half a file.
        Some(reason) => Report { damage: vec![reason], ..Report::default() },
        None => Report { archives, ..audit.report(Vec::new()) },
    })
}
