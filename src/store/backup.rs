//! Copies one snapshot of the store, and the archives, into a stream. Tokens and logs stay behind.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use super::backup_file::{Entry, Writer};
use super::check::{audit, lock_stopped};
use super::database::Tree;
use super::folder::{self, ARCHIVE, DATA, Folder};
use super::pages::Pages;
use super::walk::Walk;
use super::{Condition, Progress, Report, Result, Store, StoreError};

const PIECE: u64 = 1 << 20;

/// Backs up a running node. It blocks this thread, but not the node's writes.
///
/// The snapshot's pages cannot be reused until this returns, so `out` must not wait without end.
pub fn backup(store: &Store, out: impl Write, progress: impl FnMut(Progress)) -> Result<Report> {
    let condition = store.condition();
    let failing = || matches!(*condition.borrow(), Condition::Failing(_));
    let failed_before = failing();
    let mut repairing = false;
    let mut watch = |tree, key: &[u8], intact: bool| {
        if !intact {
            store.repair(tree, key);
            repairing = true;
        }
        // The pages that the backup holds may be the ones that the node lacks.
        if failing() && !failed_before { Err(StoreError::BackupGaveWay) } else { Ok(()) }
    };
    let database = store.database()?;
    let result = loop {
        // The transaction only keeps the pages as they are. Reading them past LMDB's map keeps the
        // process small, and cannot crash it.
        let pin = database.env.read_txn()?;
        let pages = Pages::open(&store.0.folder.join(DATA))?;
        if let Some(snapshot) = pages.snapshots().into_iter().find(|it| it.txn == pin.id() as u64) {
            break write(Walk::of(&pages, Some(snapshot), u64::MAX), &store.0.folder, out, progress, &mut watch);
        } else if database.env.info().last_txn_id == pin.id() {
            break Err(StoreError::BackupDamaged("the start of the file is damaged".into()));
        }
    };
    if let (Err(StoreError::BackupDamaged(fault)), false) = (&result, repairing) {
        store.0.work.suspect(fault);
    }
    result
}

/// Backs up the data folder of a stopped node.
pub fn backup_folder(path: &Path, out: impl Write, progress: impl FnMut(Progress)) -> Result<Report> {
    let folder = lock_stopped(path)?;
    let pages = Pages::open(&folder.join(DATA))?;
    write(Walk::latest(&pages, u64::MAX), &folder, out, progress, &mut |_, _, _| Ok(()))
}

type Watch<'a> = dyn FnMut(Tree, &[u8], bool) -> Result<()> + 'a;

/// The stream gets its end only if nothing was damaged, so a backup that is whole can be restored.
fn write(
    walk: Walk,
    folder: &Folder,
    out: impl Write,
    mut progress: impl FnMut(Progress),
    watch: &mut Watch,
) -> Result<Report> {
    // Listed after the snapshot was taken, so a letter that expires meanwhile is in both, never in neither.
    let archives: Vec<_> = folder::files(&folder.join(ARCHIVE)).collect();
    let (mut done, mut writer) = (walk.total(), Writer::new(out)?);
    let total = done + archives.iter().map(|(_, size)| size).sum::<u64>();
    let mut report = audit(
        walk,
        |step| progress(Progress { total, ..step }),
        |tree, key, row, intact| watch(tree, key, intact).and_then(|()| writer.add(Entry::Row(tree, key, row))),
    )?;
    if let Some(fault) = report.damage.first() {
        return Err(StoreError::BackupDamaged(fault.clone()));
    }
    let mut piece = Vec::new();
    for (path, size) in archives {
        let mut file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            file => file.map_err(StoreError::at(&path))?.take(size),
        };
        writer.add(Entry::Archive(path.file_name().unwrap_or_default()))?;
        report.archives += 1;
        while file.by_ref().take(PIECE).read_to_end(&mut piece).map_err(StoreError::at(&path))? > 0 {
            writer.add(Entry::Piece(&piece))?;
            done += piece.len() as u64;
            progress(Progress { done, total });
            piece.clear();
        }
    }
    writer.finish().map(|()| report)
}
