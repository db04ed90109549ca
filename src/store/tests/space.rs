//! The limit on disk use, and space that comes back.

use super::*;

const SIZE: usize = 4000;

#[test]
fn a_backlog_is_refused_at_its_share_until_it_drains_and_others_go_on() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), Some(2 << 20)).unwrap();
    let (stuck, other) = (store.queue("stuck"), store.queue("other"));
    while store.has_room(&stuck) {
        append(&store, &stuck, bodies(0..10, SIZE));
    }
    assert!((1_500_000..1_750_000).contains(&stuck.state().bytes));
    assert!(store.condition().borrow().reason().unwrap().contains("no more room for stuck"));
    append(&store, &other, bodies(0..10, SIZE));
    assert!(store.has_room(&other));
    finish(&store, &stuck, 0..200);
    assert!(store.has_room(&stuck));
    assert_eq!(*store.condition().borrow(), Condition::Fine);
}

#[test]
fn archives_count_and_removing_them_ends_a_wait_for_room() {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join(ARCHIVE).join("letters");
    fs::create_dir(archive.parent().unwrap()).and_then(|()| fs::write(&archive, vec![0; 1 << 20])).unwrap();
    let store = Store::open(folder.path(), Some(1 << 20)).unwrap();
    let queue = store.queue("out");
    assert!(store.has_room(&queue));
    append(&store, &queue, bodies(0..1, SIZE));
    assert!(!store.has_room(&queue));
    fs::remove_file(archive).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    until(|| {
        runtime.block_on(store.room_changed());
        store.has_room(&queue)
    });
}

#[test]
fn the_file_shrinks_after_a_drain_and_keeps_what_is_written_meanwhile() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), None).unwrap();
    let (busy, kept, drained) = (store.queue("busy"), store.queue("kept"), store.queue("drained"));
    append(&store, &kept, bodies(0..2000, SIZE));
    append(&store, &drained, vec![vec![7; 1 << 20]; 60]);
    finish(&store, &drained, 0..60);
    let size = || fs::metadata(folder.path().join(DATA)).unwrap().len();
    assert!(size() > 60 << 20);

    let mut rounds = 0u64;
    let deadline = Instant::now() + Duration::from_secs(60);
    while size() > 16 << 20 {
        assert!(Instant::now() < deadline);
        append(&store, &busy, bodies(rounds * 2..rounds * 2 + 2, 20));
        busy.finish(rounds, Fate::Completed);
        wait(store.write(move |txn| {
            txn.delete_prefix(Table::Node, b"round")?;
            txn.put(Table::Node, format!("round{rounds}").as_bytes(), b"")
        }));
        rounds += 1;
    }
    assert_eq!(contents(&store, &busy, 0), (rounds..rounds * 2).map(|seq| (seq, body(seq, 20))).collect());
    assert!(contents(&store, &kept, 0).into_values().eq(bodies(0..2000, SIZE)));
    assert_eq!(wait(store.write(|txn| txn.delete_prefix(Table::Node, b"round"))), 1);
    assert!(stop(store).is_sound());
}
