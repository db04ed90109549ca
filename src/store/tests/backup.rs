//! Backups, restoring them and checking them.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::store::backup;

/// A folder with the data folder `data` of a stopped node, and its backup `copy`.
fn backed_up() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let data = root.path().join("data");
    let store = Store::open(&data, None).unwrap();
    append(&store, &store.queue("out"), bodies(0..3, 20));
    add_letter(&store, &store.queue("out"), "a reason");
    stop(store);
    fs::write(data.join("token"), "a secret").unwrap();
    fs::create_dir(data.join(ARCHIVE)).and_then(|()| fs::write(data.join("archive/day"), "letters")).unwrap();
    backup_folder(&data, fs::File::create(root.path().join("copy")).unwrap(), |_| {}).unwrap();
    root
}

#[test]
fn a_restored_folder_has_the_messages_letters_and_archives_but_no_token() {
    let root = backed_up();
    let (restored, mut last) = (root.path().join("restored"), None);
    let report = restore(&root.path().join("copy"), &restored, |step| last = Some(step)).unwrap();
    assert_eq!(report, Report { queues: 1, messages: 3, dead_letters: 1, archives: 1, ..Report::default() });
    assert!(last.is_some_and(|last| last.done == last.total));
    assert_eq!(fs::read(restored.join("archive/day")).unwrap(), b"letters");
    assert!(!restored.join("token").exists());
    let store = Store::open(&restored, None).unwrap();
    assert!(contents(&store, &store.queue("out"), 0).into_values().eq(bodies(0..3, 20)));
    assert_eq!(stop(store), report);
}

#[test]
fn a_backup_taken_while_messages_move_holds_each_of_them_once() {
    let root = tempfile::tempdir().unwrap();
    let store = Store::open(&root.path().join("data"), None).unwrap();
    let (from, to, done) = (store.queue("from"), store.queue("to"), AtomicBool::new(false));
    append(&store, &from, bodies(0..20_000, 100));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for seq in (0..20_000).take_while(|_| !done.load(Ordering::Relaxed)) {
                let (from, to) = (from.clone(), to.clone());
                wait(store.write(move |txn| {
                    txn.remove(&from, &mut vec![(seq, Fate::Completed)])?;
                    txn.append(&to, [&body(seq, 100)[..]])
                }));
            }
        });
        let mut steps = 0;
        let dawdle = |_| {
            steps += 1;
            if steps % 100 == 0 {
                let moved = to.state().len;
                until(|| to.state().len > moved + 3);
            }
        };
        let written = backup(&store, fs::File::create(root.path().join("copy")).unwrap(), dawdle);
        done.store(true, Ordering::Relaxed);
        written.unwrap();
    });
    let report = check(&root.path().join("copy"), |_| {}).unwrap();
    assert_eq!((report.messages, report.is_sound()), (20_000, true));
}

#[test]
fn a_backup_that_is_cut_or_changed_anywhere_is_refused_before_anything_is_written() {
    let root = backed_up();
    let (whole, bad, target) =
        (fs::read(root.path().join("copy")).unwrap(), root.path().join("bad"), root.path().join("new"));
    for at in 0..whole.len() {
        let mut changed = whole.clone();
        changed[at] ^= 1;
        for bytes in [&changed, &whole[..at]] {
            fs::write(&bad, bytes).unwrap();
            assert!(!check(&bad, |_| {}).is_ok_and(|report| report.is_sound()));
            assert!(restore(&bad, &target, |_| {}).is_err() && !target.exists());
        }
    }
}

#[test]
fn restoring_over_a_data_folder_is_refused_and_checking_changes_nothing() {
    let root = backed_up();
    let (data, before) = (root.path().join("data"), snapshot(root.path()));
    assert!(matches!(restore(&root.path().join("copy"), &data, |_| {}), Err(StoreError::NotEmpty(_))));
    assert!(check(&data, |_| {}).unwrap().is_sound());
    assert!(snapshot(root.path()) == before);
}

#[test]
fn a_node_refuses_an_unfinished_restore_and_another_restore_completes_it() {
    let root = backed_up();
    let target = root.path().join("new");
    for left in ["restoring/store", ARCHIVE] {
        fs::create_dir_all(target.join(left)).unwrap();
    }
    assert!(matches!(Store::open(&target, None), Err(StoreError::UnfinishedRestore(_))));
    restore(&root.path().join("copy"), &target, |_| {}).unwrap();
    assert_eq!(Store::open(&target, None).unwrap().queue("out").state().len, 3);
}

#[test]
fn a_check_names_a_counter_that_does_not_balance() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), None).unwrap();
    let queue = store.queue("out");
    append(&store, &queue, bodies(0..3, 20));
    wait(store.write(move |txn| {
        txn.state_mut(&queue).counts.received += 1;
        Ok(())
    }));
    assert_eq!(stop(store).miscounts, ["out counts 4 messages received, not 3"]);
}
